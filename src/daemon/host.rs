//! What the daemon asks of its host, and tells its service manager.

pub fn raise_open_file_limit(_max_connections: usize) {}

pub fn notify_ready() {}

pub fn notify_stopping() {}
