//! Reads one capture as it arrives, or several files in the order of their packets' times.

mod container;
mod records;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use container::misread;
use container::{Container, Pause};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jitstat_core::catalog::Naming;
use jitstat_core::health::STALL;
use jitstat_core::recorder::Recorder;
use jitstat_core::time::{Micros, Timestamp};
use parking_lot::Mutex;
pub use records::is_capture;

use super::packet::Packet;
use super::reader::PacketReader;
use super::tcp::END_OF_TIME;
use super::{CaptureError, CaptureOptions};
use crate::unpack::{self, Reader};

/// Counts the messages of an unpacked capture. What was missed, a cut-off end too, goes to the
/// recorder's losses and notes.
pub fn read(
    input: impl Read,
    recorder: &Arc<Recorder>,
    naming: &Naming,
    options: &CaptureOptions,
) -> Result<(), CaptureError> {
    let stream = CaptureStream::new(recorder, naming, options);
    stream.read(input, false).and(stream.finish())
}

/// A capture that one thread reads, and that another may finish while the first waits for input.
pub struct CaptureStream {
    /// `None` once finished.
    reader: Mutex<Option<PacketReader>>,
}

impl CaptureStream {
    pub fn new(recorder: &Arc<Recorder>, naming: &Naming, options: &CaptureOptions) -> Self {
        Self { reader: Mutex::new(Some(PacketReader::new(recorder, naming, options))) }
    }

    /// Counts each packet as soon as it has arrived, until the input ends or [`Self::finish`].
    /// The packets of a live input are being dated by this host's wall clock.
    pub fn read(&self, mut input: impl Read, is_live: bool) -> Result<(), CaptureError> {
        let mut container = Container::default();
        loop {
            container.fill(&mut input)?;
            let mut reader = self.reader.lock();
            let Some(reader) = reader.as_mut() else { return Ok(()) };
            if is_live {
                reader.wall_clock.check();
            }
            loop {
                match container.drain(Some(END_OF_TIME), |packet| reader.packet(packet))? {
                    Pause::Damage(flaw) => reader.damaged("the capture", &flaw),
                    Pause::Ended => return Ok(()),
                    Pause::NeedsInput | Pause::Until(_) => break,
                }
            }
            reader.is_behind = container.is_within_record();
        }
    }

    /// See [`PacketReader::tick`].
    pub fn tick(&self) {
        if let Some(reader) = self.reader.lock().as_mut() {
            reader.tick();
        }
    }

    /// Gives up the gaps that remain, and fails if no message was found.
    pub fn finish(&self) -> Result<(), CaptureError> {
        self.reader.lock().take().map_or(Ok(()), PacketReader::finish)
    }
}

/// Packets are written a little out of order, so a rotated file may end after the next begins.
const ROTATION_OVERLAP: Micros = Micros(10_000);

pub struct CaptureFile {
    path: PathBuf,
    /// `None` for a regular file that waits for its turn, since there may be thousands.
    content: Option<Reader>,
    container: Container,
    /// The times of its first packet and of its next one.
    first: Timestamp,
    next: Timestamp,
}

impl CaptureFile {
    /// `content` is what `path` holds, unpacked.
    pub fn new(path: &Path, content: impl Read + Send + 'static) -> Result<Self, CaptureError> {
        let mut file = Self {
            path: path.to_owned(),
            content: Some(Box::new(content)),
            container: Container::default(),
            first: Timestamp(0),
            next: Timestamp(0),
        };
        file.read_until(None, |_| {})?;
        file.first = file.next;
        if !unpack::is_stdin(path) && path.is_file() {
            file.content = None;
            file.container = Container::default();
        }
        Ok(file)
    }

