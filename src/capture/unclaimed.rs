//! The latest segments of unknown servers, any of which may yet turn out to be a JITServer.
//!
//! A JVM may ask for the AOT cache's map, on a connection that states nothing, before its first
//! request; and a capture may start amid older connections.

use std::collections::VecDeque;

use jitstat_core::wire::{HEADER_BYTES, opens_a_conversation};

use super::segment::{Segment, SocketEnd};

const KEPT_SEGMENTS: usize = 8192;
/// More than the decoder reads of a frame that starts a packet.
const KEPT_BYTES: usize = 256;
/// How many segments back the first bytes of a split header are looked for.
const LOOK_BACK: usize = 64;

#[derive(Default)]
pub struct Unclaimed {
    latest: VecDeque<(Segment, Box<[u8]>)>,
}

impl Unclaimed {
    pub fn keep(&mut self, segment: &Segment, bytes: &[u8]) {
        if self.latest.len() == KEPT_SEGMENTS {
            self.latest.pop_front();
        }
        self.latest.push_back((*segment, bytes[..bytes.len().min(KEPT_BYTES)].into()));
    }

    /// Whether a first request starts in this segment, or in scraps just before it.
    pub fn shows_request(&self, segment: &Segment, bytes: &[u8]) -> bool {
        if opens_a_conversation(bytes) {
            return true;
        }
        let scraps = self.latest.iter().rev().take(LOOK_BACK).filter(|(earlier, _)| {
            (1..HEADER_BYTES as u32).contains(&earlier.length)
                && (earlier.from, earlier.to) == (segment.from, segment.to)
        });
        let (mut joined, mut start) = (Vec::new(), segment.start());
        for (earlier, scrap) in scraps {
            if earlier.end() == start {
                start = earlier.start();
                joined.splice(..0, scrap.iter().copied());
                if opens_a_conversation(&[&joined, &bytes[..bytes.len().min(KEPT_BYTES)]].concat())
                {
                    return true;
                }
            }
        }
        false
    }

    /// Takes out the segments to and from `server`, oldest first.
    pub fn claim(&mut self, server: SocketEnd) -> VecDeque<(Segment, Box<[u8]>)> {
        let is_its = |(segment, _): &(Segment, _)| segment.to == server || segment.from == server;
        let claimed;
        (claimed, self.latest) = std::mem::take(&mut self.latest).into_iter().partition(is_its);
        claimed
    }
}
