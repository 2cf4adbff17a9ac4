//! `jitstatd`: start, signals, dumps, endpoints and shutdown. [`run`] tells the whole story.

mod capture;
mod dumps;
mod flags;
mod host;
mod http;
mod ports;
mod run;
mod signals;
mod snapshot_file;
mod start;
mod statistics;
mod writers;

pub use flags::DaemonFlags;
pub use run::{EXIT_ERROR, run};
pub use signals::Signals;
pub(crate) use statistics::Statistics;
