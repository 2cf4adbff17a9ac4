//! What a cache would save, beside a slow and obvious simulation of one on the packets themselves.

use std::collections::{BTreeMap, HashMap};

use jitstat_core::catalog::{Edition, Naming, Role};
use jitstat_core::observation::Sender;
use jitstatd::grpc::proto::{self, Message};

use super::recording::{KnownRecording, report, report_csv, words};
use crate::caller::{batch, message, record};
use crate::support::{Daemon, data, shared};

/// The data type, depth and value of every item of a frame.
type Items = Vec<(u8, usize, Vec<u8>)>;

struct Frame {
    connection: u16,
    sender: Sender,
    name: String,
    bytes: u64,
    items: Items,
}

fn read_items(mut rest: &[u8], depth: usize, items: &mut Items) {
    while let Some(&[data_type, trailing, leading, _, a, b, c, d]) = rest.first_chunk() {
        let item = &rest[8..][..u32::from_le_bytes([a, b, c, d]) as usize];
        let value = &item[leading.into()..item.len() - usize::from(trailing)];
        let is_list = matches!(data_type, 8 | 11);
        items.push((data_type, depth, if is_list { Vec::new() } else { value.to_vec() }));
        if is_list {
            read_items(value, depth + 1, items);
        }
        rest = &rest[8 + item.len()..];
    }
}

fn frames(recording: &KnownRecording, edition: &str) -> Vec<Frame> {
    let numbering = Naming::default().declared(&Edition::try_from(edition.to_owned()).unwrap());
    let (mut streams, mut frames) = (HashMap::<_, Vec<u8>>::new(), Vec::new());
    for payload in recording.payloads() {
        let stream = streams.entry((payload.client_port, payload.sender)).or_default();
        stream.extend(payload.bytes);
        while let Some(length) = stream.first_chunk().map(|&it| u32::from_le_bytes(it) as usize)
            && length <= stream.len()
        {
            let (bytes, mut items) = (Vec::from_iter(stream.drain(..length)), Vec::new());
            read_items(&bytes[16..], 0, &mut items);
            // "No data" is one byte that nothing initialises.
            if matches!(&items[..], [(6, _, value)] if value.len() == 1) {
                items.clear();
            }
            let name = numbering.name(u16::from_le_bytes([bytes[12], bytes[13]]).into()).unwrap();
            let (connection, sender) = (payload.client_port, payload.sender);
            frames.push(Frame {
                connection,
                sender,
                name: name.to_string(),
                bytes: length as u64,
                items,
            });
        }
    }
    frames
}

type Cache<'a> = HashMap<(&'a str, &'a Items), &'a Items>;

/// What a server has on one connection.
#[derive(Default)]
struct Compilation<'a> {
    client: Vec<u8>,
    cache: Cache<'a>,
    /// With the answers that the client's cache and this one would have given.
    query: Option<(&'a Frame, [Option<&'a Items>; 2])>,
}

/// By type, for a cache of each client and one of each compilation: the round trips and bytes of the
/// hits that gave the right answer. Nothing is known about types but the three exceptions here.
fn simulate(frames: &[Frame]) -> BTreeMap<&str, [[u64; 2]; 2]> {
    let mut saved = BTreeMap::<_, [[u64; 2]; 2]>::new();
    let mut clients = HashMap::<Vec<u8>, Cache>::new();
    let mut compilations = HashMap::<u16, Compilation>::new();
    for frame in frames {
        let compilation = compilations.entry(frame.connection).or_default();
        let name = frame.name.as_str();
        if Role::of(name) == Role::Request {
            let mut items = frame.items.iter().filter(|item| item.1 == 0).map(|item| &item.2);
            *compilation =
                Compilation { client: items.next().unwrap().clone(), ..Default::default() };
            let unloaded = items.nth(7).unwrap();
            if !unloaded.is_empty() {
                clients.remove(&compilation.client);
            }
        }
        if Role::of(name) != Role::Query {
            continue;
        }
        let of_client = clients.entry(compilation.client.clone()).or_default();
        if frame.sender == Sender::Server {
            let hits =
                [&*of_client, &compilation.cache].map(|it| it.get(&(name, &frame.items)).copied());
            compilation.query = Some((frame, hits));
        } else if let Some((query, hits)) = compilation.query.take() {
            let is_profile = name.starts_with("IProfiler_");
            let any_answer_will_do = is_profile || name.ends_with("Attributes");
            for (hit, [round_trips, bytes]) in hits.into_iter().zip(saved.entry(name).or_default())
            {
                if hit.is_some_and(|kept| any_answer_will_do || *kept == frame.items) {
                    *round_trips += 1;
                    *bytes += query.bytes + frame.bytes;
                }
            }
            compilation.cache.insert((name, &query.items), &frame.items);
            let first = frame.items.first().map_or(&[][..], |item| &item.2);
            let is_null = first.len() <= 8 && first.iter().all(|&byte| byte == 0);
            if !is_null || is_profile || name == "ClassEnv_iTableNext" {
                of_client.insert((name, &query.items), &frame.items);
            } else {
                of_client.remove(&(name, &query.items));
            }
        }
    }
    saved
}

