//! The body reader, on well-formed frames with bytes replaced, cut or lost.
//!
//! Splitting must change nothing, and inspecting must change no count.
#![no_main]

#[path = "../../jitstat-core/src/wire/tests/requests.rs"]
mod requests;

use std::sync::Arc;

use jitstat_core::catalog::Numbering;
use jitstat_core::observation::{Observation, Sender};
use jitstat_core::wire::{Bodies, Decoder, HEADER_BYTES, Missed, Server, Sink, Start};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use requests::{BodyItem, BodyWriter, CODE_ID, CompilationRequest, JavaClass};

const QUERY_ID: u16 = 34;

#[derive(Debug, Arbitrary)]
struct BodiesInput<'a> {
    big_endian: bool,
    piece: u8,
    frames: Vec<EditedFrame<'a>>,
}

#[derive(Debug, Arbitrary)]
struct EditedFrame<'a> {
    second_connection: bool,
    content: FuzzedContent<'a>,
    /// Offsets into the body, and the bytes to put there.
    edits: Vec<(u16, u8)>,
    /// How many bytes of the body a capture has, if not all.
    captured: Option<u16>,
}

#[derive(Debug, Arbitrary)]
enum FuzzedContent<'a> {
    Request { class: FuzzedClass<'a>, sequence: u32, last_news: u32, encloses: bool, unloads: bool },
    Class(FuzzedClass<'a>),
    Query(&'a [u8]),
    Code,
}

#[derive(Debug, Arbitrary)]
struct FuzzedClass<'a> {
    other_address: bool,
    name: &'a [u8],
    flags: u32,
    parts: &'a [u8],
}

struct Observations(Vec<Observation>);

impl Sink for Observations {
    fn message(&mut self, message: &Observation, _: &Arc<Numbering>) {
        self.0.push(message.clone());
    }

    fn missed(&mut self, _: Missed) {}
}

impl FuzzedClass<'_> {
    fn build(&self) -> JavaClass {
        let mut class =
            JavaClass::new(4096 << u8::from(self.other_address), self.name, &["a", "b"]);
        (class.methods[0].flags, class.methods[0].parts) = (self.flags, self.parts.to_vec());
        class
    }
}

impl EditedFrame<'_> {
    fn encode(&self, writer: BodyWriter) -> (Sender, Vec<u8>) {
        let (sender, mut frame) = match self.content {
            FuzzedContent::Request { ref class, sequence, last_news, encloses, unloads } => {
                let unloaded = if unloads { vec![4096] } else { Vec::new() };
                let request = class.build().request(1);
                let request = CompilationRequest {
                    sequence,
                    last_news,
                    encloses_class: encloses,
                    unloaded,
                    ..request
                };
                (Sender::Client, writer.request(&request))
            }
            FuzzedContent::Class(ref class) => {
                let classes = BodyItem::Vector(vec![writer.class_tuple(&class.build(), true)]);
                (Sender::Client, writer.frame(QUERY_ID, &[classes]))
            }
            FuzzedContent::Query(text) => {
                (Sender::Server, writer.frame(QUERY_ID, &[BodyItem::Text(text.to_vec())]))
            }
            FuzzedContent::Code => (Sender::Server, writer.frame(CODE_ID, &[BodyItem::Bool(true)])),
        };
        let body = &mut frame[HEADER_BYTES..];
        self.edits.iter().for_each(|&(at, byte)| body[usize::from(at) % body.len()] = byte);
        (sender, frame)
    }
}

fn decode(input: &BodiesInput<'_>, server: Arc<Server>, piece: usize) -> Vec<Observation> {
    let writer = BodyWriter { big_endian: input.big_endian, junk: input.piece };
    let mut decoders = [(); 2].map(|()| Decoder::new(server.clone(), Start::FirstByte));
    let mut found = Observations(Vec::new());
    for frame in &input.frames {
        let decoder = &mut decoders[usize::from(frame.second_connection)];
        let (sender, bytes) = frame.encode(writer);
        let captured = frame.captured.map_or(bytes.len(), |it| HEADER_BYTES + usize::from(it));
        let (captured, missing) = bytes.split_at(captured.min(bytes.len()));
        captured.chunks(piece).for_each(|piece| decoder.bytes(sender, piece, 0, None, &mut found));
        decoder.gap(sender, missing.len() as u64, None, &mut found);
    }
    found.0
}

libfuzzer_sys::fuzz_target!(|input: BodiesInput<'_>| {
    let naming = || jitstatd_fuzz::naming(input.frames.len());
    let (inspected, piece) =
        (|| Server::inspected(naming(), Bodies::new(1, true)), usize::from(input.piece) + 1);
    let whole = decode(&input, inspected(), usize::MAX);
    assert_eq!(decode(&input, inspected(), piece), whole);
    let counted = whole.into_iter().map(|it| Observation {
        method: None,
        digest: None,
        arguments: None,
        is_null: false,
        unloads: false,
        ..it
    });
    assert_eq!(Vec::from_iter(counted), decode(&input, Server::new(naming()), piece));
});
