//! Pure functions from snapshots to text.

pub mod csv;
pub mod diff;
pub mod findings;
pub mod grid;
pub mod html;
mod ids;
pub mod metrics;
mod one_client;
mod openj9;
mod options;
mod phases;
mod summary;
pub mod units;

use std::borrow::Cow;

pub use options::{Color, Format, ReportOptions, Side};

use crate::stats::Snapshot;

#[derive(Debug, Default)]
pub struct Rendered {
    /// For stdout.
    pub text: String,
    /// For stderr: what a reader should know that `text` has no place for.
    pub notes: Vec<String>,
}

/// What the program adds to the user's options.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    /// Used unless `--format` is given.
    pub default_formats: &'a [Format],
    /// See [`Color::on_stdout`].
    pub color: bool,
    /// The snapshot of the dump before this one.
    pub previous: Option<&'a Snapshot>,
}

pub fn render(
    snapshot: &Snapshot,
    options: &ReportOptions,
    setting: Setting<'_>,
) -> anyhow::Result<Rendered> {
    let (mut snapshot, mut previous) =
        (Cow::Borrowed(snapshot), setting.previous.map(Cow::Borrowed));
    if let Some(who) = &options.client {
        snapshot = Cow::Owned(one_client::narrow(&snapshot, who)?);
        previous =
            previous.and_then(|previous| one_client::narrow(&previous, who).ok()).map(Cow::Owned);
    }
    let formats = if options.format.is_empty() { setting.default_formats } else { &options.format };
    let mut rendered = Rendered::default();
    for (index, format) in formats.iter().enumerate() {
        if index > 0 {
            rendered.text.push('\n');
        }
        rendered.text += &match format {
            Format::Openj9 => openj9::render(&snapshot, options.side, &mut rendered.notes)?,
            Format::Summary => {
                summary::render(&snapshot, previous.as_deref(), options, setting.color)
            }
            Format::Phases => phases::render(snapshot.total.timing.as_ref(), options.detail),
            Format::Csv => csv::render(&snapshot.total)?,
            Format::Json => serde_json::to_string(&*snapshot)? + "\n",
            Format::Html => html::report(&snapshot)?,
        };
    }
    if !formats.iter().any(|format| matches!(format, Format::Summary | Format::Html)) {
        rendered.notes.extend(findings::warnings(&snapshot));
        rendered.notes.extend(findings::losses(&snapshot));
        rendered.notes.extend(snapshot.notes.iter().cloned());
    }
    Ok(rendered)
}
