//! `jitstatd`: configuration, signals, dumps, endpoints and shutdown.

mod capture;
mod child;
mod context;
mod dumps;
mod environment;
mod grpc;
mod host;
mod http;
mod keeper;
mod listener;
mod logging;
mod options;
mod outlet;
mod parts;
mod relay;
mod signals;
mod stopwatch;
mod writers;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use child::Child;
pub use context::{Context, Service, Statistics};
use dumps::Dumps;
use logging::Log;
use options::Options;
pub use options::command;
use parts::Parts;
use signals::Signals;

use crate::stats::Recorder;
use crate::tracepoints::{points, tracepoint};
use crate::{cli, clock};

/// More threads than this would mostly wait for the recorder's two shards.
const MAX_WORKER_THREADS: usize = 4;
const LOG_PATIENCE: Duration = Duration::from_millis(500);

/// Runs the daemon with the process's arguments, until it is told to stop.
pub fn run() -> anyhow::Result<ExitCode> {
    // First of all, so that an early `kill -3` does not dump core.
    let signals = Signals::install()?;
    let options: Options = environment::parse();
    options.tracepoints.iter().for_each(|selection| selection.apply());
    let recorder = Recorder::new(options.limits.limits());
    let log = Log::start(options.log_format, recorder.losses().clone())?;
    environment::warn_of_unknown(&<Options as clap::CommandFactory>::command());

    let status = serve(&options, recorder, signals, &log).unwrap_or_else(|error| fail(&error));
    log.flush(LOG_PATIENCE);
    Ok(status.into())
}

fn serve(
    options: &Options,
    recorder: Arc<Recorder>,
    mut signals: Signals,
    log: &Log,
) -> anyhow::Result<u8> {
    let threads =
        std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKER_THREADS);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    // A command outlives the end of the input, since its status is the daemon's.
    let end_of_input = options.command.is_empty().then(|| signals.handle());
    let context =
        Context::new(recorder, options.names.naming()?, runtime.handle().clone(), end_of_input);
    let mut dumps = Dumps::new(options.report.clone(), &context)?;
    let mut parts = Parts::start(options, &context)?;
    tracepoint!(ready(cli::version(), std::process::id()));
    host::notify_ready();
    log.flush(LOG_PATIENCE);

    let command = Child::spawn(&options.command);
    let command_status = match &command {
        Ok(command) => supervise(&mut signals, command.as_ref(), || {
            context.recorder.announce_dump(clock::now_us());
            dumps.dump(&parts.keepers);
        }),
        Err(error) => {
            points::failed::emit(error);
            Some(error.status())
        }
    };

    host::notify_stopping();
    context.stop.cancel();
    let mut errors = parts::drain(&mut parts.sources, Instant::now() + options.drain);
    context.recorder.announce_dump(clock::now_us());
    errors.extend(parts::drain(&mut parts.writers, Instant::now() + parts::FILE_PATIENCE));
    log.flush(LOG_PATIENCE);
    // An input that failed before its first message has nothing to show.
    if (command.is_ok() && errors.is_empty()) || context.statistics.snapshot().total.messages() > 0
    {
        errors.extend(dumps.final_dump(&parts.keepers).err());
    }
    errors.extend(parts::drain(&mut parts.keepers, Instant::now() + parts::FILE_PATIENCE));
    errors.extend(dumps.finish(|| signals.asked_to_stop()).err());
    runtime.shutdown_background();
    let own_status = errors.iter().map(fail).max().unwrap_or(0);
    Ok(command_status.unwrap_or(own_status))
}

/// Serves signals until it is time to stop. Returns the status of the command, if there is one.
fn supervise(signals: &mut Signals, command: Option<&Child>, mut dump: impl FnMut()) -> Option<u8> {
    while let Some(requests) = signals.wait() {
        if let Some(status) = child::reap(command) {
            tracepoint!(stopping(format_args!("the command has ended with status {status}")));
            return Some(status);
        }
        if requests.dump {
            dump();
        }
        match (command, requests.stop) {
            (Some(command), _) => {
                requests.forward.into_iter().for_each(|signal| command.forward(signal))
            }
            (None, Some(signal)) => {
                tracepoint!(stopping(
                    signal_hook::low_level::signal_name(signal).unwrap_or("a signal")
                ));
                return None;
            }
            (None, None) => {}
        }
    }
    tracepoint!(stopping("the input has ended"));
    None
}

/// An error that decides the exit status is logged whatever `--tracepoints` says.
fn fail(error: &anyhow::Error) -> u8 {
    points::failed::emit(&format_args!("{error:#}"));
    cli::EXIT_ERROR
}
