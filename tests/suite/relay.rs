//! The relay, between real sockets.

pub mod certificates;
mod trust;
