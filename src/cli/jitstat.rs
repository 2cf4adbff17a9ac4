//! The command line of `jitstat`.
