//! Finds a message boundary in a stream whose start, or a part of it, was missed.
//!
//! Frames have no magic number, so a candidate must be borne out by its packet or by its items.

use super::header::{ByteOrder, HEADER_BYTES, Header};
use super::items::{DESCRIPTOR_BYTES, Head};

/// How many items must be sound where a frame's end is out of sight and nothing else vouches for it.
const CONVINCING_ITEMS: usize = 3;

/// The offset of the first frame in a packet's `bytes`, which lack its `uncaptured` last ones.
pub fn boundary(bytes: &[u8], uncaptured: u64, order: Option<ByteOrder>) -> Option<usize> {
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

/// Whether the items end with the frame, or `enough` of them are sound before they leave sight.
fn adds_up(head: &Head<'_>, enough: usize) -> bool {
    let stated = usize::from(head.header.items);
    let Some((last, item)) = head.items().take(stated).enumerate().last() else { return false };
    if last + 1 == stated {
        return item.end == head.header.length as usize;
    }
    let next_end = item.end.saturating_add(DESCRIPTOR_BYTES);
    last + 1 >= enough && next_end > head.bytes.len() && next_end <= head.header.length as usize
}
