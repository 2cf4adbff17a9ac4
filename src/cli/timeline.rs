//! `jitstat timeline`.
