//! Distributions drawn on a logarithmic axis that the rows of a table share.

use crate::report::findings::power_of_two_bins;
use crate::report::units;
use crate::stats::Measure;

/// The size of a plot in its own units, as in `templates/table.html`.
const WIDTH: f64 = 160.0;
const HEIGHT: f64 = 20.0;
const MIN_BINS: u32 = 8;
/// The room that a label of the axis needs.
const LABEL_WIDTH: f64 = 40.0;

#[derive(Clone, Copy)]
pub enum Quantity {
    Bytes,
    Micros,
}

/// One bin for each power of two.
#[derive(Clone, Copy)]
pub struct Axis {
    quantity: Quantity,
    first_power: u32,
    bins: u32,
}

pub struct Plot {
    /// An SVG path.
    pub path: String,
    /// The same in words.
    pub label: String,
}

impl Axis {
    /// The axis that holds all of `measures`. `None` if none of them can be drawn.
    pub fn holding<'a>(
        quantity: Quantity,
        measures: impl Iterator<Item = &'a Measure>,
    ) -> Option<Self> {
        let (min, max) = measures.filter_map(extent).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let (first_power, last_power) = (min.max(1).ilog2(), max.max(1).ilog2());
        let bins = (last_power.saturating_sub(first_power) + 1).max(MIN_BINS);
        Some(Self { quantity, first_power, bins })
    }

    /// Round values along the axis, each with its place.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        let base: u64 = match self.quantity {
            Quantity::Bytes => 4,
            Quantity::Micros => 10,
        };
        let values = (0..).map_while(|power| base.checked_pow(power));
        let values: Vec<_> =
            values.filter(|&v| (0.0..=WIDTH - LABEL_WIDTH).contains(&self.x(v as f64))).collect();
        let step = (LABEL_WIDTH / (self.x(base as f64) - self.x(1.0))).ceil() as usize;
        let tick = |value: u64| {
            (self.x(value as f64), self.show(value).replace(".00", "").replace(".0", ""))
        };
        values.into_iter().step_by(step).map(tick).collect()
    }

    /// A histogram, or where there is none a line from min to max with a mark at the mean.
    pub fn plot(&self, measure: &Measure) -> Option<Plot> {
        let (min, max) = extent(measure)?;
        let path = match power_of_two_bins(measure, self.first_power, self.bins as usize) {
            Some(counts) => self.histogram(&counts),
            None => {
                let [min, mean, max] = [min as f64, measure.mean()?, max as f64].map(|v| self.x(v));
                format!("M{min:.1} 11H{max:.1}v-2H{min:.1}zM{mean:.1} 16h2V4h-2z")
            }
        };
        Some(Plot { path, label: format!("{} to {}", self.show(min), self.show(max)) })
    }

    /// A bin with anything in it is never blank.
    fn histogram(&self, counts: &[u64]) -> String {
        let tallest = counts.iter().copied().fold(1, u64::max) as f64;
        let pitch = WIDTH / f64::from(self.bins);
        let bar = |(bin, &count): (usize, &u64)| {
            let height = (HEIGHT * count as f64 / tallest).max(1.5);
            format!(
                "M{:.1} {HEIGHT}v-{height:.1}h{:.1}V{HEIGHT}z",
                bin as f64 * pitch,
                0.85 * pitch
            )
        };
        counts.iter().enumerate().filter(|&(_, &count)| count > 0).map(bar).collect()
    }

    fn x(&self, value: f64) -> f64 {
        WIDTH * (value.max(1.0).log2() - f64::from(self.first_power)) / f64::from(self.bins)
    }

    fn show(&self, value: u64) -> String {
        match self.quantity {
            Quantity::Bytes => units::bytes(value),
            Quantity::Micros => units::duration(value),
        }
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
