//! Distributions drawn on a logarithmic axis that the rows of a table share.

use crate::fmt::{count, share};
use crate::report::view::{Cell, Section, Unit};
use crate::snapshot::{Measure, total};

/// A plot's width and height in its own units, as in the templates.
const SIZE: f64 = 100.0;
const MIN_BINS: u32 = 8;
const CHART_PARTS: u32 = 4;
/// About a pixel, so that no bucket is lost to sight.
const THINNEST: f64 = 0.6;

/// One bin for each power of two.
#[derive(Clone, Copy)]
pub struct Axis {
    unit: Unit,
    first_power: u32,
    bins: u32,
}

pub struct Plot {
    /// SVG paths, each with its values in words.
    pub marks: Vec<(String, String)>,
    /// The whole in words.
    pub label: String,
}

/// A histogram in full.
pub struct Chart {
    /// As in a [`Plot`].
    pub marks: Vec<(String, String)>,
    pub labels: Vec<String>,
    pub tallest: String,
}

impl Chart {
    /// `None` unless the rows of `section` are buckets.
    pub fn of(section: &Section) -> Option<Self> {
        let buckets = section.grid.rows.iter().map(|row| match &row.cells[..] {
            [Cell::Count(from), Cell::Count(to), Cell::Count(amount), part, .., Cell::Bar(_)] => {
                Some((*from, *to, *amount, part))
            }
            _ => None,
        });
        let buckets = buckets.collect::<Option<Vec<_>>>()?;
        let unit = if section.id.starts_with("sizes") { Unit::Bytes } else { Unit::Micros };
        let axis = Axis::new(buckets.first()?.0, buckets.last()?.1, unit, 1, CHART_PARTS);
        let tallest = buckets.iter().map(|bucket| bucket.2).fold(1, u64::max);
        let bar = |(from, to, amount, part): (u64, u64, u64, &Cell)| {
            let (x, end) = (axis.x(from as f64), axis.x(to as f64 + 1.0));
            let width = (0.9 * (end - x)).max(THINNEST);
            let height = (SIZE * amount as f64 / tallest as f64).max(THINNEST);
            (
                format!("M{x:.2} {SIZE}v-{height:.1}h{width:.2}V{SIZE}z"),
                format!("{} to {}: {} ({})", count(from), count(to), count(amount), part.text()),
            )
        };
        let marks = buckets.into_iter().map(bar).collect();
        Some(Self { marks, labels: axis.labels(CHART_PARTS), tallest: count(tallest) })
    }
}

impl Axis {
    /// The axis that holds all distributions among `cells`. `None` if none can be drawn.
    pub fn holding<'a>(cells: impl Iterator<Item = &'a Cell>) -> Option<Self> {
        let extents = cells.filter_map(|cell| match cell {
            Cell::Distribution(measure, unit) => Some((extent(measure)?, *unit)),
            _ => None,
        });
        let ((min, max), unit) =
            extents.reduce(|(a, unit), (b, _)| ((a.0.min(b.0), a.1.max(b.1)), unit))?;
        Some(Self::new(min, max, unit, MIN_BINS, 2))
    }

    /// It can be cut into `parts` of whole bins.
    fn new(min: u64, max: u64, unit: Unit, min_bins: u32, parts: u32) -> Self {
        let (first_power, last_power) = (min.max(1).ilog2(), max.max(1).ilog2());
        let bins = (last_power.saturating_sub(first_power) + 1).max(min_bins);
        Self { unit, first_power, bins: bins.next_multiple_of(parts) }
    }

    /// The values from its start to its end, at the ends of equal parts.
    pub fn labels(&self, parts: u32) -> Vec<String> {
        (0..=parts).map(|part| self.edge(self.bins * part / parts)).collect()
    }

    /// A histogram, or where there is none a line from min to max with a mark at the mean.
    pub fn plot(&self, cell: &Cell) -> Option<Plot> {
        let Cell::Distribution(measure, _) = cell else { return None };
        let (min, max) = extent(measure)?;
        let (min, max) = (min as f64, max as f64);
        let label = format!("{} to {}", self.unit.show(min), self.unit.show(max));
        let marks = match measure.power_of_two_bins(self.first_power, self.bins as usize) {
            Some(counts) => self.histogram(&counts),
            None => {
                let mean = measure.mean()?;
                let value = format!("{label}, mean {}", self.unit.show(mean));
                let [min, mean, max] = [min, mean, max].map(|value| self.x(value));
                vec![(format!("M{min:.1} 54H{max:.1}v-8H{min:.1}zM{mean:.1} 80h1V20h-1z"), value)]
            }
        };
        Some(Plot { marks, label })
    }

    /// Heights are logarithmic too, so that a tail of ten differs from one of a hundred.
    fn histogram(&self, counts: &[u64]) -> Vec<(String, String)> {
        let tallest = counts.iter().copied().fold(1, u64::max) as f64;
        let (all, pitch) = (total(counts.iter().copied()), SIZE / f64::from(self.bins));
        let bar = |(bin, &amount): (u32, &u64)| {
            let height = SIZE * (amount as f64).ln_1p() / tallest.ln_1p();
            let (x, width) = (f64::from(bin) * pitch, 0.88 * pitch);
            let from = if self.first_power + bin == 0 { "0".to_owned() } else { self.edge(bin) };
            let (to, part) = (self.edge(bin + 1), share(amount, all));
            (
                format!("M{x:.1} {SIZE}v-{height:.0}h{width:.1}V{SIZE}z"),
                format!("{from} to under {to}: {} ({part})", count(amount)),
            )
        };
        (0..).zip(counts).filter(|&(_, &amount)| amount > 0).map(bar).collect()
    }

    fn x(&self, value: f64) -> f64 {
        SIZE * (value.max(1.0).log2() - f64::from(self.first_power)) / f64::from(self.bins)
    }

    fn edge(&self, bin: u32) -> String {
        let value = self.unit.show(f64::from(self.first_power + bin).exp2());
        value.replace(".00 ", " ").replace(".0 ", " ")
    }
}

/// After a subtraction only the histogram tells where the values lie.
fn extent(measure: &Measure) -> Option<(u64, u64)> {
    let of_histogram = || {
        let values = measure.distribution()?.map(|(value, _)| value);
        values.clone().min().zip(values.max())
    };
    measure.min.zip(measure.max).or_else(of_histogram)
}
