//! OpenJ9's wire protocol: bytes and a time in, observations out.
