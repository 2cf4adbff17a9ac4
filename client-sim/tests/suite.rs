//! The command line of `client-sim`.
