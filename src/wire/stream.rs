//! Cuts one direction of a connection into frames.

use super::header::{ByteOrder, ESSENTIAL_HEADER_BYTES, HEADER_BYTES, Header};
use super::items::Head;

/// Reaches a request's level in every release. Nothing further of a frame is ever held.
const HEAD_BYTES: usize = 128;
/// From 0.22 on, OpenJ9 fails a connection if its first read of a frame lacks the length.
const FIRST_READ_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Footing {
    /// The frame under way starts where the last one ended.
    Sure,
    /// It starts where a frame is likely to.
    Guessed,
    /// Where frames start is unknown.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Partial,
    Complete,
    NotAFrame,
}

#[derive(Debug)]
pub struct Stream {
    pub footing: Footing,
    header: Option<Header>,
    /// Bytes of the frame under way that have gone by.
    passed: u32,
    /// How many of its first bytes are in `head`.
    held: usize,
    head: [u8; HEAD_BYTES],
}

impl Stream {
    pub fn new(footing: Footing) -> Self {
        Self { footing, header: None, passed: 0, held: 0, head: [0; HEAD_BYTES] }
    }

    pub fn is_inside_frame(&self) -> bool {
        self.passed > 0
    }

    pub fn head(&self) -> Option<Head<'_>> {
        let header = self.header?;
        let cut = self.held < HEAD_BYTES.min(header.length as usize);
        Some(Head { header, bytes: self.held(), cut })
    }

    pub fn held(&self) -> &[u8] {
        &self.head[..self.held]
    }

    /// Takes bytes from the front of `bytes`, up to the end of the frame.
    #[inline]
    pub fn take(&mut self, bytes: &mut &[u8], order: Option<ByteOrder>) -> Progress {
        if self.header.is_none() {
            self.header = match self.header_with(bytes) {
                Some(header) => Header::read(&header, order),
                None => {
                    self.pass(bytes, bytes.len());
                    return Progress::Partial;
                }
            };
        }
        let Some(header) = self.header else {
            self.pass(bytes, HEADER_BYTES - self.held);
            return Progress::NotAFrame;
        };
        self.pass(bytes, bytes.len().min((header.length - self.passed) as usize));
        self.progress(header)
    }

    /// Goes past `unseen` bytes, up to the end of the frame, and leaves the number that remain.
    pub fn skip(&mut self, unseen: &mut u64, order: Option<ByteOrder>) -> Progress {
        if self.header.is_none() && self.held >= ESSENTIAL_HEADER_BYTES {
            self.header = Header::read(self.held(), order);
        }
        let Some(header) = self.header else { return Progress::NotAFrame };
        let skipped = (*unseen).min(u64::from(header.length - self.passed));
        self.passed += skipped as u32;
        *unseen -= skipped;
        self.progress(header)
    }

    /// Forgets the frame under way, and returns how many of its bytes had gone by.
    pub fn restart(&mut self, footing: Footing) -> u64 {
        (self.footing, self.header, self.held) = (footing, None, 0);
        std::mem::take(&mut self.passed).into()
    }

    /// See [`super::Decoder::piece`].
    pub fn piece(&self, available: &[u8], order: Option<ByteOrder>) -> usize {
        if self.footing == Footing::Lost {
            return available.len();
        }
        let passed = self.passed as usize;
        if passed + available.len() < FIRST_READ_BYTES {
            return 0;
        }
        // Less than a header cannot pass the end of any frame.
        let header = self.header.or_else(|| Header::read(&self.header_with(available)?, order));
        header.map_or(available.len(), |it| available.len().min(it.length as usize - passed))
    }

    /// The header of the frame under way, if `more` completes it.
    #[inline]
    fn header_with(&self, more: &[u8]) -> Option<[u8; HEADER_BYTES]> {
        if self.held == 0 {
            return more.first_chunk().copied();
        }
        let mut header = *self.head.first_chunk()?;
        let lacking = header.get_mut(self.held..)?;
        lacking.copy_from_slice(more.get(..lacking.len())?);
        Some(header)
    }

    #[inline]
    fn pass(&mut self, bytes: &mut &[u8], count: usize) {
        let (passing, rest) = bytes.split_at(count);
        if self.held == self.passed as usize {
            let kept = count.min(HEAD_BYTES - self.held);
            self.head[self.held..][..kept].copy_from_slice(&passing[..kept]);
            self.held += kept;
        }
        self.passed += count as u32;
        *bytes = rest;
    }

    fn progress(&self, header: Header) -> Progress {
        if self.passed == header.length { Progress::Complete } else { Progress::Partial }
    }
}
