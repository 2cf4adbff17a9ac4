//! The gRPC API, `jitstat.v1`.
//!
//! A request passes `server` (sockets), `limits` (a tower layer), `service` (tonic) and `batch`
//! (prost), which hands it to the recorder.

mod acknowledgements;
mod batch;
pub mod client;
mod header;
mod limits;
pub mod proto;
mod server;
mod service;

pub use batch::{Batch, RecordSession};
pub use header::HeaderCache;
pub use server::{http2_server, serve};
pub use service::GrpcConfig;
