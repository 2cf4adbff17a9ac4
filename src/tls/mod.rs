//! TLS settings from PEM files.
