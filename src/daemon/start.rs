//! Starts the parts of the daemon in two steps, so that a start that fails changes no file.

use std::sync::Arc;

use anyhow::ensure;
use jitstat_core::recorder::Recorder;
use jitstat_core::report::html::LivePage;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::capture::PacketInput;
use super::child::Child;
use super::context::Context;
use super::dumps::Dumps;
use super::options::DaemonOptions;
use super::snapshot_file::SnapshotWriter;
use super::statistics::Statistics;
use super::{grpc, host, http, relay, snapshot_file, writers};
use crate::capture::CatchUp;

pub type Tasks = JoinSet<anyhow::Result<()>>;

pub struct Parts {
    pub context: Context,
    pub command: Option<Child>,
    pub sources: Tasks,
    pub writers: Tasks,
    pub http: Tasks,
    pub snapshot_file: Option<SnapshotWriter>,
    pub dumps: Dumps,
    /// `None` without a capture or an interface.
    pub catch_up: Option<CatchUp>,
}

pub fn start(
    options: &DaemonOptions,
    capture: Option<PacketInput>,
    recorder: Arc<Recorder>,
) -> anyhow::Result<Parts> {
    // A relayed connection has two sockets.
    let sockets = u64::from(options.grpc.is_some()) + 2 * u64::from(options.relay.is_some());
    let connections = host::make_room_for(recorder.limits().connections, sockets);

    // Check and acquire everything.
    let grpc = options.grpc.as_ref().map(grpc::prepare).transpose()?;
    let relay = options.relay.as_ref().map(|it| relay::prepare(it, connections)).transpose()?;
    let http = options.http.as_ref().map(http::prepare).transpose()?;
    ensure!(
        grpc.is_some() || relay.is_some() || capture.is_some(),
        "there is nothing to record from; give --listen an address, or add --relay, --interface or --capture"
    );
    let snapshot = options.snapshot_file.as_ref();
    let writers = writers::prepare(&options.writers, snapshot.map(|file| file.path.as_path()))?;
    let snapshot_file =
        snapshot.map(|file| snapshot_file::prepare(file, recorder.losses().clone())).transpose()?;
    let earlier =
        snapshot_file.as_ref().map_or(Ok(None), |file| file.earlier(recorder.limits()))?;

    let context = Context {
        statistics: Arc::new(Statistics::new(recorder.clone(), earlier)),
        recorder,
        naming: options.naming.clone(),
        stop: CancellationToken::new(),
        deadline: CancellationToken::new(),
        drained: CancellationToken::new(),
    };
    let waiting_for = [
        grpc.as_ref().map(|it| it.waiting_for()),
        relay.as_ref().map(|it| it.waiting_for()),
        capture.as_ref().map(|it| it.waiting_for()),
    ];
    let page = LivePage::new(&options.report.view, waiting_for.into_iter().flatten().collect());
    let catch_up = capture.as_ref().map(PacketInput::catch_up);
    let dumps = Dumps::new(options.report.clone(), &context)?;
    // Only running a command shows that it can be run. Its connections wait in the ports' backlogs.
    let command = Child::spawn(&options.command)?;

    // Only now touch the user's files. Writers come before the sources that they must see.
    let writers = writers.start(&context, snapshot.is_some_and(|file| file.resume))?;
    let snapshot_file = snapshot_file.map(|file| file.start(&context)).transpose()?;
    let http = http.map(|port| port.start(&context, page)).transpose()?;
    let sources = [
        grpc.map(|grpc| grpc.start(&context, connections)).transpose()?,
        relay.map(|relay| relay.start(&context)).transpose()?,
        capture.map(|capture| capture.start(&context)).transpose()?,
    ];
    Ok(Parts {
        sources: sources.into_iter().flatten().collect(),
        writers: [writers].into_iter().collect(),
        http: http.into_iter().collect(),
        context,
        command,
        snapshot_file,
        dumps,
        catch_up,
    })
}
