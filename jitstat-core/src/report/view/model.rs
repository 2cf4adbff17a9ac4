//! The parts of a report or a comparison. Their strings hold users' text as it came.

use super::cell::Cell;
use super::grid::{Grid, Tone};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// `3,346 messages, 49 compilations in 1.11 s`
    pub headline: Finding,
    /// What the user called the input.
    pub input: Option<String>,
    /// How and when the figures were observed.
    pub origin: Vec<String>,
    /// Whether each direction is whole, a part or empty. The last two also have an alert.
    pub coverage: Option<String>,
    /// What must be read before any figure.
    pub alerts: Vec<Finding>,
    pub key_figures: Vec<KeyFigure>,
    pub sections: Vec<Section>,
    pub notes: Vec<String>,
}

/// A sentence without its full stop.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub tone: Tone,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct KeyFigure {
    pub label: String,
    pub value: Cell,
    pub detail: String,
    pub tone: Tone,
}

/// Its fields are in the order in which they are read.
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// Unique in a view, and the same from one reading to the next.
    pub id: &'static str,
    pub title: String,
    /// Follows the title after a colon.
    pub lead: String,
    pub findings: Vec<Finding>,
    /// May have no rows.
    pub grid: Grid,
    pub remarks: Vec<String>,
    /// Whether a terminal leaves it out, and a page may keep it closed.
    pub detail: bool,
}

impl View {
    pub fn section(&self, id: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.id == id)
    }
}

impl Finding {
    pub fn new(tone: Tone, text: impl Into<String>) -> Self {
        Self { tone, text: text.into() }
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(Tone::Plain, text)
    }
}

impl KeyFigure {
    pub fn new(label: impl Into<String>, value: Cell, detail: impl Into<String>) -> Self {
        Self { label: label.into(), value, detail: detail.into(), tone: Tone::Plain }
    }
}

impl Section {
    pub fn new(id: &'static str, title: impl Into<String>) -> Self {
        Self { id, title: title.into(), ..Self::default() }
    }

    pub fn lead(self, lead: impl Into<String>) -> Self {
        Self { lead: lead.into(), ..self }
    }

    pub fn finding(mut self, finding: Finding) -> Self {
        self.findings.push(finding);
        self
    }

    pub fn grid(self, grid: Grid) -> Self {
        Self { grid, ..self }
    }

    pub fn remark(mut self, remark: impl Into<String>) -> Self {
        self.remarks.push(remark.into());
        self
    }

    pub fn detail(self) -> Self {
        Self { detail: true, ..self }
    }

    /// `None` if its table has no rows.
    pub fn unless_empty(self) -> Option<Self> {
        (!self.grid.rows.is_empty()).then_some(self)
    }

    /// The title and the lead.
    pub fn heading(&self) -> String {
        if self.lead.is_empty() {
            self.title.clone()
        } else {
            format!("{}: {}", self.title, self.lead)
        }
    }
}
