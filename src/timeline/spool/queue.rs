//! The buffers between producers and their writer, and the quota on them.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use crate::stats::{Loss, Losses};
use crate::tracepoints::tracepoint;

const BUFFER_BYTES: usize = 64 * 1024;
/// Enough to keep the writer busy while a producer that may wait refills.
const BACKLOG: usize = 4;

/// Once a file is complete, `written + lost == produced`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub produced: u64,
    pub written: u64,
    pub lost: u64,
}

pub enum Slot<E> {
    Entry(E),
    /// Records are dropped from here on.
    Exhausted {
        time_us: u64,
    },
    Restored {
        time_us: u64,
        lost: u64,
    },
}

pub(super) struct Buffer<E> {
    pub slots: Vec<Slot<E>>,
    pub records: u64,
}

pub struct Queue<E> {
    name: String,
    filling: Buffer<E>,
    full: VecDeque<Buffer<E>>,
    /// Buffers that were handed over and have not come back.
    outstanding: usize,
    quota: usize,
    /// What has been lost since the quota ran out.
    gap: Option<u64>,
    latest_us: u64,
    counts: Counts,
    losses: (Arc<Losses>, Loss),
    /// The producer waits for the writer, so the quota does not apply.
    pub(super) lossless: bool,
    pub(super) closed: bool,
}

impl<E> Buffer<E> {
    const SLOTS: usize = BUFFER_BYTES / size_of::<Slot<E>>();

    fn new() -> Self {
        Self { slots: Vec::with_capacity(Self::SLOTS), records: 0 }
    }
}

impl<E> Queue<E> {
    pub(super) fn new(name: String, quota_bytes: u64, losses: (Arc<Losses>, Loss)) -> Self {
        Self {
            name,
            filling: Buffer::new(),
            full: VecDeque::new(),
            outstanding: 0,
            quota: usize::try_from(quota_bytes / BUFFER_BYTES as u64).unwrap_or(usize::MAX).max(2),
            gap: None,
            latest_us: 0,
            counts: Counts::default(),
            losses,
            lossless: false,
            closed: false,
        }
    }

    /// Queues an entry that the file will show as so many `records`, or counts them as lost.
    #[inline]
    pub fn push(&mut self, entry: E, records: u64, time_us: u64) {
        self.counts.produced += records;
        self.latest_us = self.latest_us.max(time_us);
        let over_quota = self.outstanding >= self.quota && !self.lossless;
        if over_quota || self.gap.is_some() || self.closed {
            return self.refuse(records);
        }
        self.filling.records += records;
        self.put(Slot::Entry(entry));
    }

    pub(super) fn has_full_buffer(&self) -> bool {
        !self.full.is_empty()
    }

    pub(super) fn is_behind(&self) -> bool {
        self.outstanding > BACKLOG || self.gap.is_some()
    }

    /// The oldest buffer, which is only partly filled if there is no full one.
    pub(super) fn take(&mut self) -> Option<Buffer<E>> {
        if self.full.is_empty() && !self.filling.slots.is_empty() {
            self.hand_over();
        }
        self.full.pop_front()
    }

    /// Returns a buffer's credit. Logging resumes at half the quota, so gaps are few and long.
    pub(super) fn give_back(&mut self) {
        self.outstanding -= 1;
        if let Some(lost) = self.gap.take_if(|_| self.outstanding <= self.quota / 2) {
            self.put(Slot::Restored { time_us: self.latest_us, lost });
            tracepoint!(quota_restored(self.name, lost));
        }
    }

    /// Takes the writer's figures. It cannot settle more than is unsettled after a write-off.
    pub(super) fn settle(&mut self, (written, lost): (u64, u64)) -> Counts {
        self.counts.written += written.min(self.unsettled());
        self.lose(lost.min(self.unsettled()));
        self.counts
    }

    /// Counts all that has not been written as lost.
    pub(super) fn write_off(&mut self) {
        self.lose(self.unsettled());
    }

    fn unsettled(&self) -> u64 {
        self.counts.produced - self.counts.written - self.counts.lost
    }

    #[inline]
    fn put(&mut self, slot: Slot<E>) {
        self.filling.slots.push(slot);
        if self.filling.slots.len() == Buffer::<E>::SLOTS {
            self.hand_over();
        }
    }

    fn hand_over(&mut self) {
        self.full.push_back(mem::replace(&mut self.filling, Buffer::new()));
        self.outstanding += 1;
    }

    fn refuse(&mut self, records: u64) {
        self.lose(records);
        match &mut self.gap {
            Some(lost) => *lost += records,
            None if self.closed => {}
            None => {
                self.gap = Some(records);
                self.put(Slot::Exhausted { time_us: self.latest_us });
                tracepoint!(quota_exhausted(self.name));
            }
        }
    }

    fn lose(&mut self, records: u64) {
        self.counts.lost += records;
        self.losses.0.add(self.losses.1, records);
    }
}
