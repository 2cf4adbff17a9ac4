//! The addresses and sequence numbers under which a connection was seen. NAT, a firewall or a
//! proxy gives one connection several.

use jitstat_core::observation::Sender;

use super::segment::{EndPair, Segment, SocketEnd, ahead, pair};

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub client: SocketEnd,
    pub server: SocketEnd,
    /// By sender: how far its sequence numbers are ahead of those of the connection's first route.
    pub shift: [u32; 2],
    /// By sender: the number of its first byte, if a handshake stated that.
    pub origins: [Option<u32>; 2],
    /// By sender: the number after its latest segment.
    pub next: [Option<u32>; 2],
}

impl Route {
    pub fn new(client: SocketEnd, server: SocketEnd) -> Self {
        Self { client, server, shift: [0; 2], origins: [None; 2], next: [None; 2] }
    }

    pub fn pair(&self) -> EndPair {
        pair(self.client, self.server)
    }

    /// `None` if the segment is between other ends.
    #[inline]
    pub fn sender(&self, segment: &Segment) -> Option<Sender> {
        let ends = (segment.from, segment.to);
        match ends == (self.client, self.server) {
            true => Some(Sender::Client),
            false => (ends == (self.server, self.client)).then_some(Sender::Server),
        }
    }

    #[inline]
    pub fn advance(&mut self, sender: Sender, segment: &Segment) {
        self.next[sender as usize] = Some(segment.end());
        if segment.syn {
            self.origins[sender as usize].get_or_insert(segment.start());
            if let Some(ack) = segment.ack {
                self.origins[sender.peer() as usize].get_or_insert(ack);
                self.next[sender.peer() as usize].get_or_insert(ack);
            }
        }
    }

    /// The segment with the numbers of the connection's first route.
    pub fn translate(&self, sender: Sender, segment: &Segment) -> Segment {
        let [ours, theirs] = [sender, sender.peer()].map(|it| self.shift[it as usize]);
        let ack = segment.ack.map(|ack| ack.wrapping_sub(theirs));
        Segment { sequence: segment.sequence.wrapping_sub(ours), ack, ..*segment }
    }

    /// How far the segment's numbers are from those that were last seen here.
    pub fn distance(&self, sender: Sender, segment: &Segment) -> i64 {
        let from = |number, sender: Sender| {
            self.next[sender as usize].map_or(0, |next| ahead(number, next).abs())
        };
        let own = from(segment.start(), sender).min(from(segment.end(), sender));
        own + segment.ack.map_or(0, |ack| from(ack, sender.peer()))
    }
}
