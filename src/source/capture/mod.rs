//! Reads JITServer traffic from pcap and pcapng captures.
//!
//! `container` yields packets, `segment` finds TCP in them, `servers` decides which of it is
//! JITServer's, and `flows` puts each connection in order for its decoder.

mod census;
mod container;
mod flow;
mod flows;
mod options;
mod pcapng;
mod progress;
mod reassembly;
mod segment;
mod servers;
mod strays;

use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::Naming;
use crate::stats::Recorder;
use container::{Container, Flaw};
use flows::Flows;

pub use container::is_capture;
pub use options::{Options, PacketOptions};
pub use progress::with_progress;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("it is empty; if tcpdump feeds it, see what tcpdump said")]
    Empty,
    #[error("it is not a pcap or pcapng capture; tcpdump writes one with -w")]
    NotACapture,
    #[error(
        "its link type is {0}, which cannot be read; capture on an Ethernet, loopback or raw IP interface, or with -i any"
    )]
    LinkType(String),
    #[error("no JITServer message was found: {0}")]
    NothingFound(String),
    #[error("{0}")]
    Unreadable(io::Error),
}

/// Counts the messages of an unpacked capture. What was missed, a cut-off end too, goes to the
/// recorder's losses and notes.
pub fn read(
    input: impl Read,
    recorder: &Arc<Recorder>,
    naming: &Naming,
    options: &Options,
) -> Result<(), CaptureError> {
    let capture = Capture::new(recorder, naming, options);
    capture.read(input).and(capture.finish())
}

/// A capture that one thread reads, and that another may finish while the first waits for input.
pub struct Capture {
    /// `None` once finished.
    flows: Mutex<Option<Flows>>,
}

impl Capture {
    pub fn new(recorder: &Arc<Recorder>, naming: &Naming, options: &Options) -> Self {
        Self { flows: Mutex::new(Some(Flows::new(recorder, naming, options))) }
    }

    /// Counts each packet as soon as it has arrived, until the input ends or [`Self::finish`].
    pub fn read(&self, mut input: impl Read) -> Result<(), CaptureError> {
        let mut container = Container::default();
        loop {
            let filled = container.fill(&mut input);
            let mut flows = self.flows.lock();
            let Some(flows) = flows.as_mut() else { return Ok(()) };
            let more = filled.and_then(|more| {
                container.drain(|packet| flows.packet(packet))?;
                Ok(more)
            });
            match more {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(Flaw::Fatal(error)) => return Err(error),
                Err(Flaw::Damage(problem)) => {
                    flows.damaged(problem);
                    return Ok(());
                }
            }
        }
    }

    /// Call this every second or so on a live capture, whose own clock stops when traffic does.
    /// If no packet has come since the last call, those that wait behind a gap are counted.
    pub fn tick(&self) {
        if let Some(Some(flows)) = self.flows.try_lock().as_deref_mut() {
            flows.tick();
        }
    }

    /// Gives up the gaps that remain, and fails if no message was found.
    pub fn finish(&self) -> Result<(), CaptureError> {
        self.flows.lock().take().map_or(Ok(()), Flows::finish)
    }
}
