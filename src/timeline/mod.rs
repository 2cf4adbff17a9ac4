//! Compilations as intervals, with their queries inside, after MoarVM's telemetry log.

pub mod clock;
mod cut;
mod perfetto;
mod record;
pub mod spellings;
pub mod spool;
#[cfg(test)]
mod tests;
mod text;
mod tracker;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use cut::Cut;
use perfetto::Perfetto;
use record::Record;
use spool::{Quota, Sink, Writer};
use text::Text;
use tracker::Tracker;

use crate::stats::Recorder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The lines of MoarVM's telemetry log
    Text,
    /// Chrome trace JSON, for ui.perfetto.dev
    Perfetto,
}

impl Format {
    /// Perfetto for a name that ends in `.json` or `.json.gz`.
    pub fn for_file(path: &Path) -> Self {
        let name = path.to_string_lossy().to_ascii_lowercase();
        if name.trim_end_matches(".gz").ends_with(".json") { Self::Perfetto } else { Self::Text }
    }

    /// How many records of the file this makes, or `None` if the writer need not see it.
    #[inline]
    fn records(self, record: &Record) -> Option<u64> {
        match self {
            Self::Text => Some(text::records(record)),
            Self::Perfetto => perfetto::records(record),
        }
    }

    fn spelling(self) -> fn(&str) -> String {
        match self {
            Self::Text => text::spell,
            Self::Perfetto => perfetto::spell,
        }
    }
}

/// Writes the timeline of what `recorder` sees from now on.
pub fn start(
    recorder: &Recorder,
    format: Format,
    cut: Cut,
    sink: Sink,
    quota: Quota,
) -> io::Result<Arc<dyn Writer>> {
    let tracker = Tracker::new(format, cut);
    match format {
        Format::Text => spool::start(recorder, tracker, Text::default(), sink, quota),
        Format::Perfetto => spool::start(recorder, tracker, Perfetto::default(), sink, quota),
    }
}
