//! Runs the real programs.
