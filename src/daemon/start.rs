//! Starts the parts of the daemon in two steps, so that a start that fails changes no file.

use std::sync::Arc;

use anyhow::ensure;
use futures_util::future::BoxFuture;
use jitstat_core::catalog::Naming;
use jitstat_core::recorder::Recorder;
use jitstat_core::report::Format;
use jitstat_core::report::html::LivePage;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::capture::PacketInput;
use super::dumps::Dumps;
use super::flags::DaemonFlags;
use super::ports::{self, GrpcPort, RelayPort};
use super::signals::Child;
use super::snapshot_file::{self, SnapshotWriter};
use super::statistics::Statistics;
use super::{http, writers};
use crate::capture::CatchUp;
use crate::log::tracepoint;

/// The whole life of a part. An error stops the daemon, as does the end of a source's input.
pub type Task = BoxFuture<'static, anyhow::Result<()>>;

/// What the daemon gives each of its parts.
#[derive(Clone)]
pub struct Context {
    pub recorder: Arc<Recorder>,
    pub naming: Arc<Naming>,
    pub statistics: Arc<Statistics>,
    /// Shutdown has begun: take no new work, and finish what is in flight.
    pub stop: CancellationToken,
    /// The time to finish is over: close everything.
    pub deadline: CancellationToken,
    /// The sources have ended, so files can be closed.
    pub drained: CancellationToken,
}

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
    flags: &DaemonFlags,
    capture: Option<PacketInput>,
    recorder: Arc<Recorder>,
) -> anyhow::Result<Parts> {
    let caller = capture.as_ref().and_then(PacketInput::caller);
    if let Some(caller) = caller {
        tracepoint!(user_changed(caller.name));
    }

    // Check and acquire everything.
    let naming = flags.names.naming()?;
    let report = flags.report.options(&[Format::Openj9, Format::Summary])?;
    ensure!(
        report.view.focus().is_none(),
        "a daemon keeps no arguments, nor a method's messages by type; give --type with --by method or --repeats to jitstat report, on a capture"
    );
    let (grpc, relay) = ports::open(flags)?;
    let metrics = flags.http.metrics.as_ref().map(|it| ports::bind(it, "--metrics")).transpose()?;
    ensure!(
        grpc.is_some() || relay.is_some() || capture.is_some(),
        "there is nothing to record from; give --listen an address, or add --relay, --interface or --capture"
    );
    if let Some(relay) = &relay
        && capture.as_ref().is_some_and(PacketInput::is_live)
    {
        ensure!(
            !relay.is_seen_on(&flags.capture.packets.capture_port),
            "the relay's messages would count twice, since the packets show them too; leave out one of the two, or limit the packets to another server with --capture-port"
        );
    }
    let writers = writers::prepare(&flags.writers, flags.snapshot_file.snapshot.as_deref())?;
    let max_bytes = flags.limits.max_snapshot_bytes();
    let mut snapshot_file =
        snapshot_file::prepare(&flags.snapshot_file, max_bytes, recorder.losses().clone())?;
    // JVMs reach their server through a relay, and a pod waits for its sidecar.
    let must_start = relay.is_some() || flags.capture.interface.is_some();
    let earlier = snapshot_file.as_mut().map(|file| file.earlier(recorder.limits(), must_start));
    let earlier = earlier.transpose()?.flatten();

    let catch_up = capture.as_ref().map(PacketInput::catch_up);
    let context = Context {
        statistics: Arc::new(Statistics::new(
            recorder.clone(),
            catch_up.clone().unwrap_or_default(),
            earlier,
        )),
        recorder,
        naming: naming.into(),
        stop: CancellationToken::new(),
        deadline: CancellationToken::new(),
        drained: CancellationToken::new(),
    };
    let waiting_for = [
        grpc.as_ref().map(GrpcPort::waiting_for),
        relay.as_ref().map(RelayPort::waiting_for),
        capture.as_ref().map(PacketInput::waiting_for),
    ];
    let page = LivePage::new(&report.view, waiting_for.into_iter().flatten().collect());
    let dumps = Dumps::new(report, &context)?;
    // Only running a command shows that it can be run. Its connections wait in the ports' backlogs.
    let command = Child::spawn(&flags.command, caller)?;

    // Only now touch the user's files. Writers come before the sources that they must see.
    let writers = writers.start(&context)?;
    let snapshot_file = snapshot_file.map(|file| file.start(&context)).transpose()?;
    let http = metrics.map(|port| http::start(port, &context, page, &flags.http)).transpose()?;
    let sources = [
        grpc.map(|grpc| grpc.start(&context)).transpose()?,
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
