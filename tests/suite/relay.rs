//! The relay, between real sockets.

pub mod certificates;
mod daemon;
mod encrypted;
mod forwarding;
mod manual;
mod rig;
mod simulated;
mod trust;
