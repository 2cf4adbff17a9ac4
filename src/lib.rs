//! Exact message statistics for OpenJ9's JITServer and other remote compilers.
//!
//! This package holds the programs `jitstatd` and `jitstat`. To count messages in your own process,
//! use the crate `jitstat-core`.

// Not API: these serve the programs, the tests and the benchmarks, and any release may change them.
#[doc(hidden)]
pub mod capture;
#[doc(hidden)]
pub mod cli;
mod clock;
mod daemon;
#[doc(hidden)]
pub mod flags;
#[doc(hidden)]
pub mod grpc;
#[doc(hidden)]
pub mod jdk;
#[doc(hidden)]
pub mod log;
mod output;
#[doc(hidden)]
pub mod relay;
#[doc(hidden)]
pub mod tap;
#[doc(hidden)]
pub mod tls;
mod top;
#[doc(hidden)]
pub mod unpack;
mod version;
