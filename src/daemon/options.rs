//! What the daemon is to do.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use jitstat_core::catalog::Naming;
use jitstat_core::recorder::Limits;
use jitstat_core::report::RenderOptions;

use super::grpc::GrpcOptions;
use super::http::HttpOptions;
use super::relay::RelayOptions;
use super::snapshot_file::SnapshotFileOptions;
use super::writers::WriterOptions;
use crate::capture::CaptureRequest;
use crate::log::Selection;
use crate::log::subscriber::LogFormat;

pub struct DaemonOptions {
    /// To run beside the daemon, unless it is empty.
    pub command: Vec<OsString>,
    pub inspect: bool,
    pub naming: Arc<Naming>,
    pub grpc: Option<GrpcOptions>,
    pub relay: Option<RelayOptions>,
    pub capture: Option<CaptureRequest>,
    pub http: Option<HttpOptions>,
    pub snapshot_file: Option<SnapshotFileOptions>,
    pub writers: WriterOptions,
    pub report: RenderOptions,
    pub limits: Limits,
    pub drain: Duration,
}

/// Apart from the others, since a mistake in those is logged.
#[derive(Default)]
pub struct LogOptions {
    pub format: LogFormat,
    pub tracepoints: Option<Selection>,
    /// Names in the environment that look like settings, and are none.
    pub unknown_variables: Vec<String>,
}
