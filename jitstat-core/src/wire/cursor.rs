//! Picks fields out of bytes that arrive in pieces. It never goes back.

use super::header::ByteOrder;

#[derive(Default)]
pub struct Cursor {
    /// How many bytes have gone by.
    pub position: u64,
    /// The bytes so far of a number that a piece ended in.
    gathered: u64,
}

impl Cursor {
    /// Takes from `bytes` all that lies before `end`, and returns what of it lies from `start` on.
    #[inline]
    pub fn part<'a>(&mut self, start: u64, end: u64, bytes: &mut &'a [u8]) -> &'a [u8] {
        let within = |offset: u64| offset.saturating_sub(self.position).min(bytes.len() as u64);
        let (taken, rest) = bytes.split_at(within(end) as usize);
        let part = taken.get(within(start) as usize..).unwrap_or_default();
        self.position += taken.len() as u64;
        *bytes = rest;
        part
    }

    /// The number of `width` bytes, from 1 to 8, at `start`. `None` until its last byte has come.
    #[inline]
    pub fn number(
        &mut self,
        start: u64,
        width: u64,
        order: ByteOrder,
        bytes: &mut &[u8],
    ) -> Option<u64> {
        // Most numbers lie well within a piece.
        if let Some(before) = start.checked_sub(self.position)
            && let Some(&word) = bytes.get(before as usize..).and_then(<[u8]>::first_chunk)
        {
            (self.position, *bytes) = (start + width, &bytes[(before + width) as usize..]);
            return Some(ordered(u64::from_be_bytes(word) >> (64 - 8 * width), width, order));
        }
        let part = self.part(start, start + width, bytes);
        self.gathered = gather(self.gathered, part);
        let is_whole = self.position >= start + width;
        is_whole.then(|| ordered(std::mem::take(&mut self.gathered), width, order))
    }
}

/// Appends up to 8 bytes to those that came before, the first being the most significant.
#[inline]
pub fn gather(before: u64, part: &[u8]) -> u64 {
    match part.first_chunk() {
        Some(&whole) => u64::from_be_bytes(whole),
        None => part.iter().fold(before, |number, &byte| number << 8 | u64::from(byte)),
    }
}

/// What `width` gathered bytes mean.
#[inline]
pub fn ordered(gathered: u64, width: u64, order: ByteOrder) -> u64 {
    match (order, width) {
        (ByteOrder::Little, 1..=8) => gathered.swap_bytes() >> (64 - 8 * width),
        _ => gathered,
    }
}
