use std::num::NonZeroU64;

use super::*;
use crate::catalog::Naming;
use crate::observation::Observation;
use crate::recorder::{Limits, Origin, Recorder};
use crate::snapshot::RECENT;

const SECOND: u64 = 1_000_000;

struct Watched {
    monitor: Monitor,
    server: Arc<ServerHealth>,
}

fn at(micros: u64) -> Timestamp {
    Timestamp(1_800_000_000 * SECOND + micros)
}

fn span(start: u64, end: u64) -> Span {
    Span { start: at(start), end: at(end) }
}

impl Watched {
    fn new() -> Self {
        let monitor = Monitor::default();
        Self { server: monitor.server(None, Source::Relay), monitor }
    }

    fn troubles(&self) -> Vec<Trouble> {
        self.monitor.read(None).incidents.iter().map(|incident| incident.trouble).collect()
    }

    /// A client that waits from `start`, and gives up at `end`.
    fn wait(&self, start: u64, end: u64) {
        let mut sensor = Sensor::new(self.server.clone());
        sensor.sent(Sender::Client, Some(at(start)));
        sensor.close(Some(at(end)));
    }

    /// Returns when they are over.
    fn round_trips(&self, client: u64, start: u64, waits: impl IntoIterator<Item = u64>) -> u64 {
        waits.into_iter().fold(start, |time, wait| {
            self.server.round_trip(client, &None, Micros(wait), at(time + wait));
            time + wait
        })
    }
}

#[test]
fn a_stall_shows_while_it_lasts_and_grows_with_each_reading() {
    let watched = Watched::new();
    let mut sensor = Sensor::new(watched.server.clone());
    sensor.sent(Sender::Client, Some(at(5 * SECOND)));
    let read = |now| watched.monitor.read(Some(at(now))).incidents;
    assert_eq!(read(15 * SECOND - 1), []);
    assert_eq!(read(15 * SECOND)[0].span, Some(span(5 * SECOND, 15 * SECOND)));
    sensor.sent(Sender::Server, Some(at(45 * SECOND)));
    assert_eq!(read(99 * SECOND)[0].span, Some(span(5 * SECOND, 45 * SECOND)));
    assert_eq!(watched.troubles(), [Trouble::Stalled { waited_us: 40 * SECOND }]);
}

#[test]
fn a_server_that_answers_others_is_not_stalled() {
    let watched = Watched::new();
    let [mut waiting, mut served] = [(); 2].map(|()| Sensor::new(watched.server.clone()));
    waiting.sent(Sender::Client, Some(at(0)));
    (1..9).for_each(|n| served.sent(Sender::Server, Some(at(9 * n * SECOND))));
    assert_eq!(watched.troubles(), []);
}

#[test]
fn clients_that_give_up_after_two_seconds_still_show_a_stall() {
    let watched = Watched::new();
    (0..5).for_each(|n| watched.wait(3 * n * SECOND, (3 * n + 2) * SECOND));
    assert_eq!(watched.troubles(), [Trouble::Stalled { waited_us: 10 * SECOND }]);
}

#[test]
fn goodbyes_long_ago_are_no_part_of_a_stall() {
    let watched = Watched::new();
    (0..100).for_each(|n| watched.wait(50 * n * SECOND, 50 * n * SECOND + SECOND / 2));
    assert_eq!(watched.troubles(), []);
    watched.wait(9000 * SECOND, 9030 * SECOND);
    let stall = &watched.monitor.read(None).incidents[0];
    assert_eq!(stall.span, Some(span(9000 * SECOND, 9030 * SECOND)));
}

#[test]
fn a_trace_shows_a_stall_only_to_a_client_that_is_answered() {
    let watched = Watched::new();
    watched.server.answered_in_trace(span(0, 1));
    watched.server.answered_in_trace(span(60 * SECOND, 61 * SECOND));
    assert_eq!(watched.troubles(), []);
    watched.server.answered_in_trace(span(31 * SECOND, 62 * SECOND));
    assert_eq!(watched.troubles(), [Trouble::Stalled { waited_us: 30 * SECOND }]);
}

#[test]
fn a_share_of_failures_is_trouble_and_a_few_are_not() {
    let run = |one_in: u64, outcome| {
        let watched = Watched::new();
        for n in 1..=1000 {
            let outcome = if n % one_in == 0 { outcome } else { Outcome::Code };
            watched.server.ended(outcome, Some(at(n * 1000)));
        }
        watched.troubles()
    };
    assert_eq!(run(4, Outcome::Failure), [Trouble::Failing { failed: 250, ended: 1000 }]);
    assert_eq!(run(2, Outcome::ConnectionLost), [Trouble::Failing { failed: 500, ended: 1000 }]);
    assert_eq!(run(10, Outcome::Failure), []);
    assert_eq!(run(2, Outcome::Interruption), []);
}

