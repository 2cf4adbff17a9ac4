//! Tests of the programs as users run them. One binary, so that the library is linked once.
//!
//! Those that need the full recordings or another program are `#[ignore]`d; `.ci/run` runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod caller;
mod support;

mod capture;
mod counting;
mod diff;
#[cfg(feature = "message-size-stats")]
mod golden;
mod grpc;
mod health;
mod html;
mod inputs;
mod inspect;
mod intervals;
#[cfg(target_os = "linux")]
mod jdks;
mod logging;
#[cfg(feature = "message-size-stats")]
mod manual;
mod names;
mod production;
mod relay;
mod reports;
mod signals;
mod simulator;
mod tables;
mod time;
mod top;
mod traces;
mod writers;
