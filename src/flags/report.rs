//! The flags that shape a report.

use std::io;

use anyhow::ensure;
use clap::ColorChoice;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use jitstat_core::formats::timeline::TimelineFormat;
use jitstat_core::report::{Detail, Format, Grouping, RenderOptions, Side, Sort, ViewOptions};

/// A value of a flag: its name, what it stands for, and its help.
pub type Choice<T> = (&'static str, T, &'static str);

const FORMATS: &[Choice<Format>] = &[
    ("openj9", Format::Openj9, "OpenJ9's own table"),
    (
        "summary",
        Format::Summary,
        "For people: health, totals, outcomes, time and the leading types",
    ),
    ("phases", Format::Phases, "Time by phase across connections"),
    ("csv", Format::Csv, "One row for each sender and type, or as --by says"),
    ("json", Format::Json, "A lossless snapshot"),
    ("html", Format::Html, "One self-contained page"),
];
pub const SIDES: &[Choice<Side>] = &[
    ("server", Side::Server, "What clients sent"),
    ("client", Side::Client, "What the server sent"),
];
pub const TIMELINE_FORMATS: &[Choice<TimelineFormat>] = &[
    ("text", TimelineFormat::Text, "The lines of MoarVM's telemetry log"),
    ("perfetto", TimelineFormat::Perfetto, "Chrome trace JSON, for ui.perfetto.dev"),
];
const GROUPINGS: &[Choice<Grouping>] = &[
    ("type", Grouping::Type, "A row for each message type"),
    ("client", Grouping::Client, "A row for each JVM"),
    (
        "method",
        Grouping::Method,
        "A row for each Java method and client; needs --inspect or a capture",
    ),
];
const SORTS: &[Choice<Sort>] =
    &[("count", Sort::Count, ""), ("bytes", Sort::Bytes, ""), ("time", Sort::Time, "")];
const DETAILS: &[Choice<Detail>] = &[
    ("phases", Detail::Phases, "Server, Queries and Other"),
    ("families", Detail::Families, "Also each family of query types"),
    ("workers", Detail::Workers, "Also the value of each of the 64 longest connections"),
];

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Report")]
#[group(skip)]
pub struct ReportFlags {
    /// What to print, as a comma-separated list [default: openj9,summary in jitstatd, summary in jitstat]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = one_of(FORMATS))]
    format: Vec<Format>,

    /// A longer summary: each type's sizes and waits, what to batch, and the slowest compilations
    #[arg(long)]
    full: bool,

    /// What each row of the summary and of CSV stands for
    #[arg(long, value_name = "WHAT", default_value = "type", value_parser = one_of(GROUPINGS))]
    by: Grouping,

    /// One type in full: its histograms of size and of round-trip time, and who sends it
    ///
    /// In `jitstat report` on a capture, it limits --by method to this type's messages, and makes
    /// --repeats list this query's most repeated arguments.
    #[arg(long = "type", value_name = "NAME")]
    type_name: Option<String>,

    /// Queries that were asked before, and what a cache would save; needs --inspect or a capture
    #[arg(long)]
    repeats: bool,

    /// Only one client: its UID, its address, or its number in order of first connection
    ///
    /// 0x… is always a UID, and #2 always a number.
    #[arg(long, value_name = "WHO")]
    client: Option<String>,

    /// Rows in each table of the summary before the rest is folded; 0 shows all
    #[arg(long, value_name = "N", default_value_t = ViewOptions::default().top)]
    top: usize,

    /// The order of rows in the summary, and what `share` is a share of
    #[arg(long, default_value = "count", value_parser = one_of(SORTS))]
    sort: Sort,

    /// Whose table --format openj9 prints [default: server, or the only side that the input has]
    #[arg(long, value_parser = one_of(SIDES))]
    side: Option<Side>,

    /// How far --format phases breaks time down
    #[arg(long, default_value = "families", value_parser = one_of(DETAILS), hide_short_help = true)]
    detail: Detail,

    /// When to colour the summary; auto obeys NO_COLOR
    #[arg(long, value_name = "WHEN", value_enum, default_value_t, hide_short_help = true)]
    color: ColorChoice,
}

impl ReportFlags {
    /// `default_formats` are used unless `--format` is given.
    pub fn options(&self, default_formats: &[Format]) -> anyhow::Result<RenderOptions> {
        let Self { format, full, side, client, by, type_name, repeats, top, sort, detail, color } =
            self.clone();
        let formats = if format.is_empty() { default_formats.to_vec() } else { format };
        let view = ViewOptions { input: None, client, top, sort, by, type_name, repeats };
        ensure!(
            view.drill_downs() < 2 || !formats.contains(&Format::Csv),
            "CSV holds one table, so give only one of --by and --repeats, and --type not with --by client"
        );
        Ok(RenderOptions { formats, side, detail, full, color: colors_stdout(color), view })
    }

    /// Whether the report shows what only the bodies of messages tell.
    pub fn implies_inspection(&self) -> bool {
        self.by == Grouping::Method || self.repeats
    }
}

pub fn colors_stdout(choice: ColorChoice) -> bool {
    match choice {
        ColorChoice::Auto => {
            anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
        }
        choice => choice == ColorChoice::Always,
    }
}

/// Parses one of the core's enums, which know nothing of command lines.
pub fn one_of<T: Copy + Send + Sync>(
    choices: &'static [Choice<T>],
) -> impl TypedValueParser<Value = T> {
    let values = choices.iter().map(|&(name, _, help)| {
        if help.is_empty() { PossibleValue::new(name) } else { PossibleValue::new(name).help(help) }
    });
    PossibleValuesParser::new(values).try_map(|given| {
        let chosen = choices.iter().find(|(name, ..)| *name == given);
        chosen.map(|&(_, value, _)| value).ok_or("unknown value")
    })
}
