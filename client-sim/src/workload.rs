//! The messages to send, whichever protocol carries them: a trace, or compilations that are drawn
//! from a profile.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use fastrand::Rng;
use jitstat_core::catalog::{
    self, Edition, MAX_TYPE_ID, Name, Naming, Numbering, Protocol, Release, Role,
};
use jitstat_core::formats::trace::TraceReader;
use jitstat_core::observation::{Level, Observation, Sender};
use jitstat_core::time::{Micros, Timestamp};
use jitstatd::unpack;

use crate::SimulatorOptions;

/// For a trace that does not give one.
pub const USUAL_JAVA: u16 = 17;
const DEFAULT_COMPILATIONS: u64 = 1000;
/// A trace is read whole before anything is sent. This holds a `--record` file of 1 GiB.
const MAX_TRACE_MESSAGES: usize = 24_000_000;
const MAX_EXTRA_NAMES: usize = 1 << 17;
/// Ids from here on index [`Workload::extra_names`].
const EXTRA: u32 = MAX_TYPE_ID + 1;

pub struct Workload {
    pub numbering: Arc<Numbering>,
    /// Those that the trace declares.
    pub roles: Vec<(Name, Role)>,
    /// The names that have no certain id in the numbering.
    extra_names: Vec<Name>,
    source: MessageSource,
    seed: u64,
    duration: Option<Duration>,
}

enum MessageSource {
    Trace { messages: Vec<Observation>, repeat: u64 },
    Generated { profile: Profile, compilations: Option<u64> },
}

impl Workload {
    pub fn load(options: &SimulatorOptions) -> anyhow::Result<Self> {
        let Some(path) = &options.replay else {
            let numbering = Naming::default().declared(&EDITION);
            let compilations =
                options.count.or(options.duration.is_none().then_some(DEFAULT_COMPILATIONS));
            let source =
                MessageSource::Generated { profile: Profile::load(&numbering)?, compilations };
            return Ok(Self::new(numbering, source, options));
        };
        Self::read(path, &options.names.naming()?, options)
            .with_context(|| format!("cannot replay {}", path.display()))
    }

    fn new(numbering: Arc<Numbering>, source: MessageSource, options: &SimulatorOptions) -> Self {
        let (seed, duration) = (options.seed, options.duration);
        Self { numbering, roles: Vec::new(), extra_names: Vec::new(), source, seed, duration }
    }

    fn read(path: &Path, naming: &Naming, options: &SimulatorOptions) -> anyhow::Result<Self> {
        let mut trace = TraceReader::new(unpack::open(path)?)?;
        // The numbering may be stated late, so names are given ids only at the end.
        let mut messages = Vec::new();
        let mut names = Vec::new();
        let mut indexes = HashMap::<Name, u32>::new();
        while let Some(row) = trace.next_row()? {
            ensure!(
                messages.len() < MAX_TRACE_MESSAGES,
                "it has more than {MAX_TRACE_MESSAGES} rows; split it"
            );
            ensure!(
                names.len() <= MAX_EXTRA_NAMES,
                "it has more than {MAX_EXTRA_NAMES} types; is it a trace?"
            );
            let type_id = indexes.get(row.type_name).copied().unwrap_or_else(|| {
                names.push(Name::from(row.type_name));
                *indexes.entry(row.type_name.into()).or_insert(names.len() as u32 - 1)
            });
            messages.push(Observation { type_id, ..row.observation });
        }
        let header = trace.header();
        let mut numbering = naming.declared(&header.edition);
        // Frames carry ids. Where the trace has only names, any release that has them will do.
        if let Some(newest) = Release::all().last()
            && options.wire.wire
            && numbering.is_assumed()
            && names.iter().all(|name| catalog::unnamed_id(name).is_none())
        {
            numbering = naming.declared(&Edition::of(newest, naming.java.or(Some(USUAL_JAVA))));
        }
        let id = |(name, index): (&Name, u32)| {
            numbering
                .certain_id(name)
                .or_else(|| catalog::unnamed_id(name))
                .unwrap_or(EXTRA + index)
        };
        let ids: Vec<u32> = names.iter().zip(0..).map(id).collect();
        let first_us =
            messages.iter().find_map(|message| message.time.map(|time| time.0)).unwrap_or(0);
        for message in &mut messages {
            message.type_id = ids[message.type_id as usize];
            message.time = message.time.map(|time| Timestamp(time.0.saturating_sub(first_us)));
        }
        let source = MessageSource::Trace { messages, repeat: options.repeat };
        let roles = header.roles.clone();
        Ok(Self { roles, extra_names: names, ..Self::new(numbering, source, options) })
    }

    /// The name of a `type_id` that is not an id of the numbering.
    pub fn extra_name(&self, type_id: u32) -> Option<&Name> {
        self.extra_names.get(type_id.checked_sub(EXTRA)? as usize)
    }

    pub fn name(&self, type_id: u32) -> Name {
        let name = self.numbering.name(type_id).or_else(|| self.extra_name(type_id));
        name.cloned().unwrap_or_else(|| catalog::unnamed(type_id))
    }

    /// The messages in each copy, where that is known beforehand.
    pub fn len(&self) -> Option<u64> {
        match &self.source {
            MessageSource::Trace { messages, repeat } if self.duration.is_none() => {
                repeat.checked_mul(messages.len() as u64)
            }
            _ => None,
        }
    }

