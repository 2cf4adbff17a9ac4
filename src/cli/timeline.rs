//! `jitstat timeline`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, bail};
use clap::value_parser;
use jitstat_core::formats::timeline::{TimelineCut, TimelineEncoder, TimelineFormat};
use jitstat_core::recorder::{Limits, Observer, RecordedMessage, Recorder};
use jitstat_core::report::view;
use jitstat_core::snapshot::Loss;

use super::cut::CutFlags;
use super::input::{self, CaptureInputFlags, InputReader};
use super::note;
use crate::flags::report::{TIMELINE_FORMATS, one_of};
use crate::flags::{NameFlags, values};
use crate::output::{Destination, RecordWriter, WriterLimits};

#[derive(Clone, Debug, clap::Args)]
pub struct TimelineArguments {
    /// A trace, or the files of a capture, compressed or not; - for stdin
    #[arg(required = true)]
    input: Vec<PathBuf>,

    /// The layout
    #[arg(long, default_value = "text", value_parser = one_of(TIMELINE_FORMATS))]
    format: TimelineFormat,

    #[command(flatten)]
    cut: CutFlags,

    /// Leave shorter compilations out, with their queries
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    min_duration: Option<Duration>,

    #[command(flatten)]
    captures: CaptureInputFlags,

    #[command(flatten)]
    names: NameFlags,

    /// Distinct message types; further ones are counted in one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().types, value_parser = value_parser!(u16).range(1..), help_heading = "Limits", hide_short_help = true)]
    max_types: u16,

    /// Connections followed at once
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, value_parser = values::at_least_one, help_heading = "Limits", hide_short_help = true)]
    max_connections: usize,
}

pub fn run(arguments: TimelineArguments) -> anyhow::Result<ExitCode> {
    let TimelineArguments { input, format, cut, min_duration, captures, names, .. } = arguments;
    let cut = TimelineCut {
        period: cut.period()?,
        min_duration: min_duration.unwrap_or_default().into(),
    };
    let limits = Limits {
        types: arguments.max_types,
        connections: arguments.max_connections,
        ..Limits::default()
    };
    let reader = captures.reader(&names, limits)?;
    let recorder = Recorder::new(limits);
    let timed = Arc::new(Timed::default());
    recorder.attach(timed.clone());
    let encoder = Box::new(TimelineEncoder::new(format, cut));
    let limits = WriterLimits {
        quota: u64::MAX,
        file_size: u64::MAX,
        stall_timeout: Duration::MAX,
        live_since: None,
    };
    let stdout = Destination::stream(io::stdout(), "stdout").context(UNWRITABLE)?;
    let writer = RecordWriter::start(&recorder, encoder, Loss::TimelineRecords, stdout, limits)?;

    let read = read_while_writing(reader, &input, &recorder, &writer);
    if !timed.0.load(Ordering::Relaxed) {
        read?;
        let name = input::names(&input);
        bail!("a timeline needs messages with a time and a connection, and {name} has none");
    }
    // What was read before an error still makes a complete file.
    writer.close();
    writer.wait(Duration::MAX);
    match writer.result() {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
        written => written.context(UNWRITABLE).and(read)?,
    }
    let snapshot = recorder.snapshot();
    let alerts = view::encrypted(&snapshot.total).into_iter().chain(view::losses(&snapshot));
    alerts.chain(snapshot.notes.iter().cloned()).for_each(|text| note(&text));
    Ok(ExitCode::SUCCESS)
}

const UNWRITABLE: &str = "cannot write to stdout";

/// Reads on another thread, which is left behind if stdout takes no more.
fn read_while_writing(
    reader: InputReader,
    input: &[PathBuf],
    recorder: &Arc<Recorder>,
    writer: &RecordWriter,
) -> anyhow::Result<()> {
    let (input, recorder) = (input.to_owned(), recorder.clone());
    let (done, result) = mpsc::channel();
    // The timeline applies the window, since it shows compilations that began before it.
    let read = move || done.send(reader.replay_all(&input, &recorder));
    thread::Builder::new().spawn(read).context("cannot start a thread")?;
    while !writer.has_stopped() {
        match result.recv_timeout(Duration::from_millis(20)) {
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            read => return read?,
        }
    }
    Ok(())
}

/// Whether any message had what a timeline needs.
#[derive(Default)]
struct Timed(AtomicBool);

impl Observer for Timed {
    fn message(&self, event: &RecordedMessage<'_>) {
        if event.connection.is_some() && event.observation.time.is_some() {
            self.0.store(true, Ordering::Relaxed);
        }
    }
}
