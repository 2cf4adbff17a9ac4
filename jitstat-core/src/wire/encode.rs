//! Makes frames, for mocks and tests.

use super::frame::{
    ByteOrder, DESCRIPTOR_BYTES, EMPTY_VECTOR, FAILURE_ID, HEADER_BYTES, LEVEL_IN_PLAN, OBJECT,
    STRING, UINT32, UINT64, Version,
};
use crate::observation::Level;

/// As from 0.54 on.
const REQUEST_ITEMS: u16 = 26;

/// A frame of any length from 16. It has as many of its items as fit, then one string of filler:
/// a status needs 28 bytes, a UID 32 and a level 112.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub type_id: u16,
    pub length: u32,
    version: Option<Version>,
    content: FrameContent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FrameContent {
    Nothing,
    Request { client: u64, level: Level },
    Client(u64),
    Status(u32),
}

impl Frame {
    /// A length below 16 is taken as 16.
    pub fn plain(type_id: u16, length: u32) -> Self {
        let length = length.max(HEADER_BYTES as u32);
        Self { type_id, length, version: None, content: FrameContent::Nothing }
    }

    pub fn request(type_id: u16, length: u32, client: u64, level: Level) -> Self {
        Self { content: FrameContent::Request { client, level }, ..Self::plain(type_id, length) }
    }

    pub fn failure(length: u32, status: u32) -> Self {
        Self { content: FrameContent::Status(status), ..Self::plain(FAILURE_ID, length) }
    }

    pub fn session_terminate(type_id: u16, client: u64) -> Self {
        Self { content: FrameContent::Client(client), ..Self::plain(type_id, 32) }
    }

    /// As a connection's first request does.
    pub fn stating(self, version: Version) -> Self {
        Self { version: Some(version), ..self }
    }

    /// With zeros for filler.
    pub fn encode(&self, order: ByteOrder) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode_over(order, &mut bytes);
        bytes
    }

    /// Resizes `bytes` to the frame's length and writes over its start. The rest stays as filler.
    pub fn encode_over(&self, order: ByteOrder, bytes: &mut Vec<u8>) {
        bytes.resize(self.length.max(HEADER_BYTES as u32) as usize, 0);
        let mut body = ItemWriter { order, rest: &mut bytes[HEADER_BYTES..], items: 0 };
        body.content(self.content);
        if let Some(filler) = body.rest.len().checked_sub(DESCRIPTOR_BYTES) {
            body.descriptor(STRING, filler);
        }
        let items = body.items;
        let (version, config) = self.version.map_or((0, 0), Version::words);
        for (at, word) in [(0, self.length), (4, version), (8, config)] {
            bytes[at..at + 4].copy_from_slice(&order.arrange(word.to_le_bytes()));
        }
        for (at, half) in [(12, self.type_id), (14, items)] {
            bytes[at..at + 2].copy_from_slice(&order.arrange(half.to_le_bytes()));
        }
    }
}

struct ItemWriter<'a> {
    order: ByteOrder,
    rest: &'a mut [u8],
    items: u16,
}

impl ItemWriter<'_> {
    /// Stops at the first item that does not fit.
    fn content(&mut self, content: FrameContent) -> Option<()> {
        let order = self.order;
        match content {
            FrameContent::Nothing => Some(()),
            FrameContent::Status(status) => self.item(UINT32, &order.arrange(status.to_le_bytes())),
            FrameContent::Client(client) => self.item(UINT64, &order.arrange(client.to_le_bytes())),
            FrameContent::Request { client, level } => {
                let mut plan = [0; 16];
                plan[LEVEL_IN_PLAN] = level as u8;
                self.content(FrameContent::Client(client))?;
                // Two sequence numbers, the method and its class.
                for (data_type, size) in [(UINT32, 4), (UINT32, 4), (OBJECT, 8), (OBJECT, 8)] {
                    self.item(data_type, &[0; 8][..size])?;
                }
                self.item(OBJECT, &plan)?;
                (self.items + 1..REQUEST_ITEMS).try_for_each(|_| self.item(EMPTY_VECTOR, &[]))
            }
        }
    }

    fn item(&mut self, data_type: u8, value: &[u8]) -> Option<()> {
        if self.rest.len() < DESCRIPTOR_BYTES + value.len() {
            return None;
        }
        self.descriptor(data_type, value.len());
        self.put(value);
        Some(())
    }

    fn descriptor(&mut self, data_type: u8, size: usize) {
        self.put(&[data_type, 0, 0, 0]);
        self.put(&self.order.arrange((size as u32).to_le_bytes()));
        self.items += 1;
    }

    fn put(&mut self, bytes: &[u8]) {
        if let Some(place) = self.rest.split_off_mut(..bytes.len()) {
            place.copy_from_slice(bytes);
        }
    }
}