    /// One copy of the load, with UIDs of its own and times from 0. `--duration` counts from now.
    pub fn copy(&self, copy: u32) -> impl Iterator<Item = Observation> + Send {
        let seed = mixed(self.seed, copy.into());
        let messages: Box<dyn Iterator<Item = Observation> + Send> = match &self.source {
            MessageSource::Trace { messages, .. } if messages.is_empty() => {
                Box::new(std::iter::empty())
            }
            MessageSource::Trace { messages, repeat } => {
                let span_us = messages
                    .iter()
                    .filter_map(|message| message.time.map(|time| time.0))
                    .max()
                    .unwrap_or(0);
                Box::new((0..*repeat).flat_map(move |round| {
                    let later = move |time: Timestamp| time + Micros(round.saturating_mul(span_us));
                    messages.iter().map(move |message| Observation {
                        time: message.time.map(later),
                        ..message.clone()
                    })
                }))
            }
            MessageSource::Generated { profile, compilations } => {
                let compilations =
                    compilations.map_or(usize::MAX, |count| count.try_into().unwrap_or(usize::MAX));
                Box::new(profile.compilations(Rng::with_seed(seed)).take(compilations).flatten())
            }
        };
        let deadline = self.duration.map(|duration| Instant::now() + duration);
        let may_stop_anywhere = deadline.is_some() && self.has_no_requests();
        let is_late = move |message: &Observation| {
            let starts =
                || may_stop_anywhere || self.numbering.role(message.type_id) == Role::Request;
            deadline.is_some_and(|deadline| starts() && Instant::now() >= deadline)
        };
        let uid = move |client: NonZeroU64| NonZeroU64::MIN | mixed(seed, client.get());
        messages
            .take_while(move |message| !is_late(message))
            .map(move |m| Observation { client: m.client.map(uid), ..m })
    }

    fn has_no_requests(&self) -> bool {
        let is_request =
            |message: &Observation| self.numbering.role(message.type_id) == Role::Request;
        matches!(&self.source, MessageSource::Trace { messages, .. } if !messages.iter().any(is_request))
    }
}

/// When to send a message, from the start of the run.
pub fn due(message: &Observation, paced: bool) -> Duration {
    match message.time {
        Some(time) if paced => Duration::from_micros(time.0),
        _ => Duration::ZERO,
    }
}

fn mixed(seed: u64, value: u64) -> u64 {
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ value).u64(..)
}

/// That of the profile's recording.
const EDITION: Edition =
    Edition { protocol: Some(Protocol { major: 1, minor: 89 }), release: None, java: Some(8) };

/// `profile.txt`, a digest of real traffic.
#[derive(Default)]
struct Profile {
    round_trips: Vec<u32>,
    request: Shape,
    code: Shape,
    queries: Vec<RoundTrip>,
}

struct RoundTrip {
    query: Shape,
    answer: Shape,
    /// The count of this kind and of all before it.
    running_total: u32,
}

#[derive(Default)]
struct Shape {
    type_id: u32,
    sizes: Vec<u32>,
    gap_us: u64,
}

impl Profile {
    fn load(numbering: &Numbering) -> anyhow::Result<Self> {
        let list = |text: &str| text.split(',').map(str::parse).collect::<Result<Vec<u32>, _>>();
        let shape = |name: &str, sizes: &str, gap: &str| {
            let type_id = numbering
                .id(name)
                .with_context(|| format!("the built-in load needs the type {name}"))?;
            anyhow::Ok(Shape { type_id, sizes: list(sizes)?, gap_us: gap.parse()? })
        };
        let (mut profile, mut total) = (Self::default(), 0);
        for line in include_str!("profile.txt").lines().filter(|line| !line.starts_with('#')) {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["trips", counts] => profile.round_trips = list(counts)?,
                ["request", name, sizes, gap] => profile.request = shape(name, sizes, gap)?,
                ["final", name, sizes, gap] => profile.code = shape(name, sizes, gap)?,
                ["query", name, count, sizes, gap, answer_sizes, answer_gap] => {
                    total += count.parse::<u32>()?;
                    profile.queries.push(RoundTrip {
                        query: shape(name, sizes, gap)?,
                        answer: shape(name, answer_sizes, answer_gap)?,
                        running_total: total,
                    });
                }
                _ => bail!("the built-in profile has a bad line: {line}"),
            }
        }
        Ok(profile)
    }

    /// Endless compilations of one client on one connection.
    fn compilations(&self, mut rng: Rng) -> impl Iterator<Item = Vec<Observation>> + Send {
        let mut time_us = 0;
        std::iter::repeat_with(move || {
            let mut shapes = vec![(Sender::Client, &self.request)];
            for _ in 0..draw(&self.round_trips, &mut rng) {
                let ticket = rng.u32(..self.queries.last().map_or(1, |it| it.running_total));
                if let Some(trip) = self.queries.iter().find(|it| ticket < it.running_total) {
                    shapes.extend([(Sender::Server, &trip.query), (Sender::Client, &trip.answer)]);
                }
            }
            shapes.push((Sender::Server, &self.code));
            let message = |(index, (sender, shape)): (usize, (Sender, &Shape))| {
                time_us += rng.u64(shape.gap_us / 2..=shape.gap_us * 3 / 2);
                Observation {
                    client: Some(NonZeroU64::MIN),
                    connection: Some(NonZeroU64::MIN),
                    time: Some(Timestamp(time_us)),
                    level: (index == 0).then_some(Level::Warm),
                    ..Observation::new(sender, shape.type_id, draw(&shape.sizes, &mut rng))
                }
            };
            shapes.into_iter().enumerate().map(message).collect()
        })
    }
}

fn draw(values: &[u32], rng: &mut Rng) -> u32 {
    rng.choice(values).copied().unwrap_or(0)
}
