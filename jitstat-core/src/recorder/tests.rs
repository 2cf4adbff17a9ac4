//! The recorder against a slow, obvious model, and its rules one by one.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::{Arc, mpsc};
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::catalog::{Edition, FailureReason, Naming, Numbering, Outcome, Protocol, Role};
use crate::observation::Sender::{Client, Server};
use crate::observation::{Observation, Sender, Source};
use crate::snapshot::{Compilations, Loss, Measure, Snapshot, Tally};
use crate::snapshot::{SIZES_MEASURED, Scope};
use crate::time::{Micros, Span, Timestamp};

const REQUEST: &str = "compilationRequest";
const CODE: &str = "compilationCode";
const FAILURE: &str = "compilationFailure";
const INTERRUPTED: &str = "compilationInterrupted";
const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

#[derive(Clone, Copy, Debug)]
struct Sent {
    connection: u64,
    time: u64,
    sender: Sender,
    name: &'static str,
    bytes: u32,
}

fn sent(time: u64, sender: Sender, name: &'static str) -> Sent {
    Sent { connection: 1, time, sender, name, bytes: 32 }
}

fn openj9() -> Arc<Numbering> {
    Naming::default().stated(Protocol { major: 1, minor: 89 }, Some(8), None)
}

fn unstated() -> Arc<Numbering> {
    Naming::default().declared(&Edition::default())
}

fn feed(recorder: &Arc<Recorder>, numbering: Arc<Numbering>) -> Feed {
    recorder.feed(Origin { source: Source::Grpc, numbering, address: None })
}

/// Each pair of connections belongs to one client.
fn observations(feed: &mut Feed, messages: &[Sent]) -> Vec<Observation> {
    let observe = |message: &Sent| Observation {
        client: NonZeroU64::new(message.connection.div_ceil(2)),
        connection: NonZeroU64::new(message.connection),
        time: Some(Timestamp(message.time)),
        ..Observation::new(message.sender, feed.type_named(message.name), message.bytes)
    };
    messages.iter().map(observe).collect()
}

fn play(feed: &mut Feed, messages: &[Sent]) {
    let batch = observations(feed, messages);
    feed.record(&batch);
}

/// With every connection closed.
fn recorded(numbering: Arc<Numbering>, messages: &[Sent]) -> Snapshot {
    let recorder = Recorder::new(Limits::default());
    play(&mut feed(&recorder, numbering), messages);
    recorder.snapshot()
}

fn compilations(snapshot: &Snapshot) -> &Compilations {
    snapshot.total.compilations.as_ref().unwrap()
}

fn outcomes(snapshot: &Snapshot) -> Vec<(Outcome, u64)> {
    compilations(snapshot).groups().map(|(outcome, _, ended)| (outcome, ended.count)).collect()
}

fn waits(snapshot: &Snapshot) -> Vec<(&str, u64)> {
    let queries = snapshot.total.timing.iter().flat_map(|timing| &timing.queries);
    queries.map(|(name, query)| (&**name, query.wait_us.sum)).collect()
}

/// Every value of every measure, by a description of the measure.
type Values = BTreeMap<String, Vec<u64>>;

/// Looks at each message beside its neighbours on the connection, and keeps no state.
fn model(messages: &[Sent]) -> Values {
    let mut values = Values::new();
    let mut add = |key: String, value: u64| values.entry(key).or_default().push(value);
    for connection in 1..=6 {
        let all: Vec<_> = messages.iter().filter(|it| it.connection == connection).collect();
        let is_answer = |at: usize| {
            let (query, answer) = (all[at - 1], all[at]);
            let is_query = query.sender == Server && ![CODE, FAILURE].contains(&query.name);
            is_query && answer.sender == Client && [query.name, INTERRUPTED].contains(&answer.name)
        };
        for (at, message) in all.iter().enumerate() {
            add(format!("size {} {}", message.sender, message.name), message.bytes.into());
            if at > 0 && is_answer(at) {
                add(format!("wait {}", all[at - 1].name), message.time - all[at - 1].time);
            }
            if message.name != REQUEST {
                continue;
            }
            let next = (at + 1..all.len())
                .find(|&next| [REQUEST, CODE, FAILURE, INTERRUPTED].contains(&all[next].name));
            let (outcome, last) = match next.map(|next| (all[next].name, next)) {
                Some((CODE, next)) => (Outcome::Code, next),
                Some((FAILURE, next)) => (Outcome::Failure, next),
                Some((INTERRUPTED, next)) => (Outcome::Interruption, next),
                _ => (Outcome::ConnectionLost, next.unwrap_or(all.len()) - 1),
            };
            add(format!("duration {outcome:?}"), all[last].time - message.time);
            add(
                format!("round trips {outcome:?}"),
                (at + 1..=last).filter(|&it| is_answer(it)).count() as u64,
            );
            if let Some(reply) = (at + 1..=last).find(|&it| all[it].sender == Server) {
                add("first reply".to_owned(), all[reply].time - all[reply - 1].time);
            }
        }
    }
    values
}

