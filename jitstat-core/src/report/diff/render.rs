//! Prints a comparison in any format.

use super::comparison::Comparison;
use super::{caveats, csv, json, markdown, text, view};
use crate::report::html;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffFormat {
    Text,
    Markdown,
    Csv,
    Json,
    Html,
}

impl Comparison<'_> {
    pub fn render(&self, format: DiffFormat, color: bool) -> anyhow::Result<String> {
        match format {
            DiffFormat::Text => Ok(text::render(self, color)),
            DiffFormat::Markdown => Ok(markdown::render(self)),
            DiffFormat::Csv => csv::render(self),
            DiffFormat::Json => json::render(self),
            DiffFormat::Html => html::render(&view::of(self, Some(html::MAX_ROWS))),
        }
    }

    /// What must be read before any figure.
    pub fn alerts(&self) -> Vec<String> {
        caveats::alerts(self)
    }

    pub fn warnings(&self) -> Vec<String> {
        caveats::warnings(self)
    }

    pub fn notes(&self) -> Vec<String> {
        caveats::notes(self)
    }

    /// Names each type and total that fails the gate, with its change.
    pub fn failures(&self) -> Vec<String> {
        view::failures(self)
    }
}
