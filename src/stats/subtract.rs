//! What happened between two snapshots of one run.
