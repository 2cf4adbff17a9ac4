//! The [`Snapshot`]: plain data that adds and subtracts.

mod compilations;
mod completeness;
mod inspection;
mod inspection_rows;
mod loss;
mod measure;
mod merge;
mod run;
mod scope;
mod stretch;
mod subtract;
mod sums;
mod table;
mod timing;

pub use compilations::{Compilations, Ended};
pub use completeness::Completeness;
pub(crate) use inspection::ASKED_TYPES;
pub use inspection::{Inspection, MethodCost, Repeats, RoundTrips};
pub(crate) use inspection_rows::rows_taken;
pub use loss::{Loss, Losses};
pub use measure::Measure;
pub use merge::{Merger, SharedRun};
pub use run::{Client, FORMAT_VERSION, Folded, Limits, Snapshot, Tally};
pub use scope::{ALL_TYPES, Scope};
pub use sums::total;
pub(crate) use sums::{add_count, add_entries, add_optional};
pub use table::{Printed, Row, Table};
pub use timing::{Family, Phase, Phases, Query, Slow, Spread, Timing, Worker};

pub use crate::catalog::OVERFLOW_TYPE;

/// Whether this build measures sizes by type, and keeps histograms. Any build reads them.
pub const SIZES_MEASURED: bool = cfg!(feature = "message-size-stats");
