//! The flags that shape a report.

use std::io::IsTerminal;

use clap::ValueEnum;

use crate::observation::Sender;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Report")]
#[group(skip)]
pub struct ReportOptions {
    /// What to print, as a comma-separated list [default: openj9,summary in jitstatd, summary in jitstat]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub format: Vec<Format>,

    /// Whose table `openj9` prints [default: server, or the only side that the input has]
    #[arg(long)]
    pub side: Option<Side>,

    /// Only one client: its UID, its address, or its number in order of first connection
    #[arg(long, value_name = "WHO")]
    pub client: Option<String>,

    /// Rows in each table of the summary before the rest is folded; 0 shows all
    #[arg(long, value_name = "N", default_value_t = Self::default().top)]
    pub top: usize,

    /// The order of types in the summary
    #[arg(long, value_enum, default_value_t)]
    pub sort: Sort,

    /// How far `phases` breaks time down
    #[arg(long, value_enum, default_value_t)]
    pub detail: Detail,

    /// When to colour the summary
    #[arg(long, value_name = "WHEN", value_enum, default_value_t)]
    pub color: Color,
}

impl Default for ReportOptions {
    fn default() -> Self {
        let (sort, detail, color) = Default::default();
        Self { format: Vec::new(), side: None, client: None, top: 10, sort, detail, color }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    #[default]
    Count,
    Bytes,
    Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, ValueEnum)]
pub enum Detail {
    /// Server, Queries and Other
    Phases,
    /// Also each family of query types
    #[default]
    Families,
    /// Also each worker's value
    Workers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Color {
    #[default]
    Auto,
    Always,
    Never,
}

impl Color {
    /// `Auto` colours a terminal, unless it is dumb or `NO_COLOR` is set.
    pub fn on_stdout(self) -> bool {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        match self {
            Self::Auto => {
                std::io::stdout().is_terminal()
                    && variable("NO_COLOR").is_empty()
                    && variable("TERM") != "dumb"
            }
            Self::Always => true,
            Self::Never => false,
        }
    }
}
