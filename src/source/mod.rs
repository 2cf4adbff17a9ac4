//! Where messages come from.

pub mod capture;
pub mod grpc;
pub mod relay;
pub mod watch;
