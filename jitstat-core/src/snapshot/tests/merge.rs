use super::{messages, numbering, of_run, open_feed, recorded};
use crate::observation::{Observation, Sender, Source};
use crate::recorder::{Limits, Recorder};
use crate::snapshot::{Loss, OVERFLOW_TYPE, Row, Snapshot, Table};
use crate::time::{Span, Timestamp};

fn merge<const N: usize>(inputs: [&Snapshot; N]) -> Snapshot {
    Snapshot::merge(inputs.map(Snapshot::clone)).unwrap()
}

fn log(sender: Option<Sender>, rows: &[(&str, u64)]) -> Snapshot {
    let rows = rows.iter().map(|&(name, count)| (name.into(), Row { count, ..Row::default() }));
    let mut snapshot = Snapshot { observed_by: [Source::Log].into(), ..Snapshot::default() };
    *snapshot.total.table_mut(sender) = Some(Table { types: rows.collect(), ..Table::default() });
    snapshot
}

fn without_uids(mut snapshot: Snapshot) -> Snapshot {
    snapshot.clients.iter_mut().for_each(|client| (client.uid, client.address) = (None, None));
    snapshot
}

fn by_connection(all: &[Observation], part: u64) -> Snapshot {
    let is_in_part = |message: &&Observation| message.connection.unwrap().get() % 3 == part;
    recorded(&all.iter().filter(is_in_part).cloned().collect::<Vec<_>>())
}

#[test]
fn the_parts_of_a_run_add_up_to_the_whole() {
    for seed in 0..20 {
        let all = messages(seed);
        let parts = [2, 0, 1].map(|part| by_connection(&all, part));
        // Health compares a server's connections with each other, which no part can.
        let figures = |snapshot| Snapshot { health: None, ..snapshot };
        assert_eq!(figures(merge(parts.each_ref())), figures(recorded(&all)), "seed {seed}");
    }
}

