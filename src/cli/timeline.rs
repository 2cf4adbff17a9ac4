//! `jitstat timeline`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};

use super::cut::CutOptions;
use super::inputs::{InputOptions, note};
use super::values;
use crate::clock::micros;
use crate::files::input::{self, InputReader};
use crate::observation::Window;
use crate::report::findings;
use crate::stats::{Event, Recorder, Tap};
use crate::timeline::spool::{Output, Quota, Sink, Writer};
use crate::timeline::{self, Cut, Format};

#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    /// A trace or a capture, gzipped or not; - for stdin
    input: PathBuf,

    /// The layout
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    cut: CutOptions,

    /// Leave shorter compilations out, with their queries
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    min_duration: Option<Duration>,

    #[command(flatten)]
    inputs: InputOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { input, format, cut, min_duration, inputs } = arguments;
    let cut = Cut { window: cut.window()?, min_duration_us: min_duration.map_or(0, micros) };
    let reader = inputs.reader()?;
    let (recorder, timed) = (Recorder::new(reader.limits()), Arc::new(Timed::default()));
    recorder.attach(timed.clone());
    let sink = Sink::new(Output::stdout().context(UNWRITABLE)?, u64::MAX);
    let writer = timeline::start(&recorder, format, cut, sink, Quota::OFFLINE)?;

    let read = read_while_writing(reader, &input, &recorder, &*writer);
    if !timed.0.load(Ordering::Relaxed) {
        read?;
        let name = input::name(&input);
        bail!("a timeline needs messages with a time and a connection, and {name} has none");
    }
    // What was read before an error still makes a complete file.
    writer.close(None);
    match writer.wait(None) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
        written => written.context(UNWRITABLE).and(read)?,
    }
    let snapshot = recorder.snapshot();
    findings::losses(&snapshot).chain(snapshot.notes.iter().cloned()).for_each(|text| note(&text));
    Ok(ExitCode::SUCCESS)
}

const UNWRITABLE: &str = "cannot write to stdout";

/// Reads on another thread, which is left behind if stdout takes no more.
fn read_while_writing(
    reader: InputReader,
    input: &Path,
    recorder: &Arc<Recorder>,
    writer: &dyn Writer,
) -> anyhow::Result<()> {
    let (input, recorder, (done, result)) = (input.to_owned(), recorder.clone(), mpsc::channel());
    // The timeline applies the window, since it shows compilations that began before it.
    let read = move || done.send(reader.replay(&input, &recorder, Window::default()));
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

impl Tap for Timed {
    fn message(&self, event: &Event<'_>) {
        if event.connection.is_some() && event.observation.time_us.is_some() {
            self.0.store(true, Ordering::Relaxed);
        }
    }
}
