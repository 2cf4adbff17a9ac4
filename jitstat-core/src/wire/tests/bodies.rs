//! Names and digests.

use std::num::NonZeroU64;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::requests::BodyItem::*;
use super::requests::{BodyItem, BodyWriter, CODE_ID, CompilationRequest, JavaClass, REQUEST_ID};
use super::*;
use crate::observation::{Method, UnnamedCause};

const WRITER: BodyWriter = BodyWriter { big_endian: false, junk: 0xa5 };
const QUERY_ID: u16 = 34;

fn inspected() -> Arc<Server> {
    Server::inspected(Naming::default(), Bodies::new(1, true))
}

fn connect(server: &Arc<Server>) -> Connection {
    Connection::to(server, Start::FirstByte)
}

/// What the last compilation ends up as: its name, or why it has none.
fn method(found: &Found) -> Result<String, UnnamedCause> {
    match &**found.messages.iter().rev().find_map(|(it, _)| it.method.as_ref()).unwrap() {
        Method::Unnamed(unnamed) => Err(unnamed.cause),
        named => Ok(named.to_string()),
    }
}

impl Connection {
    fn request(&mut self, request: &CompilationRequest) -> &mut Self {
        self.bytes(Sender::Client, &WRITER.request(request))
    }

    fn ask(&mut self, query: &[BodyItem], answer: &[BodyItem]) -> &mut Self {
        self.bytes(Sender::Server, &WRITER.frame(QUERY_ID, query));
        self.bytes(Sender::Client, &WRITER.frame(QUERY_ID, answer))
    }

    fn finish(&mut self) -> Result<String, UnnamedCause> {
        method(&self.server(Frame::plain(CODE_ID, 400)).found)
    }
}

fn compile(server: &Arc<Server>, request: &CompilationRequest) -> Result<String, UnnamedCause> {
    connect(server).request(request).finish()
}

fn stating(minor: u32, mut frame: Vec<u8>) -> Vec<u8> {
    let request = WRITER.request(&CompilationRequest { minor, ..old().request(1) });
    frame[4..12].copy_from_slice(&request[4..12]);
    frame
}

fn old() -> JavaClass {
    JavaClass::new(0x4000, "a/Old", &["first", "second"])
}

/// At the addresses of the old one.
fn new() -> JavaClass {
    JavaClass::new(0x4000, "a/New", &["first"])
}

fn replacing(sequence: u32) -> CompilationRequest {
    CompilationRequest { unloaded: vec![0x9000, 0x4000], ..new().request(sequence) }
}

fn after(last_news: u32, request: CompilationRequest) -> CompilationRequest {
    CompilationRequest { last_news, ..request.without_class() }
}

#[test]
fn a_decoder_that_does_not_inspect_adds_nothing() {
    let found =
        Connection::new().request(&old().request(1)).ask(&[Pointer(1)], &[Bool(true)]).end();
    let facts = found.observations().into_iter().map(|it| (it.method, it.digest));
    assert_eq!(Vec::from_iter(facts), vec![(None, None); 3]);
}

#[test]
fn the_walk_passes_every_part_that_a_method_may_have() {
    for writer in [WRITER, BodyWriter { big_endian: true, ..WRITER }] {
        let word = |value| writer.number(value, 4);
        let block =
            |length: usize| [word(length as u64), vec![9; length.next_multiple_of(4)]].concat();
        let exceptions = [writer.number(2, 2), writer.number(3, 2), vec![9; 44]].concat();
        let cases: [(u32, Vec<u8>); 9] = [
            (0x0200_0000, word(77)),
            (0x0002_0000, exceptions.clone()),
            (0xe000_0000, [block(5), block(8), block(1)].concat()),
            (0x0400_0000, [word(3), block(6), block(7)].concat()),
            (0x0004_0000, word(0x1234)),
            (0x0004_0000, [word(13), vec![9; 8]].concat()),
            (0x1000_0000, [word(12), vec![9; 8]].concat()),
            (0x0080_0000, [vec![3], vec![9; 19]].concat()),
            (0x1682_0000, [word(2), word(77), exceptions, block(2), word(4), vec![0; 4]].concat()),
        ];
        for (flags, parts) in cases {
            let mut class = old();
            let first = &mut class.methods[0];
            (first.flags, first.parts, first.bytecode_length) = (flags, parts, 65_536 + 2);
            let request = writer.request(&CompilationRequest { index: 1, ..class.request(1) });
            let found = connect(&inspected()).bytes(Sender::Client, &request).end();
            assert_eq!(method(&found).unwrap(), "a/Old.second()V", "{flags:#x}");
        }
    }
}

