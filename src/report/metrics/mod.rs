//! A snapshot as Prometheus metrics. prometheus-client only encodes: it never sees a message.

mod buckets;
mod exposition;
mod families;
mod family;

use anyhow::Context;
use prometheus_client::encoding::{prometheus_protobuf, prometheus_text, text};
use prometheus_client::registry::Registry;

pub use exposition::Exposition;

use crate::stats::Snapshot;

/// The daemon's own use of its host. What the host does not tell is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub start_time_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub resident_bytes: Option<u64>,
    pub virtual_bytes: Option<u64>,
    pub open_files: Option<u64>,
    pub max_files: Option<u64>,
    pub threads: Option<u64>,
}

/// The body of a scrape.
pub fn render(
    snapshot: &Snapshot,
    process: &Process,
    exposition: Exposition,
) -> anyhow::Result<Vec<u8>> {
    let mut registry = Registry::default();
    for family in families::all(snapshot, process) {
        registry.register_collector(Box::new(family));
    }
    let mut body = String::new();
    let written = match exposition {
        Exposition::Text => prometheus_text::encode(&mut body, &registry),
        Exposition::OpenMetrics => text::encode(&mut body, &registry),
        Exposition::Protobuf => return Ok(prometheus_protobuf::encode_to_vec(&registry)?),
    };
    written.context("cannot encode the metrics")?;
    Ok(body.into_bytes())
}

#[cfg(test)]
mod tests;