#[test]
fn connections_that_a_stall_loses_are_no_second_trouble() {
    let watched = Watched::new();
    watched.wait(0, 30 * SECOND);
    (0..50).for_each(|_| watched.server.ended(Outcome::ConnectionLost, Some(at(30 * SECOND))));
    assert_eq!(watched.troubles(), [Trouble::Stalled { waited_us: 30 * SECOND }]);
}

#[test]
fn a_slow_client_is_named_whichever_comes_first() {
    for order in [[(1, 40), (2, 2040)], [(2, 2040), (1, 40)]] {
        let watched = Watched::new();
        order
            .into_iter()
            .fold(0, |time, (client, wait)| watched.round_trips(client, time, [wait; 500]));
        assert_eq!(watched.troubles(), [Trouble::SlowClient { median_us: 2040, others_us: 40 }]);
        assert_eq!(watched.monitor.read(None).incidents[0].client, Some(2));
    }
}

#[test]
fn pauses_a_short_blip_and_a_network_that_is_slow_for_all_name_no_client() {
    let beside = |usual: u64, waits: Vec<u64>| {
        let watched = Watched::new();
        watched.round_trips(2, watched.round_trips(1, 0, [usual; 500]), waits);
        watched.troubles()
    };
    assert_eq!(beside(40, [40, 40, 40, 200_000].repeat(500)), []);
    assert_eq!(beside(40, [[2000; 100], [40; 100]].concat().repeat(20)), []);
    assert_eq!(beside(40, vec![400; 9000]), []);
    assert_eq!(beside(5000, vec![9000; 9000]), []);
}

#[test]
fn retransmissions_must_be_frequent_and_cost_time() {
    let run = |apart: u64, delay: u64, new_packets| {
        let watched = Watched::new();
        for start in (0..20).map(|n| n * apart) {
            let repeated =
                Retransmission { span: span(start, start + delay), packets: 1, new_packets };
            watched.server.recovered("192.0.2.1".into(), repeated);
        }
        watched.troubles()
    };
    let lossy = Trouble::Retransmitting { packets: 20, delay_us: 4 * SECOND };
    assert_eq!(run(SECOND, 200_000, 100), [lossy]);
    assert_eq!(run(SECOND, 2000, 100), []);
    assert_eq!(run(SECOND, 200_000, 20_000), []);
    assert_eq!(run(20 * SECOND, 200_000, 100), []);
}

#[test]
fn trouble_that_returns_much_later_is_another_incident_and_only_the_latest_are_kept() {
    let watched = Watched::new();
    for time in [0, RECENT.0, 2 * RECENT.0 + 1] {
        watched.server.refused_connection(at(time));
    }
    assert_eq!(watched.troubles(), [2, 1].map(|connections| Trouble::Refusing { connections }));
    (2..1000).for_each(|n| watched.server.refused_connection(at(2 * n * RECENT.0)));
    let Health { incidents, tcp, .. } = watched.monitor.read(None);
    assert_eq!((incidents.len(), tcp.refused_connections), (256, 1001));
    assert_eq!(incidents[255].span, Some(Span::at(at(1998 * RECENT.0))));
}

#[test]
fn a_reporter_shows_a_stall_unless_it_leaves_the_server_out_or_its_client_is_done() {
    let stalls = |messages: &[(Sender, &str)]| {
        let recorder = Recorder::new(Limits::default());
        let numbering = Naming::default().unstated(None);
        let mut feed = recorder.feed(Origin { source: Source::Grpc, numbering, address: None });
        for &(sender, name) in messages {
            let message = Observation::new(sender, feed.type_named(name), 64);
            feed.record_received(
                &[Observation { connection: NonZeroU64::new(1), ..message }],
                at(0),
            );
        }
        recorder.read(Some(span(0, 11 * SECOND))).health.unwrap().incidents.len()
    };
    let (request, code) =
        ((Sender::Client, "compilationRequest"), (Sender::Server, "compilationCode"));
    let (query, answer) = ((Sender::Server, "ask"), (Sender::Client, "ask"));
    assert_eq!([stalls(&[request, query, answer]), stalls(&[request, code, request])], [1, 1]);
    assert_eq!(
        [stalls(&[request, query]), stalls(&[request, code]), stalls(&[request, answer])],
        [0; 3]
    );
    assert_eq!(stalls(&[request, query, (Sender::Client, "compilationInterrupted")]), 0);
}
