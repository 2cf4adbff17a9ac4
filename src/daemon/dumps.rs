//! Prints dumps to stdout.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;

use super::outlet::Outlet;
use super::stopwatch::Stopwatch;
use super::{Context, Service};
use crate::report::{self, Format, ReportOptions, Setting};
use crate::stats::{Loss, Snapshot};
use crate::tracepoints::{points, tracepoint};

const DEFAULT_FORMATS: [Format; 2] = [Format::Openj9, Format::Summary];
/// Past this, dumps are dropped until the reader catches up. The final one is always queued.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// How long a reader may stall once the user has asked the daemon to stop.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Dumps {
    context: Context,
    options: ReportOptions,
    outlet: Outlet,
    previous: Option<Arc<Snapshot>>,
    /// The notes of the previous dump, which are not logged again.
    told: BTreeSet<String>,
    /// How the latest write went.
    written: Arc<Mutex<io::Result<()>>>,
}

#[derive(Default)]
struct Times {
    snapshot: Duration,
    render: Duration,
    write: Duration,
}

impl Dumps {
    pub fn new(options: ReportOptions, context: &Context) -> io::Result<Self> {
        Ok(Self {
            context: context.clone(),
            options,
            outlet: Outlet::new(io::stdout(), "stdout", MAX_QUEUED_BYTES)?,
            previous: None,
            told: BTreeSet::new(),
            written: Arc::new(Mutex::new(Ok(()))),
        })
    }

    /// A dump that fails is logged and counted, and the daemon carries on.
    pub fn dump(&mut self, services: &[Box<dyn Service>]) {
        let room = self.outlet.has_room();
        if let Err(error) = self.try_dump(services, room) {
            self.context.recorder.losses().add(Loss::Dumps, 1);
            tracepoint!(dump_failed(format_args!("{error:#}")));
        }
    }

    pub fn final_dump(&mut self, services: &[Box<dyn Service>]) -> anyhow::Result<()> {
        self.try_dump(services, true)
    }

    /// Waits for a slow reader, and for a stalled one until the user is `impatient`.
    pub fn finish(self, impatient: impl Fn() -> bool) -> anyhow::Result<()> {
        if !self.outlet.flush(|stalled| stalled > PATIENCE && impatient()) {
            tracepoint!(dump_failed("the reader of stdout has stopped reading"));
            return Ok(());
        }
        match &*self.written.lock() {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(anyhow!("cannot write to stdout: {error}"))
            }
            _ => Ok(()),
        }
    }

    fn try_dump(&mut self, services: &[Box<dyn Service>], room: bool) -> anyhow::Result<()> {
        let mut times = points::dump_timed::POINT.is_enabled().then(Times::default);
        let snapshot = {
            let _timing = Stopwatch::start(times.as_mut().map(|times| &mut times.snapshot));
            Arc::new(self.context.statistics.snapshot())
        };
        services.iter().for_each(|service| service.dumped(&snapshot));
        anyhow::ensure!(room, "the reader of stdout is not keeping up");
        let text = {
            let _timing = Stopwatch::start(times.as_mut().map(|times| &mut times.render));
            self.render(&snapshot)?
        };

        let (losses, written) = (self.context.recorder.losses().clone(), self.written.clone());
        self.outlet.send(text.len(), move |pipe| {
            let result = {
                let _timing = Stopwatch::start(times.as_mut().map(|times| &mut times.write));
                pipe.write(text.as_bytes())
            };
            if let Err(error) = &result {
                losses.add(Loss::Dumps, 1);
                tracepoint!(dump_failed(format_args!("cannot write to stdout: {error}")));
            }
            *written.lock() = result;
            if let Some(Times { snapshot, render, write }) = times {
                let ms = |time: Duration| format!("{:.2}", time.as_secs_f64() * 1e3);
                tracepoint!(dump_timed(ms(snapshot), ms(render), ms(write)));
            }
        });
        Ok(())
    }

    fn render(&mut self, snapshot: &Arc<Snapshot>) -> anyhow::Result<String> {
        let color = self.options.color.on_stdout();
        let setting = Setting {
            default_formats: &DEFAULT_FORMATS,
            color,
            previous: self.previous.as_deref(),
        };
        let rendered = report::render(snapshot, &self.options, setting)?;
        let notes = BTreeSet::from_iter(rendered.notes);
        notes.difference(&self.told).for_each(|note| tracepoint!(note(note)));
        self.told = notes;
        self.previous = Some(snapshot.clone());
        Ok(rendered.text)
    }
}
