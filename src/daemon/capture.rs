//! Captures and interfaces as a part of the daemon.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, thread};

use anyhow::Context as _;
use jitstat_core::time::Period;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::flags::DaemonFlags;
use super::start::{Context, Task};
use crate::capture::{
    self, Caller, CaptureError, CaptureFile, CaptureOptions, CaptureStream, CatchUp, Interface,
    TICK,
};
use crate::log::tracepoint;
use crate::unpack;

/// Checked, but not yet at work.
pub struct PacketInput {
    name: String,
    opened: OpenedInput,
}

enum OpenedInput {
    Interface(Box<Interface>),
    File(File, CaptureOptions),
    /// Stdin, or a FIFO, whose opening waits for a writer.
    Pipe(PathBuf, CaptureOptions),
}

/// Call this before any thread starts: see [`Interface::open`].
pub fn open(flags: &DaemonFlags) -> anyhow::Result<Option<PacketInput>> {
    let options = flags.capture.packets.options(Period::default());
    if let Some(name) = flags.capture.interface.clone() {
        let options = CaptureOptions { jdks: flags.names.running_jdks(), ..options };
        let interface = Interface::open(&name, &options, flags.inspects())?;
        return Ok(Some(PacketInput { name, opened: OpenedInput::Interface(interface.into()) }));
    }
    let Some(path) = flags.capture.capture.clone() else { return Ok(None) };
    let name = if unpack::is_stdin(&path) { "stdin".into() } else { path.display().to_string() };
    let opened = match open_regular(&path).with_context(|| cannot_use(&name))? {
        Some(file) => OpenedInput::File(file, options),
        None => OpenedInput::Pipe(path, options),
    };
    Ok(Some(PacketInput { name, opened }))
}

impl PacketInput {
    pub fn waiting_for(&self) -> String {
        match self.opened {
            OpenedInput::Interface(_) => format!("packets on interface {}", self.name),
            _ => format!("packets from {}", self.name),
        }
    }

    pub fn caller(&self) -> Option<&Caller> {
        if let OpenedInput::Interface(interface) = &self.opened { interface.caller() } else { None }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.opened, OpenedInput::File(..))
    }

    pub fn catch_up(&self) -> CatchUp {
        match &self.opened {
            OpenedInput::Interface(interface) => interface.catch_up(),
            _ => CatchUp::default(),
        }
    }

    pub fn start(self, context: &Context) -> anyhow::Result<Task> {
        let stream = |options| CaptureStream::new(&context.recorder, &context.naming, &options);
        match self.opened {
            OpenedInput::Interface(interface) => {
                let watcher = interface.watch(&context.recorder, &context.naming);
                let stop = context.stop.clone();
                Ok(Box::pin(async move {
                    stop.cancelled().await;
                    Ok(spawn_blocking(|| watcher.finish()).await?)
                }))
            }
            OpenedInput::File(file, options) => {
                let open = || unpack::unpacked(capture::with_progress(file));
                read(self.name, open, stream(options), false, context)
            }
            OpenedInput::Pipe(path, options) => {
                read(self.name, move || unpack::open(&path), stream(options), true, context)
            }
        }
    }
}

/// Reads on after the daemon is told to stop, since Ctrl-C reaches tcpdump too, which then writes
/// its last packets.
fn read(
    name: String,
    open: impl FnOnce() -> io::Result<unpack::Reader> + Send + 'static,
    stream: CaptureStream,
    is_live: bool,
    context: &Context,
) -> anyhow::Result<Task> {
    tracepoint!(capture_reading(name));
    let stream = Arc::new(stream);
    let deadline = context.deadline.clone();
    let reading = stream.clone();
    let (end, mut ended) = oneshot::channel();
    let read = move || {
        let _ = end.send(
            open().map_err(CaptureError::Unreadable).and_then(|it| reading.read(it, is_live)),
        );
    };
    thread::Builder::new().name("capture".into()).spawn(read).context("cannot start a thread")?;
    Ok(Box::pin(async move {
        let read = loop {
            tokio::select! {
                biased;
                read = &mut ended => break Some(read?),
                () = deadline.cancelled() => break None,
                () = tokio::time::sleep(TICK), if is_live => {
                    let stream = stream.clone();
                    spawn_blocking(move || stream.tick()).await?;
                }
            }
        };
        let finished = spawn_blocking(move || stream.finish()).await?;
        if let Some(read) = read {
            return read.and(finished).with_context(|| cannot_use(&name));
        }
        tracepoint!(capture_damaged(format_args!(
            "{name} had not ended by the end of --drain; the rest is not read"
        )));
        if let Err(finding) = finished {
            tracepoint!(capture_damaged(format_args!("in {name}, {finding}")));
        }
        Ok(())
    }))
}

/// Refuses one that is no capture, before the daemon touches any file of its own.
fn open_regular(path: &Path) -> anyhow::Result<Option<File>> {
    if unpack::is_stdin(path) {
        return Ok(None);
    }
    let metadata = path.metadata()?;
    if !metadata.is_file() && !metadata.is_dir() {
        return Ok(None);
    }
    CaptureFile::new(path, unpack::open(path)?)?;
    Ok(Some(File::open(path)?))
}

fn cannot_use(name: &str) -> String {
    format!("cannot use the capture {name}")
}
