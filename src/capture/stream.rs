//! Reads one capture as it arrives.

use std::io::Read;
use std::sync::Arc;

use jitstat_core::catalog::Naming;
use jitstat_core::recorder::Recorder;
use jitstat_core::time::Timestamp;
use parking_lot::Mutex;

use super::container::{Container, Pause};
use super::error::CaptureError;
use super::options::CaptureOptions;
use super::reader::PacketReader;

/// Counts the messages of an unpacked capture. What was missed, a cut-off end too, goes to the
/// recorder's losses and notes.
pub fn read(
    input: impl Read,
    recorder: &Arc<Recorder>,
    naming: &Naming,
    options: &CaptureOptions,
) -> Result<(), CaptureError> {
    let stream = CaptureStream::new(recorder, naming, options);
    stream.read(input).and(stream.finish())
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
    pub fn read(&self, mut input: impl Read) -> Result<(), CaptureError> {
        let mut container = Container::default();
        loop {
            container.fill(&mut input)?;
            let mut reader = self.reader.lock();
            let Some(reader) = reader.as_mut() else { return Ok(()) };
            loop {
                match container.drain(Some(Timestamp(u64::MAX)), |packet| reader.packet(packet))? {
                    Pause::Damage(flaw) => reader.damaged("the capture", &flaw),
                    Pause::Ended => return Ok(()),
                    Pause::NeedsInput | Pause::Until(_) => break,
                }
            }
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