    fn read_until(
        &mut self,
        until: Option<Timestamp>,
        mut take: impl FnMut(&Packet<'_>),
    ) -> Result<Pause, CaptureError> {
        let content = match &mut self.content {
            Some(content) => content,
            closed => {
                let opened = File::open(&self.path).map(with_progress).and_then(unpack::unpacked);
                closed.insert(opened.map_err(CaptureError::Unreadable)?)
            }
        };
        loop {
            match self.container.drain(until, &mut take)? {
                Pause::NeedsInput => self.container.fill(content)?,
                Pause::Until(next) => {
                    self.next = next;
                    return Ok(Pause::Until(next));
                }
                pause => return Ok(pause),
            }
        }
    }
}

/// Like [`read`], for files that follow or overlap one another in any order.
pub fn read_files(
    mut waiting: Vec<CaptureFile>,
    recorder: &Arc<Recorder>,
    naming: &Naming,
    options: &CaptureOptions,
) -> Result<(), CaptureError> {
    let several = waiting.len() > 1;
    // The earliest comes last, to be popped first.
    waiting.sort_by(|a, b| (b.next, &b.path).cmp(&(a.next, &a.path)));
    let mut reader = PacketReader::new(recorder, naming, options);
    let mut open: Vec<CaptureFile> = Vec::new();
    loop {
        let start = waiting.last().map(|file| file.first);
        let is_due = |_: &mut _| open.iter().all(|file| Some(file.next) > start);
        if let Some(mut file) = waiting.pop_if(is_due) {
            // Files that overlap in time are different capture points.
            let is_free = |&number: &u32| open.iter().all(|file| file.container.file != number);
            file.container.file = (0..).find(is_free).unwrap_or_default();
            open.push(file);
            continue;
        }
        // Read the file that is furthest behind, until another one's packet is due.
        open.sort_by_key(|file| file.next);
        let until = open.get(1).map(|file| file.next).into_iter().chain(start).min();
        let Some(file) = open.first_mut() else { return reader.finish() };
        let until = until.unwrap_or(END_OF_TIME);
        let pause = file.read_until(Some(until), |packet| reader.packet(packet));
        let name = || file.path.display().to_string();
        match pause {
            Ok(Pause::Damage(flaw)) if several => reader.damaged(&name(), &flaw),
            Ok(Pause::Damage(flaw)) => reader.damaged("the capture", &flaw),
            Ok(Pause::Ended) => {
                let ended = open.remove(0);
                // A file may be missing between the two, and with it the server's answers.
                if open.is_empty() && start.is_some_and(|next| next.since(ended.next) >= STALL) {
                    reader.miss_packets();
                }
                // The next file of a rotation is the same capture point.
                let follows = |it: &&mut CaptureFile| {
                    it.first > ended.first && ended.next.since(it.first) < ROTATION_OVERLAP
                };
                if let Some(successor) = open.iter_mut().find(follows) {
                    successor.container.file = ended.container.file;
                }
            }
            Ok(Pause::NeedsInput | Pause::Until(_)) => {}
            Err(error) if several => return Err(CaptureError::InFile(name(), error.into())),
            Err(error) => return Err(error),
        }
    }
}

/// Most files are done before a bar could be read.
const DELAY: Duration = Duration::from_millis(250);
const TEMPLATE: &str = "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left";

/// Shows how much of `file` has been read, if it is a regular file and stderr is a terminal.
/// Wrap a file before unpacking it. The bar goes when the reader is dropped.
pub fn with_progress(file: File) -> impl Read + Send + 'static {
    let length = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let bar = length.map_or_else(ProgressBar::hidden, ProgressBar::new);
    if let Ok(style) = ProgressStyle::with_template(TEMPLATE) {
        bar.set_style(style);
    }
    let bar = bar.with_finish(ProgressFinish::AndClear);
    Progress { file, bar, position: 0, opened: Instant::now() }
}

struct Progress {
    file: File,
    bar: ProgressBar,
    position: u64,
    opened: Instant,
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        if self.opened.elapsed() > DELAY {
            self.bar.set_position(self.position);
        }
        Ok(count)
    }
}
