//! Stands between JVMs and their JITServer.
