//! The gRPC API, `jitstat.v1`.

mod batch;
mod budget;
pub mod client;
mod fields;
mod frames;
mod message;
mod record;
mod router;
mod service;

pub use batch::Session;
pub use router::Router;
pub use service::{Backend, BatchHandler, RequestLimits};

/// Generated from `proto/`.
pub mod proto {
    tonic::include_proto!("jitstat.v1");

    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

    impl From<crate::observation::Sender> for Sender {
        fn from(sender: crate::observation::Sender) -> Self {
            match sender {
                crate::observation::Sender::Client => Self::Client,
                crate::observation::Sender::Server => Self::Server,
            }
        }
    }
}
