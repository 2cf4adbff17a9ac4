//! Prints dumps to stdout.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use jitstat_core::report::{Format, RenderOptions};
use jitstat_core::snapshot::{Loss, Snapshot};
use parking_lot::Mutex;

use super::start::Context;
use crate::log::tracepoint;
use crate::output::{Destination, OutputQueue};

/// Past this, dumps are dropped until the reader catches up. The final one is always queued.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// How long a reader may stall once the user has asked the daemon to stop.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Dumps {
    context: Context,
    options: RenderOptions,
    stdout: Arc<OutputQueue>,
    /// For each queued dump: when it was asked for, taken and rendered.
    times: mpsc::Sender<[Instant; 3]>,
    previous: Option<Snapshot>,
    /// The notes of the previous dump, which are not logged again.
    told: BTreeSet<String>,
    /// Of the latest write.
    failure: Arc<Mutex<Option<io::Error>>>,
}

impl Dumps {
    pub fn new(options: RenderOptions, context: &Context) -> io::Result<Self> {
        let failure = Arc::<Mutex<_>>::default();
        let (times, queued_times) = mpsc::channel();
        let latest = failure.clone();
        let written = move |result: io::Result<()>| {
            if let Err(error) = &result {
                tracepoint!(dump_failed(format_args!("cannot write to stdout: {error}")));
            }
            *latest.lock() = result.err();
            if let Ok(times) = queued_times.try_recv() {
                log_times(times);
            }
        };
        let stream = Destination::stream(io::stdout(), "stdout")?;
        let losses = context.recorder.losses().clone();
        Ok(Self {
            context: context.clone(),
            options,
            stdout: OutputQueue::for_stream(
                stream,
                MAX_QUEUED_BYTES,
                losses,
                Loss::Dumps,
                written,
            )?,
            times,
            previous: None,
            told: BTreeSet::new(),
            failure,
        })
    }

    /// A dump that fails is logged and counted, and the daemon carries on.
    pub fn dump(&mut self) {
        let asked = Instant::now();
        let printed = if self.stdout.has_room() {
            self.print(&self.context.statistics.read(), asked)
        } else {
            Err(anyhow!("the reader of stdout is not keeping up"))
        };
        if let Err(error) = printed {
            self.stdout.drop_records(1);
            tracepoint!(dump_failed(format_args!("{error:#}")));
        }
    }

    /// Queues a dump of a snapshot that was `asked` for at that instant.
    pub fn print(&mut self, snapshot: &Snapshot, asked: Instant) -> anyhow::Result<()> {
        let taken = Instant::now();
        // The snapshot file must still get its last write.
        let text = catch_unwind(AssertUnwindSafe(|| self.render(snapshot)))
            .map_err(|_| anyhow!("the dump could not be rendered"))??;
        let _ = self.times.send([asked, taken, Instant::now()]);
        self.stdout.push(&text, 1);
        Ok(())
    }

    /// Waits for a slow reader, and for a stalled one until the user has `asked_to_stop`.
    pub fn finish(self, asked_to_stop: impl Fn() -> bool) -> anyhow::Result<()> {
        if !self.stdout.wait_until(0, |stalled| stalled > STALL_TIMEOUT && asked_to_stop()) {
            tracepoint!(dump_failed("the reader of stdout has stopped reading"));
        } else if let Some(error) = self.failure.lock().take()
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            bail!("cannot write to stdout: {error}");
        }
        Ok(())
    }

    fn render(&mut self, snapshot: &Snapshot) -> anyhow::Result<String> {
        let rendered = self.options.render(snapshot, self.previous.as_ref())?;
        let notes = BTreeSet::from_iter(rendered.warnings.into_iter().chain(rendered.notes));
        notes.difference(&self.told).for_each(|note| tracepoint!(note(note)));
        self.told = notes;
        if self.options.formats.contains(&Format::Summary) {
            self.previous = Some(match self.options.view.client {
                Some(_) => snapshot.clone(),
                None => snapshot.without_clients(),
            });
        }
        Ok(rendered.text)
    }
}

fn log_times([asked, taken, rendered]: [Instant; 3]) {
    let ms = |time: Duration| format!("{:.2}", time.as_secs_f64() * 1e3);
    tracepoint!(dump_timed(ms(taken - asked), ms(rendered - taken), ms(rendered.elapsed())));
}
