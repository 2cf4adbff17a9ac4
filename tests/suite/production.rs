//! Metrics, restarts and conventions.
