//! Packet captures, read by the daemon.
