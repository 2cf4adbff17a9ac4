//! Exact message statistics for OpenJ9's JITServer and other remote compilers.

/// Not API: what the binaries, `client-sim`, the tests and the benchmarks share. Any release may
/// change any of it.
#[doc(hidden)]
#[path = "."]
pub mod internal {
    pub mod catalog;
    pub mod cli;
    pub mod clock;
    pub mod daemon;
    pub mod files;
    pub mod observation;
    pub mod printable;
    pub mod report;
    pub mod source;
    pub mod stats;
    pub mod timeline;
    pub mod tls;
    pub mod tracepoints;
    pub mod wire;
}

use internal::*;
