//! The gRPC API, `jitstat.v1`.
//!
//! `server` accepts connections for tonic, `service` has the methods, and `batch` turns a request
//! into observations for the recorder.

mod batch;
pub mod client;
pub mod proto;
mod server;
mod service;

pub use batch::Reporter;
pub use server::serve;
pub use service::{GrpcConfig, GrpcTimeouts};
