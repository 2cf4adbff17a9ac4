//! `jitstat diff`.
