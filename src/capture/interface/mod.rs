//! Reads packets from a Linux packet socket.

mod assembler;
mod device;
mod filter;
mod ring;
mod watcher;

pub use watcher::{CatchUp, Interface, InterfaceWatcher};
