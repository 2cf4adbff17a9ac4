//! The recorder alone: with clients, connections and times, as sources have them, and without.

use hdrhistogram::Histogram;
use jitstat_core::observation::{Observation, Sender, Source};
use jitstat_core::recorder::{Limits, Origin, Recorder};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{self, exponential_buckets};

use crate::ratios::{Target, interleave, ratio, seconds};
use crate::traffic::Traffic;

const ROUNDS: usize = 21;
const PASSES: usize = 4;
const BATCH: usize = 256;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let messages = &traffic.messages;
    let per_message = |work: &mut dyn FnMut()| {
        Ok(seconds(|| (0..PASSES).for_each(|_| work())) * 1e9 / (PASSES * messages.len()) as f64)
    };
    let recorder = Recorder::new(Limits::default());
    let feed = || {
        recorder.feed(Origin {
            source: Source::Grpc,
            numbering: traffic.numbering.clone(),
            address: None,
        })
    };

    let family = || {
        Family::<[(&str, &str); 2], histogram::Histogram>::new_with_constructor(|| {
            histogram::Histogram::new(exponential_buckets(16.0, 2.0, 16))
        })
    };
    let (sizes, waits) = (family(), family());
    let labels: Vec<_> =
        messages.iter().map(|m| [("sender", m.sender.name()), ("type", traffic.name(m))]).collect();
    // The peer is spared following connections: the gap before each message is worked out here.
    let gap = |pair: &[Observation]| {
        pair[1].time.zip(pair[0].time).map_or(0, |(a, b)| a.since(b).0) as f64
    };
    let gaps: Vec<_> = [0.0].into_iter().chain(messages.windows(2).map(gap)).collect();
    let prometheus = |with_waits: bool| {
        for ((message, labels), &gap) in messages.iter().zip(&labels).zip(&gaps) {
            sizes.get_or_create(labels).observe(message.bytes.into());
            if with_waits && message.sender == Sender::Client {
                waits.get_or_create(labels).observe(gap);
            }
        }
    };
    let mut histograms = vec![Histogram::<u64>::new_with_max(u32::MAX.into(), 2)?; 512];

    let plain = messages.iter().map(|it| Observation::new(it.sender, it.type_id, it.bytes));
    let plain = Vec::from_iter(plain);

    let [batched, sizes_alone, single, with_waits, sizes_only, bare] = interleave(
        ROUNDS,
        [
            &mut || {
                per_message(&mut || {
                    let mut feed = feed();
                    messages.chunks(BATCH).for_each(|batch| feed.record(batch));
                })
            },
            &mut || {
                per_message(&mut || {
                    let mut feed = feed();
                    plain.chunks(BATCH).for_each(|batch| feed.record(batch));
                })
            },
            &mut || {
                per_message(&mut || {
                    let mut feed = feed();
                    messages.iter().for_each(|message| feed.hand_over(message));
                })
            },
            &mut || per_message(&mut || prometheus(true)),
            &mut || per_message(&mut || prometheus(false)),
            &mut || {
                per_message(&mut || {
                    for message in messages {
                        histograms[message.type_id as usize * 2 + message.sender as usize]
                            .saturating_record(message.bytes.into());
                    }
                    std::hint::black_box(&histograms);
                })
            },
        ],
    )?;
    ratio(
        "prometheus-client, sizes and waits by label / ours",
        &with_waits,
        &batched,
        "ns",
        Target::AtLeast(4.0),
    );
    ratio("  sizes alone, in both", &sizes_only, &sizes_alone, "ns", Target::AtLeast(4.0));
    ratio("ours / a bare hdrhistogram of sizes", &batched, &bare, "ns", Target::None);
    ratio(
        "ours one at a time, as from the wire / in batches",
        &single,
        &batched,
        "ns",
        Target::None,
    );
    Ok(())
}
