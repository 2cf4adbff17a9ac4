//! Reads JITServer traffic from pcap and pcapng captures, and from network interfaces.
//!
//! `files`, `stream` and `interface` yield packets to the `reader`. There `layers` finds TCP in
//! them, `servers` decides which of it is JITServer's, `copies` which of that was seen before, and
//! `flows` puts each connection in order for its decoder.

mod container;
mod copies;
mod error;
mod files;
mod flow;
mod flows;
mod fragments;
#[cfg_attr(not(target_os = "linux"), path = "interface/unsupported.rs")]
mod interface;
mod layers;
mod misread;
mod options;
mod packet;
mod pcap;
mod pcapng;
mod progress;
mod reader;
mod reassembly;
mod route;
mod segment;
mod servers;
mod stream;
mod survey;
mod unclaimed;

pub use container::is_capture;
pub use error::CaptureError;
pub use files::{CaptureFile, read_files};
pub use interface::{CatchUp, Interface, InterfaceWatcher};
pub use misread::misread;
pub use options::{CaptureOptions, CaptureRequest, PacketSource};
pub use progress::with_progress;
pub(crate) use reader::TICK;
pub(crate) use stream::CaptureStream;
pub use stream::read;