#[test]
fn names_are_modified_utf8_and_thunks_are_marked() {
    let named = |name: &[u8]| compile(&inspected(), &JavaClass::new(64, name, &["m"]).request(1));
    assert_eq!(named(b"\xc3\xb6\xc0\x80\xed\xa0\xbd\xed\xb8\x80").unwrap(), "ö\0😀.m()V");
    assert_eq!(named(b"half\xed\xa0\xbd").unwrap(), "half\\u{d83d}.m()V");
    assert_eq!(named(b"a\xff"), Err(UnnamedCause::Malformed));
    let long = named("é".repeat(30_000).as_bytes()).unwrap();
    assert!(long.len() <= Method::MAX_NAME_BYTES && long.ends_with("é…"));

    let thunk = CompilationRequest { kind: 112, ..old().request(1) };
    assert_eq!(compile(&inspected(), &thunk).unwrap(), "a/Old.first (method handle thunk)");
}

#[test]
fn a_class_may_follow_its_request_on_any_connection_of_the_same_client() {
    let server = inspected();
    let [mut first, mut second] = [(); 2].map(|()| connect(&server));
    first.request(&new().request(1).without_class());
    assert_eq!(method(&first.found), Err(UnnamedCause::ClassNotSeen));
    second.request(&JavaClass::new(0x8000, "B", &["b"]).request(2));
    second.ask(&[Pointer(0x4000)], &[Vector(vec![WRITER.class_tuple(&new(), true)])]);
    assert_eq!(first.finish().unwrap(), "a/New.first()V");

    let stranger = CompilationRequest { client: 78, ..new().request(1).without_class() };
    assert_eq!(compile(&server, &stranger), Err(UnnamedCause::ClassNotSeen));
}

#[test]
fn a_reused_address_never_keeps_its_old_name() {
    let with_old_class = || {
        let server = inspected();
        compile(&server, &old().request(1)).unwrap();
        server
    };
    let server = with_old_class();
    compile(&server, &replacing(2)).unwrap();
    assert_eq!(compile(&server, &after(2, new().request(3))).unwrap(), "a/New.first()V");

    // The request that listed the old class and enclosed the new one is lost.
    let unnamed = Err(UnnamedCause::MayBeUnloaded);
    assert_eq!(compile(&with_old_class(), &after(2, new().request(3))), unnamed);
    // The answer that held the new class is lost.
    assert_eq!(compile(&with_old_class(), &replacing(2).without_class()), unnamed);
    // A request is held up, and arrives after its class has been replaced.
    let server = with_old_class();
    compile(&server, &replacing(3)).unwrap();
    assert_eq!(compile(&server, &old().request(2).without_class()), unnamed);
    // The class is replaced while its method is being compiled.
    let server = with_old_class();
    let mut slow = connect(&server);
    slow.request(&old().request(2).without_class());
    compile(&server, &replacing(3)).unwrap();
    assert_eq!(slow.finish().unwrap(), "a/Old.first()V");
}

#[test]
fn a_lost_or_cut_request_without_news_costs_no_other_name() {
    let server = inspected();
    compile(&server, &old().request(1)).unwrap();
    let (request, mut cut) = (WRITER.request(&old().request(3)), connect(&server));
    cut.decoder.bytes(
        Sender::Client,
        &request[..128],
        request.len() as u64 - 128,
        None,
        &mut cut.found,
    );
    assert_eq!(cut.finish(), Err(UnnamedCause::NotCaptured));
    assert_eq!(compile(&server, &old().request(4).without_class()).unwrap(), "a/Old.first()V");
}

#[test]
fn an_unknown_protocol_is_named_only_where_the_stated_index_agrees() {
    let changes: [fn(&mut Vec<BodyItem>); 5] = [
        |items| items[19] = Uint32(0),
        |items| items.insert(15, Bool(true)),
        |items| items.insert(9, Uint32(1)),
        |items| items.truncate(19),
        // As if a method took 64 bytes.
        |items| items[3] = Pointer(old().method_address(2)),
    ];
    for minor in [140, 0] {
        let request = CompilationRequest { minor, index: 1, ..old().request(1) };
        assert_eq!(compile(&inspected(), &request).unwrap(), "a/Old.second()V");
        for change in changes {
            let mut items = WRITER.request_items(&request);
            change(&mut items);
            let frame = stating(minor, WRITER.frame(REQUEST_ID, &items));
            let name = connect(&inspected()).bytes(Sender::Client, &frame).finish();
            assert_eq!(name, Err(UnnamedCause::UnknownLayout));
        }
    }
}

