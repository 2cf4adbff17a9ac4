//! Writes a trace.
