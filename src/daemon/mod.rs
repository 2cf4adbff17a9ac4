//! `jitstatd`: start, signals, dumps, endpoints and shutdown. [`run`] tells the whole story.

mod capture;
mod child;
mod context;
mod dumps;
mod grpc;
mod host;
mod http;
mod listener;
mod options;
mod relay;
mod routes;
mod run;
mod signals;
mod snapshot_file;
mod start;
mod statistics;
mod writers;

pub use grpc::GrpcOptions;
pub use http::HttpOptions;
pub use options::{DaemonOptions, LogOptions};
pub use relay::RelayOptions;
pub use run::{EXIT_ERROR, run};
pub use signals::Signals;
pub use snapshot_file::SnapshotFileOptions;
pub use writers::WriterOptions;