#[test]
fn every_protocol_from_0_32_on_has_names_and_digests() {
    for minor in [59, 90, 105, 0, 400] {
        let mut connection = connect(&inspected());
        connection.request(&CompilationRequest { minor, ..old().request(1) });
        connection.ask(&[Pointer(1)], &[Bool(true)]);
        assert_eq!(connection.finish().unwrap(), "a/Old.first()V");
        assert!(connection.found.messages[1].0.digest.is_some());
    }
    // 0.31 and 0.32, whose requests have another id and 24 items.
    for (minor, expected) in [(35, None), (37, Some("a/Old.second()V"))] {
        let request = CompilationRequest { minor, index: 1, ..old().request(1) };
        let mut items = WRITER.request_items(&request);
        items.splice(18.., [1, 9, 9, 9, 9, 9].map(Uint32));
        let frame = stating(minor, WRITER.frame(6, &items));
        let found = connect(&inspected()).bytes(Sender::Client, &frame).end();
        assert_eq!(method(&found).ok().as_deref(), expected);
    }
}

#[test]
fn a_malformed_request_costs_its_name_and_nothing_else() {
    let with = |index: usize, item: BodyItem| {
        let mut items = WRITER.request_items(&old().request(1));
        items[index] = item;
        stating(89, WRITER.frame(REQUEST_ID, &items))
    };
    let with_class = |change: fn(&mut Vec<u8>)| {
        let Tuple(mut elements) = WRITER.class_tuple(&old(), true) else { panic!() };
        let Text(rom_class) = &mut elements[0] else { panic!() };
        change(rom_class);
        with(10, Tuple(elements))
    };
    let requests = [
        with(3, Pointer(old().method_address(0) + 8)),
        with(3, Pointer(old().method_address(1))),
        with(10, Tuple(Vec::new())),
        with(25, (0..40).fold(Bool(true), |inner, _| Tuple(vec![inner]))),
        with_class(|class| class.truncate(class.len() - 1)),
        with_class(|class| class[8..12].copy_from_slice(&(-8_i32).to_le_bytes())),
        with_class(|class| class[32..36].fill(0xff)),
    ];
    for (case, request) in requests.iter().enumerate() {
        let mut connection = connect(&inspected());
        connection.bytes(Sender::Client, request).ask(&[Pointer(1)], &[Bool(true)]);
        assert_eq!(connection.finish(), Err(UnnamedCause::Malformed), "case {case}");
        let found = connection.end();
        assert_eq!((found.messages.len(), found.missed.len()), (4, 0));
        assert!(found.messages[1].0.digest.is_some());
    }
}

#[test]
fn arguments_are_text_or_hexadecimal_in_either_byte_order_and_any_pieces() {
    let nested = Vector(vec![Tuple(vec![Text(b"[".into()), Bool(true)]), Tuple(Vec::new())]);
    let cases = [
        (vec![Text("a/Größe".into()), Pointer(0x7f00_12ab), Uint32(9)], "a/Größe, 0x7f0012ab, 0x9"),
        (
            vec![Text(vec![1, 0, 255]), Text(Vec::new()), Text(b"\x1b[m".into())],
            "0100ff, \"\", 1b5b6d",
        ),
        (
            vec![Pointers(vec![1, 0x200]), Pointers(Vec::new()), nested],
            "[0x1, 0x200], [], [[[, 0x1], []]",
        ),
        (vec![Object((1..=10).collect())], "0102030405060708090a"),
        (vec![Object(vec![0xcc])], "(none)"),
        (vec![Text("€".repeat(5000).into()), Bool(true)], &format!("{}…", "€".repeat(170))),
    ];
    for (items, expected) in cases {
        for (big_endian, piece) in [(false, 3), (true, 1000)] {
            let (writer, mut connection) =
                (BodyWriter { big_endian, ..WRITER }, connect(&inspected()));
            connection.bytes(Sender::Client, &writer.request(&old().request(1)));
            for piece in writer.frame(QUERY_ID, &items).chunks(piece) {
                connection.bytes(Sender::Server, piece);
            }
            assert_eq!(connection.found.messages[1].0.arguments.as_ref().unwrap().text, expected);
        }
    }
}

