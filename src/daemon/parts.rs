//! Starts the parts of the daemon in a safe order.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::options::Options;
use super::{Context, Service, capture, grpc, host, http, keeper, relay, writers};

/// How long files get at shutdown, after the sources have had the drain time.
pub const FILE_PATIENCE: Duration = Duration::from_secs(5);

/// In the order in which they stop.
pub struct Parts {
    pub sources: Vec<Box<dyn Service>>,
    pub writers: Vec<Box<dyn Service>>,
    /// They outlast the final dump.
    pub keepers: Vec<Box<dyn Service>>,
}

impl Parts {
    pub fn start(options: &Options, context: &Context) -> anyhow::Result<Self> {
        // Whatever can be checked comes before any file is touched.
        let capture = capture::prepare(&options.capture)?;
        let grpc = grpc::prepare(&options.grpc, capture.is_some())?;
        let relay = relay::prepare(&options.relay)?;
        let http = http::prepare(&options.http)?;
        ensure!(
            grpc.is_some() || relay.is_some() || capture.is_some(),
            "there is nothing to record from; give --listen an address, or add --relay or --capture"
        );

        if grpc.is_some() || relay.is_some() {
            host::raise_open_file_limit(context.recorder.limits().connections);
        }

        let mut keepers = Vec::from_iter(keeper::start(
            &options.keeper,
            options.limits.max_snapshot_bytes(),
            context,
        )?);
        let writers = Vec::from_iter(writers::start(&options.writers, context)?);
        keepers.extend(http.map(|http| http.start(context)).transpose()?);
        let sources = [
            grpc.map(|grpc| grpc.start(context)).transpose()?,
            relay.map(|relay| relay.start(context)).transpose()?,
            capture.map(|capture| capture.start(context)).transpose()?,
        ];
        Ok(Self { sources: sources.into_iter().flatten().collect(), writers, keepers })
    }
}

/// One service's error does not keep the others from finishing.
pub fn drain(services: &mut Vec<Box<dyn Service>>, deadline: Instant) -> Vec<anyhow::Error> {
    services.drain(..).filter_map(|service| service.drain(deadline).err()).collect()
}
