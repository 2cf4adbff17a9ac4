//! The capture reader as a part of the daemon.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context as _;

use super::{Context, Service};
use crate::files::input::name;
use crate::files::unpack::{self, Reader, is_stdin};
use crate::observation::Window;
use crate::source::capture::{Capture, CaptureError, Options, PacketOptions, with_progress};
use crate::tracepoints::tracepoint;

const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Capture")]
#[group(skip)]
pub struct CaptureOptions {
    /// Read packets from a pcap or pcapng file, gzipped or not, or with - from tcpdump's pipe;
    /// dump and exit at their end
    #[arg(long, value_name = "FILE|-")]
    capture: Option<PathBuf>,

    #[command(flatten)]
    packets: PacketOptions,
}

/// Checked, but not yet at work.
pub struct Prepared {
    path: PathBuf,
    /// `None` for stdin and for a FIFO, whose opening waits for a writer.
    file: Option<File>,
    options: Options,
}

struct Running {
    name: String,
    capture: Arc<Capture>,
    ended: mpsc::Receiver<Result<(), CaptureError>>,
}

pub fn prepare(options: &CaptureOptions) -> anyhow::Result<Option<Prepared>> {
    let Some(path) = options.capture.clone() else { return Ok(None) };
    let file = open_regular(&path).with_context(|| cannot_use(&name(&path)))?;
    Ok(Some(Prepared { path, file, options: options.packets.options(Window::default()) }))
}

impl Prepared {
    pub fn start(self, context: &Context) -> anyhow::Result<Box<dyn Service>> {
        let capture = Arc::new(Capture::new(&context.recorder, &context.naming, &self.options));
        let (end, ended) = mpsc::channel();
        let running = Running { name: name(&self.path), capture: capture.clone(), ended };
        tracepoint!(capture_reading(running.name));

        let ticking = capture.clone();
        context.runtime.spawn(context.stop.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(TICK).await;
                ticking.tick();
            }
        }));
        let context = context.clone();
        let read = move || {
            let input = self.open().map_err(CaptureError::Unreadable);
            let _ = end.send(input.and_then(|input| capture.read(input)));
            context.input_ended();
        };
        thread::Builder::new()
            .name("capture".into())
            .spawn(read)
            .context("cannot start a thread")?;
        Ok(Box::new(running))
    }

    fn open(self) -> io::Result<Reader> {
        match self.file {
            Some(file) => unpack::unpacked(with_progress(file)),
            None => unpack::open(&self.path),
        }
    }
}

impl Service for Running {
    /// Reads on to the end, since Ctrl-C reaches tcpdump too, which then writes its last packets.
    fn drain(self: Box<Self>, deadline: Instant) -> anyhow::Result<()> {
        let ended = self.ended.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let finished = self.capture.finish();
        let Ok(read) = ended else {
            let name = &self.name;
            tracepoint!(capture_damaged(format_args!(
                "{name} had not ended by the end of --drain; the rest is not read"
            )));
            if let Err(finding) = finished {
                tracepoint!(capture_damaged(format_args!("in {name}, {finding}")));
            }
            return Ok(());
        };
        read.and(finished).with_context(|| cannot_use(&self.name))
    }
}

fn open_regular(path: &Path) -> io::Result<Option<File>> {
    if is_stdin(path) {
        return Ok(None);
    }
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    metadata.is_file().then(|| File::open(path)).transpose()
}

fn cannot_use(name: &str) -> String {
    format!("cannot use the capture {name}")
}