/// Each piece of advice: the type, whether it is for each client or compilation, and the round trips.
fn advice(input: &str) -> Vec<(String, String, u64)> {
    let summary = words(&report(&["--repeats", input]));
    let pieces = Vec::from_iter(summary.split(", cached for each "));
    let piece = |[before, after]: &[&str; 2]| {
        let after = Vec::from_iter(after.split(' '));
        let name = before.rsplit(' ').next().unwrap();
        (name.into(), after[0].replace(',', ""), after[5].replace(',', "").parse().unwrap())
    };
    pieces.array_windows().map(piece).collect()
}

fn assert_agrees(recording: &KnownRecording, edition: &str) {
    let (capture, frames) = (recording.file("capture.pcap.gz"), frames(recording, edition));
    let simulated = simulate(&frames);
    for (name, scope, round_trips) in advice(&capture) {
        let [expected, _] = simulated[&*name][usize::from(scope == "compilation")];
        assert_eq!(round_trips, expected, "{capture}: {name} for each {scope}");
    }
    let table = report_csv(&["--repeats", &capture]);
    let column = |heading: &str| table[0].iter().position(|it| it == heading).unwrap();
    let scopes = [
        ("saved_for_client", &["all", "profile"][..]),
        ("saved_for_compilation", &["all", "profile", "by name", "within", "junk"]),
    ];
    for row in &table[1..] {
        for ((heading, trusted), saved) in
            scopes.iter().zip(simulated.get(&*row[0]).copied().unwrap_or_default())
        {
            let stated = [heading.to_string(), format!("{heading}_bytes")]
                .map(|it| row[column(&it)].parse::<u64>().unwrap());
            let is_trusted = trusted.contains(&&*row[column("trust")]);
            assert_eq!(
                stated,
                if is_trusted { saved } else { [0, 0] },
                "{capture}: {heading} of {}",
                row[0]
            );
        }
    }
}

const OF_0_56: &str = "release=0.56 java=8";

#[test]
fn savings_are_those_of_a_simulated_cache() {
    for name in ["methods", "unloading"] {
        assert_agrees(&KnownRecording::named(name), OF_0_56);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn savings_on_the_other_recordings_are_too() {
    KnownRecording::others().iter().for_each(|recording| assert_agrees(recording, OF_0_56));
    for name in ["lambdas", "unloading"] {
        let folder = shared(&format!("recordings-0.60/{name}"));
        assert_agrees(&KnownRecording::open(folder.into()), "release=0.60 java=21");
    }
    let advice = advice(&shared("recordings-0.60/lambdas/capture.pcap.gz"));
    assert!(advice.iter().all(|(name, ..)| name != "VM_getSystemClassFromClassName"), "{advice:?}");
}

#[test]
fn no_such_class_is_kept_for_one_compilation_and_nothing_past_an_unloading() {
    let on_methods = advice(&data("methods/capture.pcap.gz"));
    assert_eq!(on_methods[0], ("ClassEnv_iTableNext".into(), "client".into(), 440));
    assert_eq!(on_methods[1], ("VM_getClassFromSignature".into(), "compilation".into(), 316));
    let on_unloading = advice(&data("unloading/capture.pcap.gz"));
    assert!(on_unloading.iter().all(|(name, ..)| name != "VM_getClassFromCP"), "{on_unloading:?}");
}

#[test]
fn a_cache_for_each_client_is_advised_only_for_types_that_are_known_to_be_safe() {
    for (name, scope) in [
        ("VM_getResolvedVirtualMethod", Some("client")),
        ("VM_isClassInitialized", Some("compilation")),
        ("VM_ofTheNextRelease", Some("compilation")),
        ("VM_getInt32FieldAt", None),
        ("CompInfo_isCompiled", None),
        ("SharedCache_rememberClass", None),
    ] {
        let sent = |sender: proto::Sender, name, key: Option<&str>| Message {
            sender: sender.into(),
            client: 1,
            connection: 1,
            key: key.map(|key| key.as_bytes().to_vec().into()),
            ..message(name, 64)
        };
        let (client, server) = (proto::Sender::Client, proto::Sender::Server);
        let asked = vec![[sent(server, name, Some("same")), sent(client, name, Some("same"))]; 2];
        let request = vec![sent(client, "compilationRequest", None)];
        let compilation = [request, asked.concat(), vec![sent(server, "compilationCode", None)]];
        let daemon = Daemon::start(&[]);
        record(&daemon, batch(vec![compilation.concat(); 20].concat())).unwrap();
        let advice = advice(&format!("grpc://{}", daemon.grpc()));
        assert_eq!(advice.first().map(|(_, scope, _)| scope.as_str()), scope, "{name}");
    }
}

#[test]
fn an_earlier_releases_snapshot_keeps_its_repeats_and_gets_no_advice() {
    let snapshot = data("releases/baeddb6/inspected.json.gz");
    assert_eq!(advice(&snapshot), []);
    let table = report_csv(&["--repeats", &snapshot]);
    assert!(table[1..].iter().any(|row| row[2] != "0"));
    assert!(table[1..].iter().all(|row| row.len() == 17 && row[11..].concat().is_empty()));
}
