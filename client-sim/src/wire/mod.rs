//! Plays a JVM and a mock JITServer in the native protocol.
//!
//! Each copy of the load has a dispatcher, which deals its messages out to connections. Each
//! connection has a thread at either end, and both know what the other must send.

mod dispatcher;
mod end;
mod frames;
mod script;
mod sockets;
mod stage;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use jitstatd::internal::cli::{self, values};

use crate::options::Options;
use crate::workload::Workload;
use stage::{Failure, Stage};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Native protocol")]
pub struct WireOptions {
    /// Play a JVM and a mock JITServer in OpenJ9's own protocol, with --server as the relay between
    /// them; exit 1 if any byte arrives changed
    #[arg(long, requires_all = ["server", "mock_server"], conflicts_with_all = ["payloads", "batch"])]
    pub wire: bool,

    /// Where the mock listens: the relay's --upstream, or the same as --server for no relay
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "wire")]
    mock_server: Option<String>,

    /// The mock takes TLS, showing this certificate
    #[arg(long, value_name = "PEM", requires_all = ["wire", "mock_tls_key"])]
    mock_tls_cert: Option<PathBuf>,

    /// The key of --mock-tls-cert
    #[arg(long, value_name = "PEM", requires = "mock_tls_cert")]
    mock_tls_key: Option<PathBuf>,

    /// Wait this long before each answer to a query of this type, or before each message of any
    /// other type; may be repeated
    #[arg(long, value_name = "TYPE=DURATION", value_parser = delay, requires = "wire")]
    delay: Vec<(String, Duration)>,
}

fn delay(text: &str) -> Result<(String, Duration), String> {
    let (name, duration) =
        text.rsplit_once('=').ok_or("expected TYPE=DURATION, like VM_isInstanceOf=5ms")?;
    Ok((name.to_owned(), values::duration(duration)?))
}

pub fn run(options: &Options, workload: &Workload) -> anyhow::Result<ExitCode> {
    let stage = Stage::new(options, workload)?;
    thread::scope(|scope| {
        let stage = &stage;
        for copy in 0..options.clients {
            stage.spawn(scope, move || dispatcher::run(stage, scope, workload.copy(copy)));
        }
    });
    let unused_delays = stage.script.unused_delays();
    match stage.finish() {
        Ok(closing_line) => {
            for name in unused_delays {
                cli::tell(&format!(
                    "client-sim: --delay had no effect, since the load has no {name}"
                ));
            }
            cli::tell(&format!("client-sim: {closing_line}; every byte arrived unchanged"));
            Ok(ExitCode::SUCCESS)
        }
        Err(Failure::Difference(difference)) => {
            cli::tell(&format!("client-sim: {difference}"));
            Ok(ExitCode::from(cli::EXIT_FAILED))
        }
        Err(Failure::Setup(error)) => Err(error),
    }
}
