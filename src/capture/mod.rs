//! Reads JITServer traffic from pcap and pcapng captures, and from network interfaces.
//!
//! `file` and `interface` yield packets to the `reader`. There `packet` finds TCP in them, `servers`
//! decides which of it is JITServer's, `copies` which connections were captured twice, and `tcp`
//! puts each connection in order for its decoder. `legs` finds the encrypted ones that a proxy
//! passes on, and `survey` explains what was not found.

mod copies;
mod file;
#[cfg_attr(not(target_os = "linux"), path = "interface/unsupported.rs")]
mod interface;
mod legs;
mod packet;
mod reader;
mod servers;
mod survey;
mod tcp;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use file::{CaptureFile, CaptureStream, is_capture, misread, read, read_files, with_progress};
pub use interface::{CatchUp, Interface, InterfaceWatcher};
use jitstat_core::time::Period;
pub(crate) use reader::TICK;

use crate::jdk::RunningJdks;

#[derive(Clone)]
pub struct CaptureOptions {
    /// The servers' ports. Without any, servers are recognised by a request.
    pub ports: Vec<u16>,
    /// The most that packets behind gaps may take up.
    pub reassembly_bytes: u64,
    pub period: Period,
    /// For the packets of this host, as they pass.
    pub jdks: Option<Arc<RunningJdks>>,
}

impl Default for CaptureOptions {
    fn default() -> Self {
        Self {
            ports: Vec::new(),
            reassembly_bytes: 64 << 20,
            period: Period::default(),
            jdks: None,
        }
    }
}

/// The user who ran sudo, and as whom the process runs once an interface is open.
#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub home: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("it is empty; if tcpdump feeds it, see what tcpdump said")]
    Empty,
    #[error("it is not a pcap or pcapng capture; tcpdump writes one with -w")]
    NotACapture,
    #[error(
        "it is the text that tcpdump or tshark prints, which lacks the packets' contents; capture with -w FILE"
    )]
    PrintedText,
    #[error(
        "it is a capture that went through a terminal, which turned each LF into CR LF; capture again without -t in `docker exec`, `kubectl exec` or `ssh`"
    )]
    ThroughTerminal,
    #[error("other text comes before the capture in it; keep tcpdump's stderr apart, without 2>&1")]
    TextInFront,
    #[error("it is a tar archive; unpack it, and give the files that it holds")]
    Archive,
    #[error(
        "its link type is {0}, which cannot be read; capture on an Ethernet, loopback or raw IP interface, or with -i any"
    )]
    LinkType(String),
    #[error("no JITServer message was found: {0}")]
    NothingFound(String),
    #[error("its packets have no dates, so give --from and --to as offsets, like 90s")]
    NoDates,
    #[error("{0}")]
    Unreadable(io::Error),
    #[error("{0}: {1}")]
    InFile(String, Box<Self>),
}

/// Keeps the latest `limit` items, the newest first.
fn push_bounded<T>(latest: &mut VecDeque<T>, item: T, limit: usize) {
    latest.truncate(limit - 1);
    latest.push_front(item);
}
