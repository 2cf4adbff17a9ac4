//! Seeded traffic for the tests of merging and subtracting.

mod merge;
mod subtract;

use std::num::NonZeroU64;
use std::sync::Arc;

use strum::VariantArray;

use crate::catalog::{Naming, Numbering, Protocol};
use crate::observation::{Level, Observation, Sender, Source};
use crate::recorder::{Feed, Limits, Origin, Recorder};
use crate::snapshot::Snapshot;
use crate::time::Timestamp;

const START_US: u64 = 1_800_000_000_000_000;
/// Of protocol 1.89.
const REQUEST: u32 = 8;

/// In order of time, with no two at the same time.
fn messages(seed: u64) -> Vec<Observation> {
    let mut random = fastrand::Rng::with_seed(seed);
    let uids: Vec<u64> = (0..5).map(|_| random.u64(1..)).collect();
    let (mut messages, mut time_us) = (Vec::new(), START_US + random.u64(..1_000_000));
    for _ in 0..60 {
        let connection = random.usize(..12);
        let mut exchange = vec![(Sender::Client, REQUEST)];
        for query in (0..random.usize(..6)).map(|_| random.u32(20..30) * 5) {
            exchange.extend([(Sender::Server, query), (Sender::Client, query)]);
        }
        exchange.push((Sender::Server, random.u32(0..2)));
        for (sender, type_id) in exchange {
            time_us += random.u64(1..5000);
            messages.push(Observation {
                client: NonZeroU64::new(uids[connection % uids.len()]),
                connection: NonZeroU64::new(connection as u64 + 1),
                time: Some(Timestamp(time_us)),
                level: (type_id == REQUEST).then(|| Level::VARIANTS[random.usize(..4)]),
                ..Observation::new(sender, type_id, random.u32(4..9000) * 4)
            });
        }
    }
    messages
}

fn numbering() -> Arc<Numbering> {
    Naming::default().stated(Protocol { major: 1, minor: 89 }, Some(8), Some(REQUEST))
}

fn open_feed(recorder: &Arc<Recorder>, numbering: Arc<Numbering>) -> Feed {
    recorder.feed(Origin { source: Source::Grpc, numbering, address: Some("10.0.0.7".to_owned()) })
}

/// With every connection closed.
fn recorded(messages: &[Observation]) -> Snapshot {
    let recorder = Recorder::new(Limits::default());
    open_feed(&recorder, numbering()).record(messages);
    recorder.snapshot()
}

fn of_run(run: &str, snapshot: Snapshot) -> Snapshot {
    Snapshot { runs: [run.to_owned()].into(), ..snapshot }
}
