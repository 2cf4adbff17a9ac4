//! The trace and timeline files.
