//! The recorder alone.

use std::cell::RefCell;
use std::hint::black_box;
use std::num::NonZeroU64;
use std::thread;

use hdrhistogram::Histogram;
use jitstatd::internal::observation::{Observation, Source};
use jitstatd::internal::stats::{Feed, Limits, Origin, Recorder};
use jitstatd::internal::tracepoints::points;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{self, exponential_buckets};

use crate::ratios::{Target, interleave, ratio, seconds};
use crate::traffic::Traffic;

const ROUNDS: usize = 21;
const PASSES: usize = 8;
const BATCH: usize = 256;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let timed = &traffic.messages;
    let untimed = |client| -> Vec<_> {
        timed
            .iter()
            .map(|m| Observation { time_us: None, client: NonZeroU64::new(client), ..*m })
            .collect()
    };
    let (first, second) = (untimed(1), untimed(2));
    let per_message = |work: &mut dyn FnMut()| {
        Ok(seconds(|| (0..PASSES).for_each(|_| work())) * 1e9 / (PASSES * timed.len()) as f64)
    };
    let (recorder, timed_recorder) =
        (Recorder::new(Limits::default()), Recorder::new(Limits::default()));
    let origin =
        || Origin { source: Source::Grpc, numbering: traffic.numbering.clone(), address: None };
    let (mut feed, mut other_feed) = (recorder.feed(origin()), recorder.feed(origin()));
    let record = |feed: &mut Feed, messages: &[Observation]| {
        messages.chunks(BATCH).for_each(|b| feed.record(b))
    };

    let mut histograms = vec![Histogram::<u64>::new_with_max(u32::MAX.into(), 2)?; 512];
    let mut other_histograms = histograms.clone();
    let family = Family::<[(&str, &str); 2], _>::new_with_constructor(|| {
        histogram::Histogram::new(exponential_buckets(16.0, 2.0, 16))
    });
    let labels: Vec<_> =
        first.iter().map(|m| [("sender", m.sender.name()), ("type", traffic.name(m))]).collect();

    let [ours, with_times, bare, prometheus] = interleave(
        ROUNDS,
        [
            &mut || per_message(&mut || record(&mut feed, &first)),
            &mut || per_message(&mut || record(&mut timed_recorder.feed(origin()), timed)),
            &mut || per_message(&mut || record_bare(&mut histograms, &first)),
            &mut || {
                per_message(&mut || {
                    first.iter().zip(&labels).for_each(|(m, labels)| {
                        family.get_or_create(labels).observe(m.bytes.into())
                    });
                })
            },
        ],
    )?;
    ratio("time without times / bare hdrhistogram", &ours, &bare, "ns", Target::AtMost(1.5));
    ratio("time with times / bare hdrhistogram", &with_times, &bare, "ns", Target::None);
    ratio(
        "prometheus-client with a label lookup / ours",
        &prometheus,
        &ours,
        "ns",
        Target::AtLeast(4.0),
    );

    let [two, one] = scaling(timed.len(), &mut || record(&mut feed, &first), &mut || {
        record(&mut other_feed, &second)
    })?;
    ratio("throughput, 2 threads / 1 thread", &two, &one, "M/s", Target::AtLeast(1.7));
    let [two, one] =
        scaling(timed.len(), &mut || record_bare(&mut histograms, &first), &mut || {
            record_bare(&mut other_histograms, &second)
        })?;
    ratio(
        "  the same for bare hdrhistograms, which share nothing",
        &two,
        &one,
        "M/s",
        Target::None,
    );

    let visit = |message: &Observation| {
        black_box(message.bytes);
    };
    let traced = |message: &Observation| {
        if points::resized::POINT.is_enabled() {
            points::resized::emit(&"a buffer", &0, &message.bytes);
        }
        visit(message);
    };
    let [with, without] = interleave(
        ROUNDS,
        [&mut || per_message(&mut || first.iter().for_each(traced)), &mut || {
            per_message(&mut || first.iter().for_each(visit))
        }],
    )?;
    ratio(
        "time of a loop with a disabled tracepoint / without",
        &with,
        &without,
        "ns",
        Target::None,
    );
    Ok(())
}

fn record_bare(histograms: &mut [Histogram<u64>], messages: &[Observation]) {
    for message in messages {
        histograms[message.type_id as usize * 2 + message.sender as usize]
            .saturating_record(message.bytes.into());
    }
    black_box(histograms);
}

/// Millions of messages a second, with both passes at once and with the first alone.
fn scaling(
    messages: usize,
    first: &mut dyn FnMut(),
    second: &mut (dyn FnMut() + Send),
) -> anyhow::Result<[Vec<f64>; 2]> {
    /// Long enough for a new thread to reach a core of its own.
    const PASSES: usize = 64;
    let first = RefCell::new(first);
    let rate =
        |threads: usize, elapsed: f64| Ok((threads * PASSES * messages) as f64 / elapsed / 1e6);
    let alone = || (0..PASSES).for_each(|_| first.borrow_mut()());
    let mut together = || {
        thread::scope(|scope| {
            scope.spawn(|| (0..PASSES).for_each(|_| second()));
            alone();
        });
    };
    interleave(ROUNDS, [&mut || rate(2, seconds(&mut together)), &mut || rate(1, seconds(alone))])
}
