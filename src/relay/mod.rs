//! Stands between JVMs and their JITServer.
//!
//! Wake-ups and system calls are most of a relay's cost. So each connection stays on one of a few
//! single-threaded runtimes, which serve nothing else, and a message that nothing holds up costs
//! one wait, one read and one write.

mod connection;
mod errors;
mod forwarding;
mod server;
mod socket;
mod state;
mod upstream;
mod worker;

pub use server::Relay;
pub use state::{RelaySettings, RelayTimeouts};
pub use upstream::{Upstream, UpstreamTls};
