//! Reads packet captures.
