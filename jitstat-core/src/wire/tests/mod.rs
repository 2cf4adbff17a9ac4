//! The decoder, driven through its public face.

mod bodies;
mod frames;
mod numbering;
mod properties;
mod requests;
mod tls;

use std::sync::Arc;

use super::*;
use crate::catalog::{Naming, Numbering, Protocol};
use crate::observation::{Level, Observation, Sender};

const UID: u64 = 0x1122_3344_5566_7788;

#[derive(Default)]
struct Found {
    messages: Vec<(Observation, Arc<Numbering>)>,
    missed: Vec<Missed>,
}

impl Sink for Found {
    fn message(&mut self, message: &Observation, numbering: &Arc<Numbering>) {
        self.messages.push((message.clone(), numbering.clone()));
    }

    fn missed(&mut self, missed: Missed) {
        self.missed.push(missed);
    }
}

impl Found {
    fn observations(&self) -> Vec<Observation> {
        self.messages.iter().map(|(message, _)| message.clone()).collect()
    }

    /// As a snapshot taken now would give them.
    fn names(&self) -> Vec<String> {
        let name = |(message, numbering): &(Observation, Arc<Numbering>)| {
            let name = numbering.settled().unwrap_or(numbering).name(message.type_id);
            name.map_or(format!("#{}", message.type_id), ToString::to_string)
        };
        self.messages.iter().map(name).collect()
    }

    fn missed_bytes(&self) -> u64 {
        let bytes = |missed: &Missed| match *missed {
            Missed::Bytes(count) | Missed::Message(count) => count,
            _ => 0,
        };
        self.missed.iter().map(bytes).sum()
    }
}

struct Connection {
    decoder: Decoder,
    found: Found,
}

impl Connection {
    fn to(server: &Arc<Server>, start: Start) -> Self {
        Self { decoder: Decoder::new(server.clone(), start), found: Found::default() }
    }

    fn new() -> Self {
        Self::to(&server(), Start::FirstByte)
    }

    fn bytes(&mut self, sender: Sender, bytes: &[u8]) -> &mut Self {
        self.decoder.bytes(sender, bytes, 0, None, &mut self.found);
        self
    }

    fn client(&mut self, frame: Frame) -> &mut Self {
        self.bytes(Sender::Client, &frame.encode(ByteOrder::Little))
    }

    fn server(&mut self, frame: Frame) -> &mut Self {
        self.bytes(Sender::Server, &frame.encode(ByteOrder::Little))
    }

    fn end(&mut self) -> Found {
        self.decoder.end(&mut self.found);
        std::mem::take(&mut self.found)
    }
}

fn server() -> Arc<Server> {
    Server::new(Naming::default())
}

fn version(minor: u16, java: u16) -> Version {
    Version { protocol: Protocol { major: 1, minor }, java }
}

/// As 0.56 on Java 8 sends it.
fn first_request() -> Frame {
    Frame::request(8, 2000, UID, Level::Hot).stating(version(89, 8))
}
