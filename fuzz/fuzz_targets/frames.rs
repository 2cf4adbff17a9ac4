//! JITServer's frames, in any segmentation and with gaps, on two connections to one server.
#![no_main]

use jitstat_core::observation::{Level, Sender, Source};
use jitstat_core::time::Timestamp;
use jitstat_core::wire::{ByteOrder, Frame};
use jitstatd::tap::Tap;
use libfuzzer_sys::arbitrary::{self, Arbitrary};

#[derive(Debug, Arbitrary)]
struct Step<'a> {
    second_connection: bool,
    from_server: bool,
    time_us: u64,
    action: Action<'a>,
}

#[derive(Debug, Arbitrary)]
enum Action<'a> {
    Packet {
        bytes: &'a [u8],
        uncaptured: u16,
    },
    Gap(u32),
    /// A valid frame with some bytes replaced, which random bytes would seldom reach.
    Frame {
        type_id: u8,
        length: u8,
        client: Option<u8>,
        big: bool,
        edits: Vec<(u8, u8)>,
        piece: u8,
    },
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<'_>>| {
    jitstatd_fuzz::record(|recorder| {
        let tap = Tap::new(recorder, &jitstatd_fuzz::naming(steps.len()), Source::Capture);
        let mut connections = [1, 2].map(|port| tap.open(([127, 0, 0, 1], port).into()));
        for Step { second_connection, from_server, time_us, action } in steps {
            let time = Some(Timestamp(time_us));
            let connection = &mut connections[usize::from(second_connection)];
            let sender = Sender::BOTH[usize::from(from_server)];
            match action {
                Action::Packet { bytes, uncaptured } => {
                    assert!(connection.piece(sender, bytes) <= bytes.len());
                    connection.packet(sender, bytes, uncaptured.into(), time);
                }
                Action::Gap(missing) => connection.gap(sender, missing.into(), time),
                Action::Frame { type_id, length, client, big, edits, piece } => {
                    let (id, length) = (type_id.into(), u32::from(length) * 4);
                    let request = |uid: u8| Frame::request(id, length, uid.into(), Level::Warm);
                    let frame = client.map_or(Frame::plain(id, length), request);
                    let mut bytes =
                        frame.encode(if big { ByteOrder::Big } else { ByteOrder::Little });
                    let size = bytes.len();
                    edits.into_iter().for_each(|(at, byte)| bytes[usize::from(at) % size] = byte);
                    for piece in bytes.chunks(usize::from(piece) + 1) {
                        connection.bytes(sender, piece, time);
                    }
                }
            }
        }
    });
});
