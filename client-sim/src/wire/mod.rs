//! Plays a JVM and a mock JITServer in the native protocol.
