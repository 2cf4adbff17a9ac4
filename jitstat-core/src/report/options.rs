//! What shapes a report.

use crate::observation::Sender;

#[derive(Clone, Debug, Default)]
pub struct RenderOptions {
    /// Printed in this order, with a blank line between.
    pub formats: Vec<Format>,
    /// Whose table [`Format::Openj9`] prints.
    pub side: Option<Side>,
    pub detail: Detail,
    /// Whether the summary has a terminal's colour codes.
    pub color: bool,
    pub view: ViewOptions,
}

#[derive(Clone, Debug)]
pub struct ViewOptions {
    /// What the user called the input.
    pub input: Option<String>,
    /// Only this client: its UID, its address or its number.
    pub client: Option<String>,
    /// Rows in each table before the rest is folded; 0 for all.
    pub top: usize,
    pub sort: Sort,
    pub by: Grouping,
    /// This type in full.
    pub type_name: Option<String>,
    /// The queries that were asked before.
    pub repeats: bool,
}

/// What a row stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Type,
    Client,
    Method,
}

impl Default for ViewOptions {
    fn default() -> Self {
        Self {
            input: None,
            client: None,
            top: 10,
            sort: Sort::default(),
            by: Grouping::default(),
            type_name: None,
            repeats: false,
        }
    }
}

impl ViewOptions {
    /// How many tables are asked for in place of the usual ones.
    pub fn drill_downs(&self) -> usize {
        let asked = [self.by != Grouping::Type, self.type_name.is_some(), self.repeats];
        asked.into_iter().filter(|&asked| asked).count()
    }

    pub(super) fn rows(&self) -> usize {
        if self.top == 0 { usize::MAX } else { self.top }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// OpenJ9's own table
    Openj9,
    /// For people: shares, percentiles, outcomes and time
    Summary,
    /// Time by phase across connections
    Phases,
    /// One row for each sender and type
    Csv,
    /// A lossless snapshot
    Json,
    /// One self-contained page
    Html,
}

/// The process that would print a table. It holds what that process received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// What clients sent
    Server,
    /// What the server sent
    Client,
}

impl Side {
    pub fn sender(self) -> Sender {
        match self {
            Self::Server => Sender::Client,
            Self::Client => Sender::Server,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    #[default]
    Count,
    Bytes,
    Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd)]
pub enum Detail {
    /// Server, Queries and Other
    Phases,
    /// Also each family of query types
    #[default]
    Families,
    /// Also each worker's value
    Workers,
}
