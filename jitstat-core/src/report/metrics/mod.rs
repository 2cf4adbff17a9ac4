//! A snapshot as Prometheus metrics. prometheus-client only encodes: it never sees a message.

mod buckets;
mod clients;
mod exposition;
mod families;
mod family;
mod process;

use anyhow::Context;
pub use exposition::Exposition;
pub use process::Process;
use prometheus_client::encoding::{prometheus_protobuf, prometheus_text, text};
use prometheus_client::registry::Registry;

use crate::snapshot::Snapshot;

/// The body of a scrape.
pub fn render(
    snapshot: &Snapshot,
    process: &Process,
    exposition: Exposition,
) -> anyhow::Result<Vec<u8>> {
    render_with_clients(snapshot, 0, process, exposition)
}

/// Like [`render`], with series for each of the `clients` clients that sent a message last.
pub fn render_with_clients(
    snapshot: &Snapshot,
    clients: usize,
    process: &Process,
    exposition: Exposition,
) -> anyhow::Result<Vec<u8>> {
    let mut all = families::all(snapshot);
    if clients > 0 {
        all.extend(clients::families(snapshot, clients));
    }
    all.extend(process::families(process));
    let mut registry = Registry::default();
    for family in all {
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
