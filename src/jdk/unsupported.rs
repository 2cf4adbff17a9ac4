//! Stands in for the running JDKs and clients on systems without Linux's /proc.

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::sync::Arc;

use jitstat_core::recorder::Recorder;
use jitstat_core::time::Timestamp;

use super::Owner;

pub struct RunningJdks;

impl RunningJdks {
    pub fn look() -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn owner(&self, _client: SocketAddr, _server: SocketAddr, _: Timestamp) -> Option<Owner> {
        None
    }
}

#[derive(Clone)]
pub struct ClientProcesses;

impl ClientProcesses {
    pub fn start(_: &Arc<Recorder>) -> Option<Self> {
        None
    }

    pub fn find(&self, _client: NonZeroU64, _is_address: bool, _from: SocketAddr, _to_port: u16) {}
}
