//! The daemon from start to exit.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, panic, thread};

use anyhow::anyhow;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::{Loss, Losses};
use tokio::task::JoinError;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::flags::DaemonFlags;
use super::signals::{self, CannotRun, Signals};
use super::start::{Parts, start};
use super::{capture, host};
use crate::clock;
use crate::log::{RecorderLog, points, subscriber, tracepoint};
use crate::output::{Destination, OutputQueue};
use crate::version::version;

/// Bad usage, bad input or an I/O error.
pub const EXIT_ERROR: u8 = 2;
/// More threads than this would mostly wait for the recorder.
const MAX_WORKER_THREADS: usize = 4;
const MAX_QUEUED_LOG_BYTES: usize = 4 << 20;
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
/// For a source to close its connections, once the drain is over.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the daemon until it is told to stop, and returns its exit status.
pub fn run(
    flags: &DaemonFlags,
    unknown_variables: &[String],
    listen_for_signals: impl FnOnce() -> io::Result<Signals>,
) -> anyhow::Result<u8> {
    // Before any thread starts, since each thread keeps the capabilities that it started with.
    let capture = capture::open(flags);
    let signals = listen_for_signals()?;
    let recorder = Recorder::new(flags.limits.limits());
    recorder.set_inspects(flags.inspects());
    recorder.attach(Arc::new(RecorderLog));
    let stderr = start_log(flags, recorder.losses().clone())?;
    unknown_variables.iter().for_each(|name| tracepoint!(unknown_variable(name)));
    let failed = watch_for_panics();

    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKER_THREADS);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let started = {
        let _entered = runtime.enter();
        capture.and_then(|capture| start(flags, capture, recorder))
    };
    let status = match started {
        Ok(parts) => {
            let daemon = Supervisor { parts, signals, failed, stderr: stderr.clone() };
            runtime.block_on(daemon.run(flags.drain))
        }
        Err(error) => {
            log_failure(&error);
            error.downcast_ref().map_or(EXIT_ERROR, CannotRun::status)
        }
    };
    runtime.shutdown_background();
    flush_log(&stderr);
    Ok(status)
}

struct Supervisor {
    parts: Parts,
    signals: Signals,
    /// Cancelled by the first error or panic of any part.
    failed: CancellationToken,
    stderr: Arc<OutputQueue>,
}

impl Supervisor {
    /// Returns the exit status.
    async fn run(mut self, drain: Duration) -> u8 {
        tracepoint!(ready(version(), std::process::id()));
        host::notify_ready();
        let command_status = self.serve().await;

        host::notify_stopping();
        self.drain(drain).await;
        let failed = self.failed.clone();
        self.finish().await;
        match command_status {
            Some(status) if status != 0 => status,
            _ if failed.is_cancelled() => EXIT_ERROR,
            _ => 0,
        }
    }

    /// Serves until it is time to stop. Returns the status of the command, if that has ended.
    async fn serve(&mut self) -> Option<u8> {
        let cause = loop {
            let Parts { command, sources, writers, http, .. } = &mut self.parts;
            tokio::select! {
                biased;
                () = self.failed.cancelled() => break "a part of the daemon has failed",
                Some(ended) = sources.join_next() => {
                    check(ended, &self.failed);
                    // A command outlives the end of the input, since its status is the daemon's.
                    if command.is_none() && !self.failed.is_cancelled() {
                        break "the input has ended";
                    }
                }
                Some(ended) = writers.join_next() => check(ended, &self.failed),
                Some(ended) = http.join_next() => check(ended, &self.failed),
                Some(requests) = self.signals.next() => {
                    if let Some(status) = signals::reap(command) {
                        tracepoint!(stopping(format_args!("the command has ended with status {status}")));
                        return Some(status);
                    }
                    if requests.dump {
                        self.dump();
                    }
                    if let Some(command) = &self.parts.command {
                        requests.forward.into_iter().for_each(|signal| command.forward(signal));
                    } else if let Some(signal) = requests.stop {
                        if requests.hurry {
                            self.parts.context.deadline.cancel();
                        }
                        break signal;
                    }
                }
            }
        };
        tracepoint!(stopping(cause));
        None
    }