#[test]
fn neither_order_nor_grouping_matters() {
    let all = messages(1);
    let inputs = [
        by_connection(&all, 0),
        of_run("a", by_connection(&all, 1)),
        without_uids(recorded(&messages(2))),
        Snapshot {
            span: Some(Span { start: Timestamp(0), end: Timestamp(9) }),
            ..without_uids(recorded(&all))
        },
        recorded(&[]),
        log(Some(Sender::Client), &[("compilationRequest", 7), ("VM_isStable", 70)]),
        log(Some(Sender::Server), &[("compilationCode", 3), ("VM_isStable", 30)]),
        log(None, &[]),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..200 {
        let mut pile: Vec<_> = inputs.iter().filter(|_| random.u8(..4) > 0).cloned().collect();
        let at_once = Snapshot::merge(pile.clone()).unwrap();
        while pile.len() > 1 {
            random.shuffle(&mut pile);
            let group = pile.split_off(random.usize(..pile.len() - 1));
            pile.push(Snapshot::merge(group).unwrap());
        }
        assert_eq!(pile.pop().unwrap_or_default(), at_once);
    }
}

#[test]
fn clients_without_a_uid_stay_distinct_and_keep_their_slow_compilations() {
    let sum = merge([1, 2].map(|seed| without_uids(recorded(&messages(seed)))).each_ref());
    assert!(sum.clients.iter().map(|client| client.number).eq(1..=10));
    for slow in &sum.total.timing.as_ref().unwrap().slowest {
        let client = &sum.clients[slow.client.unwrap() as usize - 1];
        assert!(client.tally.timing.as_ref().unwrap().slowest.contains(slow));
    }
}

#[test]
fn a_run_is_refused_twice_even_inside_a_sum() {
    let [a, b] = ["a", "b"].map(|run| of_run(run, recorded(&messages(1))));
    let refusal = Snapshot::merge([log(None, &[]), merge([&a, &b]), b]).unwrap_err();
    assert_eq!(refusal.inputs, [1, 2]);
    assert!(refusal.to_string().contains("the daemon run \"b\""), "{refusal}");
}

#[test]
fn only_the_last_interval_of_a_run_tells_what_is_in_flight() {
    let recorder = Recorder::new(Limits::default());
    let (mut feed, all) = (open_feed(&recorder, numbering()), messages(1));
    let requests: Vec<_> = (0..all.len()).filter(|&index| all[index].level.is_some()).collect();
    let mut recorded = 0;
    let [a, b, c] = [10, 20, 30].map(|request| {
        feed.record(&all[recorded..=requests[request]]);
        recorded = requests[request] + 1;
        of_run("run", recorder.snapshot())
    });
    let sum = merge([&c.since(&b).unwrap(), &a, &b.since(&a).unwrap()]);
    let gauges = |it: &Snapshot| {
        let in_flight =
            |tally: &crate::snapshot::Tally| tally.compilations.as_ref().unwrap().in_flight;
        let of_clients: u64 = it.clients.iter().map(|client| in_flight(&client.tally)).sum();
        (it.open_connections, in_flight(&it.total), of_clients)
    };
    assert_eq!(gauges(&sum), (c.open_connections, 1, 1));
    assert_eq!((sum.total.messages(), sum.span), (c.total.messages(), c.span));
}

#[test]
fn only_a_restart_that_may_have_missed_messages_makes_a_part() {
    let read_at = |source, run, start, end| {
        let mut snapshot = Snapshot { observed_by: [source].into(), ..recorded(&messages(end)) };
        snapshot.set_run(run, Span { start: Timestamp(start), end: Timestamp(end) });
        snapshot
    };
    for (source, ended_cleanly, is_part) in
        [(Source::Relay, true, false), (Source::Relay, false, true), (Source::Capture, true, true)]
    {
        let earlier = read_at(source, "first", 0, 2_000_000);
        let kept =
            earlier.clone().resumable(Limits::default(), ended_cleanly, Timestamp(5_000_000));
        let resumed =
            kept.followed_by(read_at(source, "second", 5_000_000, 6_000_000), Limits::default());
        let causes = ["no daemon was watching from +2.000 s to +5.000 s (3.00 s)"];
        assert_eq!(resumed.why_partial(), causes[..usize::from(is_part)]);
        assert_eq!(resumed.since(&earlier).unwrap().why_partial(), resumed.why_partial());
        assert!(resumed.since(&resumed).unwrap().why_partial().is_empty());
    }
}

#[test]
fn a_merge_s_memory_follows_its_result() {
    let input = recorded(&messages(1));
    let peak = |inputs| {
        let merge = || drop(Snapshot::merge(std::iter::repeat_n(&input, inputs).cloned()));
        allocation_counter::measure(merge).bytes_max
    };
    assert!(peak(100) < 2 * peak(10));
}

#[test]
fn each_direction_is_divided_by_the_compilations_that_it_covers() {
    let both = recorded(&messages(1));
    let server_log = log(Some(Sender::Client), &[("compilationRequest", 7)]);
    let client_log =
        log(Some(Sender::Server), &[("compilationCode", 2), ("compilationFailure", 1)]);
    let divisors = |sum: &Snapshot| Sender::BOTH.map(|s| sum.total.compilation_count(Some(s)));

    let sum = merge([&both, &server_log]);
    assert_eq!(divisors(&sum), [Some(67), Some(60)]);
    assert!(sum.notes.contains("only some of the merged inputs tell what servers sent"));
    assert_eq!(divisors(&merge([&sum, &client_log])), [Some(67), Some(63)]);

    let later = merge([&sum, &both, &client_log]);
    assert_eq!(divisors(&later.since(&sum).unwrap()), [Some(60), Some(63)]);

    let mut fragment = server_log;
    fragment.total.from_client.as_mut().unwrap().partial = true;
    assert_eq!(divisors(&merge([&both, &fragment])), [None, Some(60)]);
}

#[test]
fn a_resumed_run_keeps_its_id_and_numbers_but_not_its_gauges() {
    let recorder = Recorder::new(Limits::default());
    let (mut feed, all) = (open_feed(&recorder, numbering()), messages(1));
    feed.record(&all[..all.len() - 1]);
    let earlier = of_run("first", recorder.snapshot());
    assert_eq!(earlier.total.compilations.as_ref().unwrap().in_flight, 1);

    let live = [&messages(2)[..1], &all[all.len() - 1..], &messages(3)[..1]].concat();
    let resumed = earlier
        .clone()
        .resumable(Limits::default(), true, Timestamp(0))
        .followed_by(of_run("second", recorded(&live)), Limits::default());
    assert_eq!(resumed.runs, earlier.runs);
    assert_eq!(resumed.total.messages(), all.len() as u64 + 2);
    assert_eq!((resumed.open_connections, resumed.connected_clients), (0, 0));
    assert_eq!(resumed.total.compilations.unwrap().in_flight, 0);
    let newcomers = [&live[0], &live[2]].map(|message| message.client.map(u64::from));
    let uids = earlier.clients.iter().map(|client| client.uid).chain(newcomers);
    assert!(resumed.clients.iter().map(|client| (client.number, client.uid)).eq((1..).zip(uids)));
}

#[test]
fn many_restarts_stay_within_the_limits_and_lose_no_message() {
    let (mut state, mut sent) = (Snapshot::default(), 0);
    for restart in 0..12 {
        let mut live = recorded(&messages(restart));
        let new_types = (0..500)
            .map(|n| (format!("t{restart}_{n}").into(), Row { count: 1, ..Row::default() }));
        live.total.from_client.as_mut().unwrap().types.extend(new_types);
        sent += live.total.messages();
        state = state
            .resumable(Limits::default(), true, Timestamp(0))
            .followed_by(live, Limits { clients: 8, ..Limits::default() });
    }
    assert_eq!(state.total.messages(), sent);
    let table = state.total.from_client.as_ref().unwrap();
    assert!(table.types.len() <= 4097);
    assert_eq!(table.count_of(OVERFLOW_TYPE), state.lost(Loss::OverflowMessages));

    let folded = state.folded.as_ref().unwrap();
    assert_eq!((state.clients.len(), folded.clients, state.lost(Loss::FoldedClients)), (8, 52, 52));
    let kept: u64 = state.clients.iter().map(|client| client.tally.messages()).sum();
    assert_eq!(kept + folded.tally.messages(), sent - 12 * 500);
}
