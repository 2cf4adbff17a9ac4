//! Intervals and events, and their writer.
