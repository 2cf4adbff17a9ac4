//! `jitstatd`: start, signals, dumps, endpoints and shutdown. [`run`] tells the whole story.

mod capture;
mod child;
mod context;
mod dumps;
mod flags;
mod grpc;
mod host;
mod http;
mod listener;
mod relay;
mod routes;
mod run;
mod signals;
mod snapshot_file;
mod start;
mod statistics;
mod writers;

pub use flags::DaemonFlags;
pub use run::{EXIT_ERROR, run};
pub use signals::Signals;