    /// Lets the sources finish what is in flight, and then the writers.
    async fn drain(&mut self, time: Duration) {
        let context = self.parts.context.clone();
        context.stop.cancel();
        let deadline = context.deadline.clone();
        let mut overdue = tokio::spawn(async move {
            deadline.run_until_cancelled(sleep(time)).await;
            deadline.cancel();
            sleep(CLOSE_TIMEOUT).await;
        });
        loop {
            let Parts { sources, writers, .. } = &mut self.parts;
            if sources.is_empty() && !context.drained.is_cancelled() {
                context.recorder.announce_dump(clock::now());
                context.drained.cancel();
            }
            if sources.is_empty() && writers.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                Some(ended) = sources.join_next() => check(ended, &self.failed),
                Some(ended) = writers.join_next() => check(ended, &self.failed),
                _ = &mut overdue, if !sources.is_empty() => {
                    drop(std::mem::take(sources));
                    log_failure(&anyhow!("a source did not stop in time"));
                    self.failed.cancel();
                }
                Some(requests) = self.signals.next() => {
                    if requests.dump {
                        self.dump();
                    }
                    if requests.hurry {
                        context.deadline.cancel();
                    }
                }
            }
        }
    }

    fn dump(&mut self) {
        if let Some(packets) = &self.parts.catch_up {
            packets.wait();
        }
        self.parts.context.recorder.announce_dump(clock::now());
        if let Some(file) = &self.parts.snapshot_file {
            file.write_soon();
        }
        self.parts.dumps.dump();
    }

    /// Gives the final figures to stdout and to the snapshot file.
    async fn finish(self) {
        let Parts { context, mut http, snapshot_file, mut dumps, catch_up, .. } = self.parts;
        let check = |result| check(Ok(result), &self.failed);
        // A scrape is not worth waiting for: the final dump says more.
        http.shutdown().await;
        flush_log(&self.stderr);
        let asked = Instant::now();
        let last = context.statistics.read_last();
        // A capture that failed before its first message has nothing to show.
        if last.total.messages() > 0 || !(catch_up.is_some() && self.failed.is_cancelled()) {
            check(dumps.print(&last, asked));
        }
        if let Some(file) = snapshot_file {
            check(file.finish(last).await);
        }
        check(dumps.finish(|| self.signals.asked_to_stop()));
    }
}

/// Fails the daemon if a part has failed. A panic has been logged by [`watch_for_panics`].
fn check(ended: Result<anyhow::Result<()>, JoinError>, failed: &CancellationToken) {
    match ended {
        Ok(Ok(())) => return,
        Ok(Err(error)) => log_failure(&error),
        Err(_) => {}
    }
    failed.cancel();
}

/// An error that decides the exit status is logged whatever `--tracepoints` says.
fn log_failure(error: &anyhow::Error) {
    points::failed::emit(&format_args!("{error:#}"));
}

/// Tokio and threads outlive a panic, and a daemon that lacks a part would give wrong figures.
fn watch_for_panics() -> CancellationToken {
    let failed = CancellationToken::new();
    let panicked = failed.clone();
    panic::set_hook(Box::new(move |panic| {
        let (thread, cause) = (thread::current(), panic.to_string().replace('\n', " "));
        let name = thread.name().unwrap_or("a thread");
        log_failure(&anyhow!("{name} {cause}; this is a bug, please report it"));
        panicked.cancel();
    }));
    failed
}

fn start_log(flags: &DaemonFlags, losses: Arc<Losses>) -> anyhow::Result<Arc<OutputQueue>> {
    if let Some(selection) = &flags.tracepoints {
        selection.apply();
    }
    let stream = Destination::stream(io::stderr(), "stderr")?;
    let stderr =
        OutputQueue::for_stream(stream, MAX_QUEUED_LOG_BYTES, losses, Loss::LogLines, drop)?;
    let queue = stderr.clone();
    subscriber::install(flags.log_format, move |line| {
        if queue.has_room() { queue.push(line, 1) } else { queue.drop_records(1) }
    })?;
    Ok(stderr)
}

/// Lets queued lines out before something else is printed, unless stderr is stuck.
fn flush_log(stderr: &OutputQueue) {
    let start = Instant::now();
    stderr.wait_until(0, |_| start.elapsed() > LOG_FLUSH_TIMEOUT);
}
