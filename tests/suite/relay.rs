//! The relay, between real sockets.

pub mod certificates;
pub mod daemon;
mod deployment;
mod encrypted;
mod forwarding;
pub mod rig;
mod simulated;
mod trust;
