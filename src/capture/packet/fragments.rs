//! Joins IP fragments.

use std::collections::BTreeMap;

use etherparse::IpNumber;
use hashlink::LinkedHashMap;
use jitstat_core::time::{Micros, Timestamp};

use super::layers::{Datagram, FragmentPlace};
use super::{CapturePoint, Host};

/// A datagram's fragments are sent together. Waiting for one must end well before TCP's waiting does,
/// both in time and in packets.
const MAX_WAIT: Micros = Micros(250_000);
const MAX_WAIT_PACKETS: u64 = 256;
/// Twice the largest datagram, to allow for overlaps.
const MAX_HELD_BYTES: usize = 128 << 10;

type DatagramKey = (Host, Host, IpNumber, u32, CapturePoint);

/// The datagrams that lack a fragment, the one that has been quiet for longest first.
#[derive(Default)]
pub struct Fragments(LinkedHashMap<DatagramKey, FragmentSet>);

pub struct FragmentSet {
    /// The latest fragment to arrive, without its bytes.
    latest: Datagram<'static>,
    /// The capture's count of packets by then.
    packets: u64,
    /// By offset: the length on the wire, and what was captured.
    pieces: BTreeMap<usize, (usize, Box<[u8]>)>,
    held_bytes: usize,
    /// How far the pieces reach from the start without a hole.
    reach: usize,
    length: Option<usize>,
}

impl Fragments {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the set that this fragment completes.
    pub fn add(
        &mut self,
        fragment: Datagram<'_>,
        place: FragmentPlace,
        packets: u64,
    ) -> Option<FragmentSet> {
        let key = (fragment.from, fragment.to, fragment.protocol, fragment.id, fragment.point);
        let latest = Datagram { bytes: &[], ..fragment };
        let length = fragment.length;
        let mut set = self.0.remove(&key).unwrap_or_else(|| FragmentSet {
            latest,
            packets,
            pieces: BTreeMap::new(),
            held_bytes: 0,
            reach: 0,
            length: None,
        });
        set.latest = latest;
        set.packets = packets;
        set.held_bytes += fragment.bytes.len();
        set.pieces.insert(place.offset, (length, fragment.bytes.into()));
        for (&offset, &(length, _)) in set.pieces.range(place.offset..) {
            if offset > set.reach {
                break;
            }
            set.reach = set.reach.max(offset + length);
        }
        set.length = set.length.or(place.is_last.then_some(place.offset + length));
        if set.length.is_some_and(|length| set.reach >= length) || set.held_bytes > MAX_HELD_BYTES {
            return Some(set);
        }
        self.0.insert(key, set);
        None
    }

    /// Takes out a set that will not be completed. A filter on ports leaves only first fragments.
    pub fn pop_overdue(&mut self, now: Timestamp, packets: u64) -> Option<FragmentSet> {
        let (_, set) = self.0.front()?;
        if now.since(set.latest.time.at) <= MAX_WAIT && packets - set.packets <= MAX_WAIT_PACKETS {
            return None;
        }
        self.0.pop_front().map(|(_, set)| set)
    }
}

impl FragmentSet {
    /// As much of the datagram as there is from its start, with its bytes in `joined`.
    pub fn join<'a>(&self, joined: &'a mut Vec<u8>) -> Option<Datagram<'a>> {
        for (&offset, (_, bytes)) in &self.pieces {
            let Some(overlap) = joined.len().checked_sub(offset) else { break };
            joined.extend(bytes.get(overlap..).unwrap_or_default());
        }
        joined.truncate(self.reach);
        (self.reach > 0).then_some(Datagram { bytes: joined, length: self.reach, ..self.latest })
    }
}
