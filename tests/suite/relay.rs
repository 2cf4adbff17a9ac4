//! The relay, between real sockets.

pub mod certificates;
mod encrypted;
mod forwarding;
mod rig;
mod trust;
