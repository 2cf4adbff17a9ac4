//! Tests of the programs as users run them. One binary, so that the library is linked once.
//!
//! Those that need the full recordings or another program are `#[ignore]`d; `.ci/run` runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod support;

mod capture;
mod diff;
mod html;
mod inputs;
mod production;
mod relay;
mod writers;