fn measures(tally: &Tally) -> BTreeMap<String, Measure> {
    let mut measures = BTreeMap::new();
    for (sender, table) in tally.tables() {
        let sizes = table.types.iter().filter_map(|(name, row)| Some((name, row.sizes.clone()?)));
        measures
            .extend(sizes.map(|(name, sizes)| (format!("size {} {name}", sender.unwrap()), sizes)));
    }
    for (outcome, _, ended) in tally.compilations.iter().flat_map(Compilations::groups) {
        measures.insert(format!("duration {outcome:?}"), ended.duration_us.clone());
        measures.insert(format!("round trips {outcome:?}"), ended.round_trips.clone());
    }
    if let Some(timing) = &tally.timing {
        measures.extend(
            timing.queries.iter().map(|(name, it)| (format!("wait {name}"), it.wait_us.clone())),
        );
        measures.insert("first reply".to_owned(), timing.first_reply_us.clone());
    }
    measures.retain(|_, measure| !measure.is_empty());
    measures
}

fn check(tally: &Tally, messages: &[Sent], has_histograms: bool) {
    let (mut expected, measures) = (model(messages), measures(tally));
    expected.retain(|key, _| SIZES_MEASURED || !key.starts_with("size"));
    assert_eq!(Vec::from_iter(measures.keys()), Vec::from_iter(expected.keys()));
    for ((key, mut values), measure) in expected.into_iter().zip(measures.values()) {
        values.sort_unstable();
        let squares = values.iter().map(|&value| u128::from(value).pow(2)).sum();
        let exact = (
            values.len() as u64,
            values.iter().sum(),
            Some(squares),
            values.first(),
            values.last(),
        );
        assert_eq!(
            (
                measure.count,
                measure.sum,
                measure.squares,
                measure.min.as_ref(),
                measure.max.as_ref()
            ),
            exact,
            "{key}"
        );
        let median = values[values.len().div_ceil(2) - 1];
        let is_close = measure.percentile(50).map(|ours| ours.abs_diff(median) * 100 <= median);
        assert_eq!(is_close, has_histograms.then_some(true), "{key}");
    }
    assert_eq!(tally.messages(), messages.len() as u64);
    let bytes: u64 = tally.tables().filter_map(|(_, table)| table.bytes).sum();
    assert_eq!(bytes, messages.iter().map(|it| u64::from(it.bytes)).sum::<u64>());
}

