//! The parts of a page, which `templates/page.html` lays out and escapes.

use std::fmt;

use askama::Template;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::table::{Kind, Table};
use crate::printable::printable;

const STYLE: &str = include_str!("../../../templates/page.css");
const SCRIPT: &str = include_str!("../../../templates/page.js");

#[derive(Template)]
#[template(path = "page.html", whitespace = "minimize")]
pub struct Page {
    pub title: Text,
    pub tone: Tone,
    pub taglines: Vec<Text>,
    pub notices: Vec<(Tone, Text)>,
    pub cards: Vec<Card>,
    pub sections: Vec<Section>,
}

/// Text in which control codes and the marks that reorder text have been made visible.
#[derive(Clone, Default)]
pub struct Text(String);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Caution,
    Bad,
}

/// A headline figure.
pub struct Card {
    pub label: Text,
    pub value: Text,
    pub detail: Text,
    pub tone: Tone,
}

pub struct Section {
    pub id: &'static str,
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

pub enum Block {
    /// Each gets its full stop here.
    Sentences(Vec<Text>),
    Notes(Vec<Text>),
    /// Side by side where there is room.
    Rankings(Vec<Ranking>),
    /// The parts of a whole, end to end.
    Stack(Vec<Bar>),
    Table(Table),
}

pub struct Ranking {
    pub title: &'static str,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub label: Text,
    pub value: Text,
    /// In percent of the width.
    pub start: f64,
    pub length: f64,
}

impl Page {
    pub fn into_html(mut self) -> anyhow::Result<String> {
        for section in &mut self.sections {
            section.blocks.retain(|block| !block.is_empty());
        }
        self.sections.retain(|section| !section.blocks.is_empty());
        Ok(self.render()? + "\n")
    }

    fn style(&self) -> &'static str {
        STYLE
    }

    fn script(&self) -> &'static str {
        SCRIPT
    }

    /// Nothing may be loaded, and no style or script but these two may take effect.
    fn policy(&self) -> String {
        // A browser hashes the text after it has made line ends uniform.
        let hash = |text: &str| STANDARD.encode(digest(&SHA256, text.replace('\r', "").as_bytes()));
        format!(
            "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'",
            hash(STYLE),
            hash(SCRIPT)
        )
    }
}

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        Self(printable(text.as_ref()).into_owned())
    }
}

impl Text {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Caution => "caution",
            Self::Bad => "bad",
        }
    }
}

impl Card {
    pub fn new(label: impl Into<Text>, value: impl Into<Text>, detail: impl Into<Text>) -> Self {
        Self { label: label.into(), value: value.into(), detail: detail.into(), tone: Tone::Plain }
    }
}

impl Section {
    pub fn notes(notes: impl Iterator<Item = impl Into<Text>>) -> Self {
        let blocks = vec![Block::Notes(notes.map(Into::into).collect())];
        Self { id: "notes", title: "Notes", blocks }
    }
}

impl Block {
    pub fn sentences(sentences: impl IntoIterator<Item = impl Into<Text>>) -> Self {
        Self::Sentences(sentences.into_iter().map(Into::into).collect())
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Sentences(texts) | Self::Notes(texts) => texts.is_empty(),
            Self::Rankings(rankings) => rankings.is_empty(),
            Self::Stack(bars) => bars.is_empty(),
            Self::Table(table) => table.rows.is_empty(),
        }
    }
}

/// `part` in percent of `whole`, for drawing.
pub fn percent(part: u64, whole: u64) -> f64 {
    (100.0 * part as f64 / whole.max(1) as f64).min(100.0)
}
