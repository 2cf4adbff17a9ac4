//! `jitstat top`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::ColorChoice;
use jitstat_core::recorder::Recorder;
use jitstat_core::time::{Period, Span};

use crate::capture::{CaptureOptions, Interface};
use crate::flags::report::colors_stdout;
use crate::flags::{LimitFlags, NameFlags, PacketFlags, values};
use crate::grpc::client::SnapshotClient;
use crate::tls::TlsFlags;
use crate::top::Watched;
use crate::{clock, top};

const KEYS: &str = "\
Keys: ← → or Tab choose a table, ↑ ↓ a row, Enter opens it and Esc goes back; / filters, s sorts by \
the next column and r reverses, p pauses, q quits. Without a terminal, each interval prints a block.";

#[derive(Debug, clap::Args)]
#[command(after_help = KEYS)]
pub struct TopArguments {
    /// The daemon to watch
    #[arg(value_name = "grpc://ADDR", default_value = "grpc://127.0.0.1:38700", value_parser = daemon_address)]
    daemon: String,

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

fn daemon_address(text: &str) -> Result<String, String> {
    let address = text.strip_prefix("grpc://").unwrap_or(text).trim_end_matches('/');
    values::address(address).map_err(|_| {
        "expected grpc://HOST:PORT of a daemon's --listen; `jitstat report` reads files".to_owned()
    })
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
        let (name, max_bytes) =
            (format!("grpc://{}", self.daemon), self.limits.max_snapshot_bytes());
        let mut client = SnapshotClient::new(&self.daemon, &self.tls, max_bytes)?;
        let read = move |scope| {
            let json = client.fetch_json(scope)?;
            // Not as a file is read: the clients' summed rows would fail a file's checks.
            serde_json::from_str(&json).context("the daemon's reply is not a snapshot")
        };
        Ok(Watched::new(name, self.interval, read)?)
    }

    fn watch_interface(&self, name: &str) -> anyhow::Result<Watched> {
        let naming = self.names.naming()?;
        let jdks = self.names.running_jdks();
        let options = CaptureOptions { jdks, ..self.packets.options(Period::default()) };
        let interface = Interface::open(name, &options, self.inspect)?;
        let recorder = Recorder::new(self.limits.limits());
        recorder.set_inspects(self.inspect);
        let (start, watcher) = (clock::now(), interface.watch(&recorder, &naming)?);
        let read = move |scope| {
            let watched = Span { start, end: clock::now() };
            let mut snapshot = recorder.read(Some(watched)).within(scope);
            snapshot.set_run("top", watched);
            snapshot.notes.extend(watcher.finding());
            Ok(snapshot)
        };
        Ok(Watched::new(format!("interface {name}"), self.interval, read)?)
    }
}
