//! Subtracts tables. Their counters only rise, so one that fell is refused.

use super::figures;
use super::refusal::{SinceError, risen};
use crate::observation::Sender;
use crate::snapshot::{Measure, Row, Table, Tally};

/// The most that a deviation printed with six decimals is off by.
const PRINTED_ERROR: f64 = 0.5e-6;

impl Tally {
    /// What only one of the two has is unknown.
    pub(super) fn since(&self, earlier: &Self) -> Result<Self, SinceError> {
        let mut interval = Self {
            compilations: (self.compilations.as_ref().zip(earlier.compilations.as_ref()))
                .map(|(later, earlier)| figures::compilations_since(later, earlier)),
            timing: match (&self.timing, &earlier.timing) {
                (Some(later), Some(earlier)) => Some(figures::timing_since(later, earlier)),
                // A recorder has no times before its first gap, but a log never has any.
                (later, None) if earlier.compilations.is_some() => later.clone(),
                _ => None,
            },
            // A recorder has none before its first method or digest.
            inspection: (self.inspection.as_ref()).map(|later| {
                later.since(earlier.inspection.as_ref().unwrap_or(&Default::default()))
            }),
            ..Self::default()
        };
        for (sender, table) in self.tables() {
            let before = earlier.table(sender);
            *interval.table_mut(sender) = before.map(|b| table_since(table, b)).transpose()?;
        }
        for sender in Sender::BOTH {
            if [self, earlier]
                .iter()
                .any(|tally| tally.table(Some(sender)).is_some_and(|t| t.compilations.is_some()))
            {
                interval
                    .cover(sender, self.covered(sender).saturating_sub(earlier.covered(sender)));
            }
        }
        if interval.tables().next().is_none() && self.tables().next().is_some() {
            return Err(SinceError::OtherSide);
        }
        Ok(interval)
    }
}

fn table_since(later: &Table, earlier: &Table) -> Result<Table, SinceError> {
    let mut interval = Table {
        sized: later.sized && earlier.sized,
        partial: later.partial || earlier.partial,
        ..Table::default()
    };
    for (name, before) in &earlier.types {
        if !later.partial || later.types.contains_key(name) {
            risen(later.count_of(name), before.count, "the count", Some(name))?;
        }
    }
    for (name, row) in &later.types {
        let row = match earlier.types.get(name) {
            Some(before) => row_since(name, row, before)?,
            // A fragment does not say that the count was 0.
            None if earlier.partial => continue,
            None => Row { printed: None, ..row.clone() },
        };
        if row.count > 0 {
            interval.types.insert(name.clone(), row);
        }
    }
    if let Some((later, earlier)) = later.bytes.zip(earlier.bytes) {
        interval.bytes = Some(risen(later, earlier, "the total of bytes", None)?);
    }
    Ok(interval)
}

fn row_since(name: &str, later: &Row, earlier: &Row) -> Result<Row, SinceError> {
    let mut interval = Row { count: later.count.saturating_sub(earlier.count), ..Row::default() };
    if let Some((now, before)) = later.sizes().zip(earlier.sizes()) {
        risen(now.sum, before.sum, "the bytes", Some(name))?;
        let mut sizes = figures::measure_since(now, before);
        if !is_precise(&sizes, squares_error(later) + squares_error(earlier)) {
            sizes.squares = None;
        }
        interval.sizes = Some(sizes);
    }
    Ok(interval)
}

/// How far off the squares may be that were worked out from a log's deviation.
fn squares_error(row: &Row) -> f64 {
    let deviation = row.printed.as_ref().and(row.deviation()).unwrap_or(0.0);
    let error = 2.0 * deviation * PRINTED_ERROR * row.count as f64;
    // Squares are whole numbers, so rounding has removed a smaller error.
    if error < 0.5 { 0.0 } else { error }
}

/// The rounding of a long run's deviation can outweigh all the spread of a short interval.
fn is_precise(sizes: &Measure, squares_error: f64) -> bool {
    let spread = sizes.deviation().unwrap_or(0.0).powi(2) * (sizes.count as f64 - 1.0);
    sizes.count == 1 || spread >= 1000.0 * squares_error
}
