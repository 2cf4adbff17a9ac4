//! Stands in for the running JDKs on systems without Linux's /proc.

use std::net::SocketAddr;
use std::sync::Arc;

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
