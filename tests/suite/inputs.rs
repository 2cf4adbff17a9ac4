//! `jitstat report` and `merge` on every kind of input.
