//! The rule that tells a change from noise.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::report::view::Sample;

/// A single type is noisier than a total, so it may move this many times as far.
const TYPE_FACTOR: f64 = 3.0;
/// A type that moves its total by less than this share does not matter.
const MIN_SHARE_OF_TOTAL: f64 = 0.01;
/// Rates are quotients, so one that lies exactly on a limit may be computed a little past it.
const ROUNDING: f64 = 1e-13;

/// P: by how many percent a total may move and still count as unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Tolerance(f64);

/// One figure on both sides. A side is `None` unless each of its runs has the figure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Compared {
    pub before: Option<Sample>,
    pub after: Option<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Grown,
    Shrunk,
    Unchanged,
    Unknown,
}

impl Tolerance {
    pub const DEFAULT: Self = Self(25.0);

    pub fn of_types(self) -> Self {
        Self(self.0 * TYPE_FACTOR)
    }

    pub fn judge_total(self, total: Compared) -> Verdict {
        judge(total, total, |from, to, _| self.is_passed(from.max, to.min))
    }

    pub fn judge_type(self, figure: Compared, total: Compared) -> Verdict {
        judge(figure, total, |from, to, total| {
            self.of_types().is_passed(from.max, to.min)
                && !exceeds(from.max + MIN_SHARE_OF_TOTAL * total.median, to.min)
        })
    }

    fn is_passed(self, from: f64, to: f64) -> bool {
        exceeds(to, from + from * self.0 / 100.0)
    }
}

/// `has_grown` gets the two sides and the total of the first. Shrinking is growing backwards.
fn judge(
    figure: Compared,
    total: Compared,
    has_grown: impl Fn(Sample, Sample, Sample) -> bool,
) -> Verdict {
    match (figure.both(), total.both()) {
        (Some((before, after)), Some((total, _))) if has_grown(before, after, total) => {
            Verdict::Grown
        }
        (Some((before, after)), Some((_, total))) if has_grown(after, before, total) => {
            Verdict::Shrunk
        }
        (Some(_), Some(_)) => Verdict::Unchanged,
        _ => Verdict::Unknown,
    }
}

fn exceeds(value: f64, limit: f64) -> bool {
    value > limit * (1.0 + ROUNDING)
}

impl FromStr for Tolerance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
        let percent = percent.filter(|percent| (0.0..=1e6).contains(percent));
        // `abs` is for "-0".
        percent
            .map(|percent| Self(percent.abs()))
            .ok_or("expected a percentage from 0 to 1000000, like 25")
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e6).round() / 1e6)
    }
}

impl Sample {
    /// `None` if any run's value is unknown: that one could be the lowest or the highest.
    pub fn of(values: impl IntoIterator<Item = Option<f64>>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect::<Option<_>>()?;
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { median, min, max })
    }
}

impl Compared {
    pub fn of<R>(before: &[R], after: &[R], value: impl Fn(&R) -> Option<f64>) -> Self {
        let sample = |runs: &[R]| Sample::of(runs.iter().map(&value));
        Self { before: sample(before), after: sample(after) }
    }

    pub fn both(self) -> Option<(Sample, Sample)> {
        self.before.zip(self.after)
    }

    /// How far the median moved.
    pub fn difference(self) -> Option<f64> {
        self.both().map(|(before, after)| after.median - before.median)
    }

    /// How far the median moved, in percent of that of `base` before. `None` where that is 0.
    pub fn percent_of(self, base: Self) -> Option<f64> {
        let base = base.before?.median;
        self.difference().filter(|_| base > 0.0).map(|difference| 100.0 * difference / base)
    }

    pub fn percent(self) -> Option<f64> {
        self.percent_of(self)
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Grown => "grown",
            Self::Shrunk => "shrunk",
            Self::Unchanged => "unchanged",
            Self::Unknown => "unknown",
        }
    }
}
