//! The trace and timeline files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};

use super::{Context, Service};
use crate::cli::values;
use crate::clock;
use crate::files::trace_writer;
use crate::observation::Window;
use crate::timeline::spool::{self, Output, Quota, Sink, Writer};
use crate::timeline::{self, Cut, Format};

const SMALLEST_FILE: u64 = 4096;
/// A disk stalls for a moment and then catches up. A pipe's reader tends to stay away.
const FILE_QUOTA: u64 = 32 << 20;
const PIPE_QUOTA: u64 = 1 << 20;
/// How long the reading of a capture file waits for an output that takes nothing.
const FILE_PATIENCE: Duration = Duration::from_secs(30);
const PIPE_PATIENCE: Duration = Duration::from_secs(2);
/// The sources may have used up the drain time, and a file should still get its ending.
const LEAST_TIME: Duration = Duration::from_millis(500);
/// For the writer to notice its deadline and end the file.
const LAST_WRITE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Trace and timeline")]
pub struct WriterOptions {
    /// Write a trace, one row for each message and none of its contents; gzipped if named .gz
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Write each compilation and query as an interval; gzipped if named .gz
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,

    /// The timeline's layout [default: perfetto if FILE is named .json or .json.gz, else text]
    #[arg(long, value_name = "FORMAT", requires = "timeline")]
    timeline_format: Option<Format>,

    /// Start the timeline this long after the first message
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "timeline")]
    timeline_from: Option<Duration>,

    /// End the timeline this long after the first message
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "timeline")]
    timeline_to: Option<Duration>,

    /// Leave shorter compilations out of the timeline, with their queries
    #[arg(long, value_name = "DURATION", value_parser = values::duration, requires = "timeline")]
    timeline_min_duration: Option<Duration>,

    /// Stop writing a trace or timeline at this size
    #[arg(long, value_name = "SIZE", value_parser = file_size, default_value = "1GiB")]
    max_file_size: u64,

    /// Memory for the records that wait for each file; past it they are dropped and counted
    /// [default: 32MiB, or 1MiB for a pipe]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    write_quota: Option<u64>,
}

struct Writing {
    path: PathBuf,
    regular: bool,
    writer: Arc<dyn Writer>,
}

struct Writers(Vec<Writing>);

pub fn start(
    options: &WriterOptions,
    context: &Context,
) -> anyhow::Result<Option<Box<dyn Service>>> {
    let cut = options.cut()?;
    let mut files = Vec::new();
    if let Some(path) = &options.record {
        let start = |sink, quota| trace_writer::start(&context.recorder, sink, quota);
        files.push(options.open("--record", path, start)?);
    }
    if let Some(path) = &options.timeline {
        if options.record.as_ref().is_some_and(|record| spool::is_same_file(record, path)) {
            bail!("--record and --timeline both name {}; give each its own", path.display());
        }
        let format = options.timeline_format.unwrap_or_else(|| Format::for_file(path));
        let start = |sink, quota| timeline::start(&context.recorder, format, cut, sink, quota);
        files.push(options.open("--timeline", path, start)?);
    }
    Ok(if files.is_empty() { None } else { Some(Box::new(Writers(files))) })
}

impl WriterOptions {
    fn cut(&self) -> anyhow::Result<Cut> {
        let [from_us, to_us, min_duration_us] =
            [self.timeline_from, self.timeline_to, self.timeline_min_duration]
                .map(|duration| duration.map(clock::micros));
        let window = Window { from_us, to_us };
        if window.ends_before(from_us.unwrap_or(0)) {
            bail!("--timeline-to must be later than --timeline-from");
        }
        Ok(Cut { window, min_duration_us: min_duration_us.unwrap_or(0) })
    }

    fn open(
        &self,
        flag: &str,
        path: &Path,
        start: impl FnOnce(Sink, Quota) -> io::Result<Arc<dyn Writer>>,
    ) -> anyhow::Result<Writing> {
        if path == Path::new("-") {
            bail!("stdout is for the reports, so {flag} needs a file or a named pipe");
        }
        let failed = || format!("cannot write {} for {flag}", path.display());
        let output = Output::create(path).with_context(failed)?;
        let regular = output.is_regular();
        let (bytes, patience) =
            if regular { (FILE_QUOTA, FILE_PATIENCE) } else { (PIPE_QUOTA, PIPE_PATIENCE) };
        let bytes = self.write_quota.unwrap_or(bytes);
        let quota = Quota { bytes, patience, live_since_us: Some(clock::now_us()) };
        let writer = start(Sink::new(output, self.max_file_size), quota).with_context(failed)?;
        Ok(Writing { path: path.into(), regular, writer })
    }
}

impl Service for Writers {
    /// A file that failed beside live traffic has been logged and counted. Where the input is a
    /// recording, the file was the purpose of the run, so that fails.
    fn drain(self: Box<Self>, deadline: Instant) -> anyhow::Result<()> {
        let close = |file: &Writing| {
            // None of a recording may be lost to a short --drain.
            let converting = file.regular && file.writer.follows_recording();
            let least = if converting { FILE_PATIENCE } else { LEAST_TIME };
            let limit = deadline.max(Instant::now() + least);
            file.writer.close(Some(limit - LAST_WRITE));
            limit
        };
        let limits: Vec<_> = self.0.iter().map(close).collect();
        let mut outcome = Ok(());
        for (file, limit) in self.0.iter().zip(limits) {
            if let Err(error) = file.writer.wait(Some(limit))
                && file.writer.follows_recording()
                && !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::TimedOut)
            {
                outcome = Err(error).context(format!("{} is incomplete", file.path.display()));
            }
        }
        outcome
    }
}

fn file_size(text: &str) -> Result<u64, String> {
    let size = values::size(text)?;
    (size >= SMALLEST_FILE).then_some(size).ok_or_else(|| "expected at least 4KiB".to_owned())
}