fn traffic() -> impl Strategy<Value = Vec<Sent>> {
    let queries = ["VM_getVMInfo", "ClassEnv_iTableNext", "VM_isStable"];
    let mut kinds =
        vec![(Client, REQUEST), (Server, CODE), (Server, FAILURE), (Client, INTERRUPTED)];
    kinds.extend(queries.into_iter().flat_map(|name| [(Server, name), (Client, name)]));
    let message = (1..=6_u64, 0..100_000_u64, prop::sample::select(kinds), any::<u32>(), 0..32_u32);
    prop::collection::vec(message, 0..300).prop_map(|drawn| {
        let mut time = 0;
        let dated = |(connection, gap, (sender, name), bytes, shift): (_, u64, _, u32, u32)| {
            time += gap;
            Sent { connection, time, sender, name, bytes: bytes >> shift }
        };
        drawn.into_iter().map(dated).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_traffic_in_any_batches_gives_the_figures_of_the_model(messages in traffic(), batch in 1..50_usize, clients in 1..4_usize) {
        let recorder = Recorder::new(Limits { clients, ..Limits::default() });
        let mut feed = feed(&recorder, openj9());
        messages.chunks(batch).for_each(|batch| play(&mut feed, batch));
        drop(feed);

        let snapshot = recorder.snapshot();
        check(&snapshot.total, &messages, SIZES_MEASURED);
        for client in snapshot.clients.iter().filter(|_| snapshot.folded.is_none()) {
            let own = messages.iter().filter(|it| Some(it.connection.div_ceil(2)) == client.uid);
            check(&client.tally, &own.copied().collect::<Vec<_>>(), false);
        }
        let parts = snapshot.clients.iter().map(|it| &it.tally).chain(snapshot.folded.iter().map(|it| &it.tally));
        prop_assert_eq!(parts.map(Tally::messages).sum::<u64>(), messages.len() as u64);
        prop_assert!(snapshot.clients.len() <= clients);

        let span = |connection| {
            let mut times = messages.iter().filter(|it| it.connection == connection).map(|it| it.time);
            times.next().zip(times.next_back()).map_or(0, |(first, last)| last - first)
        };
        let phases = snapshot.total.timing.and_then(|timing| timing.phases.span_us);
        prop_assert_eq!(phases.map_or(0, |spread| spread.sum), (1..=6).map(span).sum::<u64>());
    }
}

/// Holds the recorder's lock from the first message until it is told to go on.
struct Blocker(parking_lot::Mutex<Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>>);

impl Observer for Blocker {
    fn message(&self, _: &RecordedMessage<'_>) {
        if let Some((entered, release)) = self.0.lock().take() {
            entered.send(()).unwrap();
            release.recv_timeout(std::time::Duration::from_secs(60)).expect("the relay waited");
        }
    }
}

#[test]
fn a_source_that_hands_over_does_not_wait_for_another_and_is_counted_in_order() {
    let recorder = Recorder::new(Limits::default());
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    recorder.attach(Arc::new(Blocker(Some((entered, released)).into())));
    thread::scope(|scope| {
        scope.spawn(|| play(&mut feed(&recorder, openj9()), &[sent(0, Client, "VM_isStable")]));
        has_entered.recv().unwrap();
        let mut relay = feed(&recorder, openj9());
        let exchange = [sent(0, Client, REQUEST), sent(7, Server, CODE), sent(9, Client, REQUEST)];
        observations(&mut relay, &exchange)
            .into_iter()
            .for_each(|message| relay.hand_over(&message));
        drop(relay);
        release.send(()).unwrap();
    });
    let snapshot = recorder.snapshot();
    assert_eq!(snapshot.total.messages(), 4);
    assert_eq!(outcomes(&snapshot), [(Outcome::Code, 1), (Outcome::ConnectionLost, 1)]);
}

#[test]
fn a_gap_over_which_the_clock_stepped_back_is_left_out() {
    let query = "VM_isStable";
    let messages = [
        sent(500, Client, REQUEST),
        sent(510, Server, query),
        sent(100, Client, query),
        sent(130, Server, query),
        sent(170, Client, query),
        sent(900, Server, CODE),
    ];
    let snapshot = recorded(openj9(), &messages);
    assert_eq!((waits(&snapshot), snapshot.lost(Loss::ClockSteps)), (vec![(query, 40)], 1));
    let ended = compilations(&snapshot).ended_where(|_, _| true);
    assert_eq!((ended.round_trips.sum, ended.duration_us.count), (2, 0));
}

#[test]
fn the_idlest_connection_is_forgotten_and_its_compilation_has_one_outcome() {
    let recorder = Recorder::new(Limits { connections: 2, ..Limits::default() });
    let [mut idle, mut busy] = [(); 2].map(|()| feed(&recorder, openj9()));
    play(&mut idle, &[sent(0, Client, REQUEST)]);
    for connection in [1, 2] {
        play(&mut busy, &[Sent { connection, ..sent(1, Client, REQUEST) }]);
    }
    for connection in [1, 2] {
        play(&mut busy, &[Sent { connection, ..sent(5, Server, CODE) }]);
    }
    play(&mut idle, &[sent(9, Server, CODE)]);
    drop((idle, busy));
    let snapshot = recorder.snapshot();
    assert_eq!(outcomes(&snapshot), [(Outcome::Code, 3)]);
    assert_eq!(compilations(&snapshot).ended_where(|_, _| true).duration_us.count, 2);
}

#[test]
fn the_reply_with_the_aot_cache_map_is_no_query() {
    let messages = [
        sent(0, Client, "AOTCacheMap_request"),
        sent(5, Server, "AOTCacheMap_reply"),
        sent(9, Client, INTERRUPTED),
    ];
    assert_eq!(waits(&recorded(openj9(), &messages)), []);
}

#[test]
fn only_another_compiler_may_answer_with_another_type() {
    let messages = [sent(0, Server, "FetchSource"), sent(30, Client, "SourceBlob")];
    assert_eq!(waits(&recorded(unstated(), &messages)), [("FetchSource", 30)]);
    assert_eq!(waits(&recorded(openj9(), &messages)), []);
}

#[test]
fn overlapping_compilations_keep_their_outcomes_and_a_note_names_the_fix() {
    let roles = [("Compile".into(), Role::Request), ("Done".into(), Role::Final(Outcome::Code))];
    let messages = [[sent(0, Client, "Compile"); 4], [sent(9, Server, "Done"); 4]].concat();
    let snapshot = recorded(Arc::new(unstated().with_roles(roles)), &messages);
    assert_eq!(
        (compilations(&snapshot).requests(), outcomes(&snapshot)),
        (4, vec![(Outcome::Code, 4)])
    );
    assert!(snapshot.notes.iter().any(|note| note.contains("a connection of its own")));
}

#[test]
fn a_status_has_openj9s_meaning_only_where_a_version_was_stated() {
    let failed = |numbering| {
        let recorder = Recorder::new(Limits::default());
        let mut feed = feed(&recorder, numbering);
        let mut batch =
            observations(&mut feed, &[sent(0, Client, REQUEST), sent(1, Server, FAILURE)]);
        batch[1].status = Some(52);
        feed.record(&batch);
        let snapshot = recorder.snapshot();
        (
            Vec::from_iter(compilations(&snapshot).failures.keys().copied()),
            snapshot.clients[0].edition.java,
        )
    };
    assert_eq!(failed(openj9()), (vec![FailureReason::VersionMismatch], Some(8)));
    assert_eq!(failed(unstated()), (vec![FailureReason::OtherStatus], None));
}

#[test]
fn an_hour_that_is_reported_at_once_is_the_hour_that_has_just_ended() {
    const HOUR: u64 = 3_600_000_000;
    let recorder = Recorder::new(Limits::default());
    let mut feed = feed(&recorder, unstated());
    let batch = observations(&mut feed, &[sent(0, Client, REQUEST), sent(HOUR, Server, CODE)]);
    feed.record_received(&batch, NOW);
    let snapshot = recorder.read(Some(Span::at(NOW)));
    let hour = Span { start: Timestamp(NOW.0 - HOUR), end: NOW };
    assert_eq!((snapshot.span, snapshot.clients[0].seen), (Some(hour), Some(hour)));
    assert_eq!(hour.duration(), Micros(snapshot.total.timing.unwrap().slowest[0].duration_us));
}

#[test]
fn a_name_that_is_learnt_late_is_used_everywhere() {
    let (recorder, pending) =
        (Recorder::new(Limits::default()), Naming::default().unstated(Some(8)).pending());
    let id = openj9().id("VM_isStable").unwrap();
    let mut feed = feed(&recorder, pending.clone());
    let mut batch = observations(
        &mut feed,
        &[
            sent(0, Client, REQUEST),
            sent(1, Server, CODE),
            sent(4, Client, CODE),
            sent(5, Server, CODE),
        ],
    );
    (batch[1].type_id, batch[2].type_id) = (id, id);
    feed.record(&batch);
    assert_eq!(waits(&recorder.snapshot()), [(&*format!("#{id:04}"), 3)]);

    pending.settle(&openj9());
    let snapshot = recorder.snapshot();
    assert_eq!(waits(&snapshot), [("VM_isStable", 3)]);
    assert_eq!(
        snapshot.total.timing.unwrap().slowest[0].dominant_query,
        Some(("VM_isStable".into(), 3))
    );
}

#[test]
fn every_scope_has_the_same_totals() {
    let recorder = Recorder::new(Limits::default());
    let messages = [
        sent(0, Client, REQUEST),
        sent(1, Client, "VM_isStable"),
        Sent { connection: 3, ..sent(2, Client, REQUEST) },
    ];
    play(&mut feed(&recorder, openj9()), &messages);
    let rows = |scope| {
        let snapshot = recorder.snapshot().within(scope);
        assert_eq!(snapshot.total, recorder.snapshot().total);
        let tables = snapshot.clients.iter().filter_map(|client| client.tally.from_client.as_ref());
        tables
            .flat_map(|table| &table.types)
            .map(|(name, row)| format!("{name} {}", row.count))
            .collect::<Vec<_>>()
    };
    assert_eq!(rows(Scope::Totals), [""; 0]);
    assert_eq!(rows(Scope::ClientTotals), ["(all) 2", "(all) 1"]);
    assert_eq!(rows(Scope::Client(2)), ["(all) 2", "compilationRequest 1"]);
}
