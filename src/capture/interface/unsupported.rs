//! Stands in for interfaces on systems without Linux's packet sockets.

use std::sync::Arc;

use jitstat_core::catalog::Naming;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Snapshot;

use super::{Caller, CaptureOptions};

pub enum Interface {}

pub enum InterfaceWatcher {}

#[derive(Clone, Default)]
pub struct CatchUp(());

impl Interface {
    pub fn open(_name: &str, _: &CaptureOptions, _whole_payloads: bool) -> anyhow::Result<Self> {
        anyhow::bail!(
            "--interface needs Linux; here, let tcpdump capture: tcpdump -U --immediate-mode -s 256 -w - 'tcp port 38400' | jitstatd --capture -"
        )
    }

    pub fn caller(&self) -> Option<&Caller> {
        match *self {}
    }

    pub fn catch_up(&self) -> CatchUp {
        match *self {}
    }

    pub fn watch(self, _: &Arc<Recorder>, _: &Naming) -> InterfaceWatcher {
        match self {}
    }
}

impl InterfaceWatcher {
    pub fn finding(&self) -> Option<String> {
        match *self {}
    }

    pub fn finish(self) {}
}

impl CatchUp {
    pub fn snapshot(&self, take: impl Fn() -> Snapshot) -> Snapshot {
        take()
    }

    pub fn wait(&self) {}
}
