//! `jitstatd`: configuration, signals, dumps, endpoints and shutdown.

mod capture;
mod context;
mod environment;
mod host;
mod http;
mod keeper;
mod listener;
mod relay;
mod writers;

pub use context::{Context, Service, Statistics};
