//! Adds snapshots of different runs.