#[test]
fn digests_follow_types_and_values_but_not_padding() {
    let digest = |writer: BodyWriter, items: &[BodyItem]| -> NonZeroU64 {
        let mut connection = connect(&inspected());
        connection.request(&old().request(1)).bytes(Sender::Server, &writer.frame(QUERY_ID, items));
        connection.found.messages[1].0.digest.unwrap()
    };
    let text = |text: &str| Text(text.into());
    let distinct = [
        vec![],
        vec![Pointer(1)],
        vec![Uint64(1)],
        vec![Pointer(1), Pointer(2)],
        vec![Pointer(2), Pointer(1)],
        vec![text("ab"), text("c")],
        vec![text("a"), text("bc")],
        vec![Bool(true), Tuple(vec![Pointer(1), text(&"x".repeat(999))])],
        vec![Bool(true), Tuple(vec![Pointer(1), text(&("x".repeat(998) + "y"))])],
        vec![Object(vec![1]), Object(vec![1])],
        vec![Object(vec![1]), Object(vec![2])],
    ];
    let digests = distinct.each_ref().map(|items| digest(WRITER, items));
    assert_eq!(std::collections::BTreeSet::from(digests).len(), distinct.len());
    assert_eq!(distinct.map(|items| digest(BodyWriter::default(), &items)), digests);
    assert_eq!(digest(WRITER, &[Object(vec![0xcc])]), digests[0]);
}

#[test]
fn the_idlest_client_is_forgotten_past_the_limit() {
    let server = inspected();
    compile(&server, &old().request(1)).unwrap();
    let large = JavaClass::new(64, "x".repeat(60_000), &["m"]);
    for client in 100..300 {
        compile(&server, &CompilationRequest { client, ..large.request(1) }).unwrap();
    }
    assert_eq!(compile(&server, &old().request(2).without_class()), Err(UnnamedCause::Limit));
    let recent = CompilationRequest { client: 299, ..large.request(2).without_class() };
    assert!(compile(&server, &recent).is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..ProptestConfig::default() })]

    #[test]
    fn neither_splitting_nor_damage_makes_inspection_change_a_count(
        big_endian: bool,
        damage in vec((0..5usize, any::<usize>(), any::<u8>()), 0..3),
        sizes in vec(1..70usize, 1..6),
    ) {
        let writer = BodyWriter { big_endian, junk: 3 };
        let answer = [Bool(true), Vector(vec![writer.class_tuple(&old(), true)])];
        let mut frames = [
            (Sender::Client, writer.request(&replacing(1))),
            (Sender::Server, writer.frame(QUERY_ID, &[Uint32(1), Text(vec![1; 300])])),
            (Sender::Client, writer.frame(QUERY_ID, &answer)),
            (Sender::Server, writer.frame(CODE_ID, &[Text(vec![2; 99])])),
            (Sender::Client, writer.request(&old().request(2).without_class())),
        ];
        for &(frame, at, byte) in &damage {
            let body = &mut frames[frame].1[HEADER_BYTES..];
            body[at % body.len()] = byte;
        }
        let read = |server: Arc<Server>, sizes: &[usize]| {
            let (mut connection, mut sizes) = (connect(&server), sizes.iter().cycle());
            for (sender, frame) in &frames {
                let mut rest = &frame[..];
                while let Some(&size) = sizes.next().filter(|_| !rest.is_empty()) {
                    connection.bytes(*sender, rest.split_off(..size.min(rest.len())).unwrap());
                }
            }
            connection.end()
        };
        let whole = read(inspected(), &[usize::MAX]);
        prop_assert_eq!(read(inspected(), &sizes).observations(), whole.observations());
        let bare = |it| Observation { method: None, digest: None, arguments: None, is_null: false, unloads: false, ..it };
        let counted = Vec::from_iter(whole.observations().into_iter().map(bare));
        prop_assert_eq!(counted, read(server(), &sizes).observations());
        prop_assert!(!damage.is_empty() || method(&whole).unwrap() == "a/Old.first()V");
    }
}
