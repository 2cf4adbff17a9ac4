//! Cuts one direction of a connection into frames.

use super::frame::{
    ByteOrder, DESCRIPTOR_BYTES, ESSENTIAL_HEADER_BYTES, HEADER_BYTES, Head, Header,
};

/// Enough to hold a request's level in every release. No more of a frame is ever held.
const HEAD_BYTES: usize = 128;
/// From 0.22 on, OpenJ9 fails a connection if its first read of a frame lacks the length.
const FIRST_READ_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    /// The frame under way starts where the last one ended.
    Known,
    /// It starts where a frame is likely to.
    Guessed,
    /// Where frames start is unknown.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameState {
    Partial,
    Complete,
    NotAFrame,
}

#[derive(Debug)]
pub struct Framer {
    pub alignment: Alignment,
    header: Option<Header>,
    /// Bytes of the frame under way that have gone by.
    passed: u32,
    /// How many of its first bytes are in `head`.
    held: usize,
    head: [u8; HEAD_BYTES],
}

impl Framer {
    pub fn new(alignment: Alignment) -> Self {
        Self { alignment, header: None, passed: 0, held: 0, head: [0; HEAD_BYTES] }
    }

    pub fn is_inside_frame(&self) -> bool {
        self.passed > 0
    }

    #[inline]
    pub fn head(&self) -> Option<Head<'_>> {
        let header = self.header?;
        let cut = self.held < HEAD_BYTES.min(header.length as usize);
        Some(Head { header, bytes: self.held(), cut })
    }

    /// How many bytes of the frame under way have gone by.
    pub fn passed(&self) -> u32 {
        self.passed
    }

    pub fn held(&self) -> &[u8] {
        &self.head[..self.held]
    }

    /// Takes bytes from the front of `bytes`, up to the end of the frame.
    #[inline]
    pub fn take(&mut self, bytes: &mut &[u8], order: Option<ByteOrder>) -> FrameState {
        if self.header.is_none() {
            if self.held + bytes.len() < HEADER_BYTES {
                self.pass(bytes, bytes.len());
                return FrameState::Partial;
            }
            self.header = self.header_with(bytes, order);
        }
        let Some(header) = self.header else {
            self.pass(bytes, HEADER_BYTES - self.held);
            return FrameState::NotAFrame;
        };
        self.pass(bytes, bytes.len().min((header.length - self.passed) as usize));
        self.progress(header)
    }

    /// Goes past `unseen` bytes, up to the end of the frame, and leaves the number that remain.
    pub fn skip(&mut self, unseen: &mut u64, order: Option<ByteOrder>) -> FrameState {
        if self.header.is_none() && self.held >= ESSENTIAL_HEADER_BYTES {
            self.header = Header::read(self.held(), order);
        }
        let Some(header) = self.header else { return FrameState::NotAFrame };
        let skipped = (*unseen).min(u64::from(header.length - self.passed));
        self.passed += skipped as u32;
        *unseen -= skipped;
        self.progress(header)
    }

    /// Forgets the frame under way, and returns how many of its bytes had gone by.
    pub fn restart(&mut self, alignment: Alignment) -> u64 {
        self.alignment = alignment;
        self.header = None;
        self.held = 0;
        std::mem::take(&mut self.passed).into()
    }

    /// See [`super::Decoder::piece`].
    pub fn piece(&self, available: &[u8], order: Option<ByteOrder>) -> usize {
        if self.alignment == Alignment::Lost {
            return available.len();
        }
        let passed = self.passed as usize;
        if passed + available.len() < FIRST_READ_BYTES {
            return 0;
        }
        // Less than a header cannot pass the end of any frame.
        let header = self.header.or_else(|| self.header_with(available, order));
        header.map_or(available.len(), |it| available.len().min(it.length as usize - passed))
    }

    /// The header of the frame under way, if `more` completes it.
    #[inline]
    fn header_with(&self, more: &[u8], order: Option<ByteOrder>) -> Option<Header> {
        if self.held == 0 {
            return Header::read(more.get(..HEADER_BYTES)?, order);
        }
        let mut header: [u8; HEADER_BYTES] = *self.head.first_chunk()?;
        let lacking = header.get_mut(self.held..)?;
        lacking.copy_from_slice(more.get(..lacking.len())?);
        Header::read(&header, order)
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

    fn progress(&self, header: Header) -> FrameState {
        if self.passed == header.length { FrameState::Complete } else { FrameState::Partial }
    }
}

/// How many well-formed items show a frame that starts inside a packet and ends beyond it.
const CONVINCING_ITEMS: usize = 3;

/// The offset of the first frame in a packet's `bytes`, which lack its `uncaptured` last ones.
///
/// Frames have no magic number, so a header counts only if its packet or its items agree with it.
pub fn find_boundary(bytes: &[u8], uncaptured: u64, order: Option<ByteOrder>) -> Option<usize> {
    if starts_packet(bytes, uncaptured, order) {
        return Some(0);
    }
    (1..bytes.len().saturating_sub(HEADER_BYTES)).find(|&at| {
        candidate(&bytes[at..], order)
            .is_some_and(|head| head.header.has_clean_words() && adds_up(&head, CONVINCING_ITEMS))
    })
}

/// A sender writes one frame at a time, so frames start packets, and small ones fill them.
fn starts_packet(bytes: &[u8], uncaptured: u64, order: Option<ByteOrder>) -> bool {
    candidate(bytes, order).is_some_and(|head| {
        u64::from(head.header.length) == bytes.len() as u64 + uncaptured || adds_up(&head, 1)
    })
}

fn candidate(bytes: &[u8], order: Option<ByteOrder>) -> Option<Head<'_>> {
    let header = Header::read(bytes, order).filter(Header::is_usual)?;
    Some(Head { header, bytes: bytes.get(..header.length as usize).unwrap_or(bytes), cut: false })
}

/// Whether the items end with the frame, or `enough` are well-formed before the bytes end.
fn adds_up(head: &Head<'_>, enough: usize) -> bool {
    let stated = usize::from(head.header.items);
    let Some((last, item)) = head.items().take(stated).enumerate().last() else { return false };
    if last + 1 == stated {
        return item.end == head.header.length as usize;
    }
    let next_end = item.end.saturating_add(DESCRIPTOR_BYTES);
    last + 1 >= enough && next_end > head.bytes.len() && next_end <= head.header.length as usize
}
