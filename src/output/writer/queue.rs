//! The text that waits for a writer, and the count of what became of it.

use std::collections::VecDeque;
use std::sync::Arc;

use jitstat_core::formats::encoder::{RecordCounts, RecordSink};
use jitstat_core::snapshot::{Loss, Losses};

/// Whole records, to be written at once.
#[derive(Default)]
pub struct Chunk {
    pub text: String,
    pub records: u64,
    /// The part of `text` that a file needs again after it has been emptied.
    pub heading: String,
}

pub struct RecordQueue {
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    quota: usize,
    /// Queued, or being written.
    pub bytes: usize,
    /// What has been lost since the quota ran out.
    pub gap: Option<u64>,
    /// The source waits for the writer, so the quota does not apply.
    pub is_lossless: bool,
    pub counts: RecordCounts,
    losses: (Arc<Losses>, Loss),
}

impl RecordQueue {
    pub fn new(chunk_bytes: usize, quota: usize, losses: (Arc<Losses>, Loss)) -> Self {
        let (chunks, counts) = Default::default();
        Self { chunks, chunk_bytes, quota, bytes: 0, gap: None, is_lossless: false, counts, losses }
    }

    /// Queues text whatever the quota says.
    pub fn push(&mut self, text: &str, records: u64) -> &mut Chunk {
        self.bytes += text.len();
        let last = self.chunks.pop_back_if(|last| last.text.len() + text.len() <= self.chunk_bytes);
        let mut chunk = last.unwrap_or_else(|| Chunk {
            text: String::with_capacity(self.chunk_bytes),
            ..Chunk::default()
        });
        chunk.text += text;
        chunk.records += records;
        self.chunks.push_back_mut(chunk)
    }

    pub fn has_full_chunk(&self) -> bool {
        self.chunks.len() > 1
    }

    pub fn pop(&mut self) -> Option<Chunk> {
        self.chunks.pop_front()
    }

    /// Gives a chunk's room back. Returns what a gap has lost, if it now ends: at half the quota, so
    /// that gaps are few and long.
    pub fn settle(&mut self, chunk: &Chunk, was_written: bool) -> Option<u64> {
        let records = chunk.records.min(self.unsettled());
        if was_written {
            self.counts.written += records
        } else {
            self.lose(records)
        }
        self.bytes -= chunk.text.len();
        self.gap.take_if(|_| self.bytes <= self.quota / 2)
    }

    /// Counts all that has not been written as lost.
    pub fn write_off(&mut self) {
        self.lose(self.unsettled());
    }

    fn unsettled(&self) -> u64 {
        self.counts.produced - self.counts.written - self.counts.lost
    }

    fn lose(&mut self, records: u64) {
        self.counts.lost += records;
        self.losses.0.add(self.losses.1, records);
    }
}

impl RecordSink for RecordQueue {
    fn records(&mut self, count: u64, text: &str) -> bool {
        self.counts.produced += count;
        if self.gap.is_some() || (self.bytes > self.quota && !self.is_lossless) {
            *self.gap.get_or_insert(0) += count;
            self.lose(count);
            return false;
        }
        self.push(text, count);
        true
    }

    fn heading(&mut self, text: &str) {
        self.push(text, 0).heading += text;
    }
}
