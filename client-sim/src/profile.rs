//! Draws whole compilations from `profile.txt`, a digest of real traffic.

use std::num::NonZeroU64;

use anyhow::{Context, bail};
use fastrand::Rng;
use jitstat_core::catalog::{Edition, Numbering, Protocol};
use jitstat_core::observation::{Level, Observation, Sender};
use jitstat_core::time::Timestamp;

/// That of the recording.
pub const EDITION: Edition =
    Edition { protocol: Some(Protocol { major: 1, minor: 89 }), release: None, java: Some(8) };

#[derive(Default)]
pub struct Profile {
    round_trips: Vec<u32>,
    request: Shape,
    code: Shape,
    /// A query, its answer, and the count of it and all before it.
    queries: Vec<(Shape, Shape, u32)>,
}

#[derive(Default)]
struct Shape {
    type_id: u32,
    sizes: Vec<u32>,
    gap_us: u64,
}

impl Profile {
    pub fn load(numbering: &Numbering) -> anyhow::Result<Self> {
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
                    profile.queries.push((
                        shape(name, sizes, gap)?,
                        shape(name, answer_sizes, answer_gap)?,
                        total,
                    ));
                }
                _ => bail!("the built-in profile has a bad line: {line}"),
            }
        }
        Ok(profile)
    }

    /// Endless compilations of one client on one connection.
    pub fn compilations(&self, mut rng: Rng) -> impl Iterator<Item = Vec<Observation>> + Send {
        let mut time_us = 0;
        std::iter::repeat_with(move || {
            let mut shapes = vec![(Sender::Client, &self.request)];
            for _ in 0..draw(&self.round_trips, &mut rng) {
                let ticket = rng.u32(..self.queries.last().map_or(1, |(.., total)| *total));
                if let Some((query, answer, _)) =
                    self.queries.iter().find(|(.., total)| ticket < *total)
                {
                    shapes.extend([(Sender::Server, query), (Sender::Client, answer)]);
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
