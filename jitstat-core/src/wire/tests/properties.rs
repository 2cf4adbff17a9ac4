use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Turns = Vec<(Sender, Vec<u8>)>;

fn order() -> impl Strategy<Value = ByteOrder> {
    prop::sample::select(&ByteOrder::BOTH[..])
}

fn sender() -> impl Strategy<Value = Sender> {
    prop::sample::select(&Sender::BOTH[..])
}

fn frame() -> impl Strategy<Value = Frame> {
    prop_oneof![
        (0..250u16, 16..400u32).prop_map(|(id, length)| Frame::plain(id, length)),
        (16..600u32, any::<u64>()).prop_map(|(length, uid)| Frame::request(
            8,
            length,
            uid,
            Level::Warm
        )),
        (16..64u32, 0..70u32).prop_map(|(length, status)| Frame::failure(length, status)),
    ]
}

fn conversation() -> impl Strategy<Value = Vec<(Sender, Frame)>> {
    vec((sender(), frame()), 0..20)
        .prop_map(|rest| [vec![(Sender::Client, first_request())], rest].concat())
}

/// Frames, frames with bytes changed, and noise.
fn damaged() -> impl Strategy<Value = Turns> {
    let changed = (frame(), order(), vec((0..48usize, any::<u8>()), 0..3)).prop_map(
        |(frame, order, changes)| {
            let mut bytes = frame.stating(version(89, 8)).encode(order);
            let length = bytes.len();
            changes.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
            bytes
        },
    );
    vec((sender(), prop_oneof![4 => changed, 1 => vec(any::<u8>(), 0..80)]), 0..12)
}

/// Joins what one end sends in a row, and cuts it anew.
fn recut(turns: &Turns, sizes: &[usize]) -> Turns {
    let mut sizes = sizes.iter().cycle();
    let mut pieces = Vec::new();
    for turn in turns.chunk_by(|a, b| a.0 == b.0) {
        let bytes: Vec<u8> = turn.iter().flat_map(|(_, bytes)| bytes.clone()).collect();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let piece = rest.split_off(..rest.len().min(*sizes.next().unwrap())).unwrap();
            pieces.push((turn[0].0, piece.to_vec()));
        }
    }
    pieces
}

fn encoded(frames: &[(Sender, Frame)], order: ByteOrder) -> Turns {
    frames.iter().map(|(sender, frame)| (*sender, frame.encode(order))).collect()
}

fn decode(turns: &Turns) -> Found {
    let mut connection = Connection::new();
    turns.iter().for_each(|(sender, bytes)| _ = connection.bytes(*sender, bytes));
    connection.end()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(38400),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_decode_alike_in_any_segmentation(
        frames in conversation(), order in order(), sizes in vec(1..300usize, 1..8),
    ) {
        let turns = encoded(&frames, order);
        let found = decode(&recut(&turns, &sizes));
        let seen: Vec<_> = found.observations().iter().map(|it| (it.sender, it.type_id, it.bytes)).collect();
        let sent: Vec<_> = frames.iter().map(|(by, it)| (*by, it.type_id.into(), it.length)).collect();
        prop_assert_eq!(seen, sent);
        prop_assert_eq!(found.observations(), decode(&turns).observations());
        prop_assert_eq!(found.missed, []);
    }

    #[test]
    fn damaged_bytes_decode_alike_in_any_segmentation(
        turns in damaged(), sizes in vec(1..40usize, 1..8),
    ) {
        let (whole, cut) = (decode(&turns), decode(&recut(&turns, &sizes)));
        prop_assert_eq!(whole.observations(), cut.observations());
        prop_assert_eq!(whole.missed_bytes(), cut.missed_bytes());
    }

    #[test]
    fn every_byte_ends_in_a_message_or_a_miss(
        turns in damaged(), uncaptured in vec(prop_oneof![Just(0), 0..100u64], 12), midway: bool,
    ) {
        let start = if midway { Start::Midway } else { Start::FirstByte };
        let Connection { mut decoder, mut found } = Connection::to(&server(), start);
        let mut fed = 0;
        for ((sender, bytes), uncaptured) in turns.iter().zip(uncaptured) {
            prop_assert!(decoder.piece(*sender, bytes) <= bytes.len());
            decoder.bytes(*sender, bytes, uncaptured, None, &mut found);
            fed += bytes.len() as u64 + uncaptured;
        }
        decoder.end(&mut found);
        let counted: u64 = found.observations().iter().map(|it| u64::from(it.bytes)).sum();
        prop_assert_eq!(counted + found.missed_bytes(), fed);
    }

    #[test]
    fn pieces_keep_the_rule_about_the_first_read(
        frames in conversation(), order in order(), sizes in vec(1..60usize, 1..8),
    ) {
        let mut lengths = frames.iter().map(|(_, frame)| frame.length as usize);
        let (mut connection, mut held, mut left) = (Connection::new(), Vec::new(), 0);
        for (sender, bytes) in recut(&encoded(&frames, order), &sizes) {
            held.extend(bytes);
            while let piece @ 1.. = connection.decoder.piece(sender, &held) {
                if left == 0 {
                    prop_assert!(piece >= 4);
                    left = lengths.next().unwrap();
                }
                prop_assert!(piece <= left);
                left -= piece;
                connection.bytes(sender, held.drain(..piece).as_slice());
            }
            prop_assert!(held.is_empty() || (left == 0 && held.len() < 4));
        }
        prop_assert_eq!((lengths.next(), left), (None, 0));
    }
}
