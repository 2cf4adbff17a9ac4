//! `jitstat top`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::ColorChoice;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Snapshot;
use jitstat_core::time::Period;

use super::input::{Location, http};
use crate::capture::{CaptureOptions, Interface};
use crate::daemon::Statistics;
use crate::flags::report::colors_stdout;
use crate::flags::{LimitFlags, NameFlags, PacketFlags, values};
use crate::grpc::client::SnapshotClient;
use crate::tls::TlsFlags;
use crate::top;
use crate::top::Watched;

const KEYS: &str = "\
Keys: ← →, Tab or 1 to 9 choose a table, ↑ ↓ a row, Enter opens it and Esc goes back; / filters, s and S \
sort by the next and the previous column, r reverses, p pauses, q quits. Without a terminal, each interval prints a block.";

#[derive(Debug, clap::Args)]
#[command(after_help = KEYS)]
pub struct TopArguments {
    /// The daemon to watch: grpc://ADDR of its --listen, or http://ADDR of its --metrics
    #[arg(value_name = "URL", default_value = "grpc://127.0.0.1:38700", value_parser = daemon_port)]
    daemon: DaemonPort,

    /// Watch this network interface instead, or with `any` all; needs Linux, and root or CAP_NET_RAW
    #[arg(long, value_name = "NAME|any", conflicts_with_all = ["daemon", "tls_ca"])]
    interface: Option<String>,

    /// The time between two readings
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::interval)]
    interval: Duration,

    /// Stop after this many intervals
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// When to use colour
    #[arg(long, value_name = "WHEN", value_enum, default_value_t, hide_short_help = true)]
    color: ColorChoice,

    /// Read method names and repeated queries from message bodies, which are never kept
    #[arg(long, requires = "interface", help_heading = "With --interface")]
    inspect: bool,

    #[command(flatten, next_help_heading = "With --interface")]
    packets: PacketFlags,

    #[command(flatten)]
    names: NameFlags,

    #[command(flatten)]
    tls: TlsFlags,

    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone, Debug)]
enum DaemonPort {
    /// `HOST:PORT`
    Grpc(String),
    /// `http://HOST:PORT`
    Http(String),
}

fn daemon_port(text: &str) -> Result<DaemonPort, &'static str> {
    let address = match Location::of(text.as_ref()) {
        Location::Http(url) => return Ok(DaemonPort::Http(url.to_owned())),
        Location::Grpc(address) => address,
        Location::File(..) => text.trim_end_matches('/'),
    };
    values::address(address).map(DaemonPort::Grpc).or(Err(
        "expected grpc://HOST:PORT of a daemon's --listen, or http://HOST:PORT of its --metrics; `jitstat report` reads files",
    ))
}

pub fn run(arguments: TopArguments) -> anyhow::Result<ExitCode> {
    let watched = match &arguments.interface {
        Some(name) => arguments.watch_interface(name)?,
        None => arguments.watch_daemon()?,
    };
    let count = arguments.count.unwrap_or(u64::MAX);
    if io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb") {
        top::show(watched, count, colors_stdout(arguments.color))?;
    } else {
        top::print_blocks(watched, count)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl TopArguments {
    fn watch_daemon(&self) -> anyhow::Result<Watched> {
        let max_bytes = self.limits.max_snapshot_bytes();
        // Not as a file is read: the clients' summed rows would fail a file's checks.
        let parse = |json: &[u8]| {
            let mut snapshot: Snapshot =
                serde_json::from_slice(json).context("the daemon's reply is not a snapshot")?;
            snapshot.set_live(true);
            Ok(snapshot)
        };
        Ok(match self.daemon.clone() {
            DaemonPort::Grpc(address) => {
                let mut client = SnapshotClient::new(&address, &self.tls, max_bytes)?;
                let read = move |scope| parse(client.fetch_json(scope)?.as_bytes());
                Watched::new(format!("grpc://{address}"), self.interval, read)?
            }
            DaemonPort::Http(url) => Watched::new(url.clone(), self.interval, move |scope| {
                let json = http::fetch_json(&url, scope, max_bytes);
                parse(&json.with_context(|| format!("cannot read {url}"))?)
            })?,
        })
    }

    fn watch_interface(&self, name: &str) -> anyhow::Result<Watched> {
        let naming = self.names.naming()?;
        let jdks = self.names.running_jdks();
        let options = CaptureOptions { jdks, ..self.packets.options(Period::default()) };
        let interface = Interface::open(name, &options, self.inspect)?;
        let recorder = Recorder::new(self.limits.limits());
        recorder.set_inspects(self.inspect);
        let statistics = Statistics::new(recorder.clone(), interface.catch_up(), None);
        let watcher = interface.watch(&recorder, &naming);
        let read = move |scope| {
            let mut snapshot = statistics.read().within(scope);
            snapshot.notes.extend(watcher.finding());
            Ok(snapshot)
        };
        Ok(Watched::new(format!("interface {name}"), self.interval, read)?)
    }
}
