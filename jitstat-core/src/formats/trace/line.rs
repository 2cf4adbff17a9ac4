//! The lines of a trace: comments like `# protocol=1.89 java=8`, the heading, and rows.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use strum::{Display, EnumString, VariantArray};

use crate::catalog::{Edition, MAX_NAME_BYTES, Name, Role};
use crate::fmt::quoted;
use crate::observation::{Level, Observation, Sender};
use crate::time::Timestamp;

const FORMAT_VERSION: u32 = 1;
const MAX_REASON_BYTES: usize = 200;
const MAX_ROLES: usize = 1024;
const MAX_UIDS: usize = 1 << 20;
const MAX_OPEN: usize = 1 << 20;
const SEPARATORS: [u8; 4] = *b"\t,;|";
const REQUIRED: [Column; 3] = [Column::Sender, Column::Type, Column::Bytes];
/// That of `jitstatd --record`.
const RECORDED_HEADING: &str = "time_us\tclient\tconnection\tsender\ttype\tbytes\tlevel\tstatus";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceHeader {
    pub edition: Edition,
    /// The Unix time of the first message.
    pub start: Option<Timestamp>,
    /// The traffic had stated no version when the trace began. A later comment may give it.
    pub numbering_unknown: bool,
    /// The rows that the writer had to drop, from comments where they would have stood.
    pub lost_rows: u64,
    /// The source itself did not see some messages.
    pub has_missed: bool,
    /// The writer says so at the start, and takes it back at the end, unless it is killed.
    pub is_incomplete: bool,
    /// The connections on which a compilation was still in flight at the end.
    pub open: Vec<NonZeroU64>,
    /// By the number that its rows give a client.
    pub uids: BTreeMap<u64, u64>,
    /// Why the writer stopped early.
    pub cut: Option<String>,
    /// From here on, a name that starts with a quotation mark is a JSON string.
    pub has_json_names: bool,
    /// What another compiler's types do, in the order of their comments.
    pub roles: Vec<(Name, Role)>,
}

impl TraceHeader {
    /// Takes what a line states, and returns whether it stated a numbering.
    pub(super) fn read(&mut self, line: &str) -> Result<bool, String> {
        // A spreadsheet quotes the line, pads it with empty cells, or splits it into cells.
        let is_separator = |c: char| c.is_whitespace() || ",;|\"".contains(c);
        let Some(pairs) = line.trim_start_matches(is_separator).strip_prefix('#') else {
            return Ok(false);
        };
        if let Some(reason) = pairs.trim_start().strip_prefix("cut=") {
            let reason = reason.trim_end_matches(is_separator);
            self.cut = Some(reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned());
            return Ok(false);
        }
        if let Some((role, name)) =
            pairs.trim_start().strip_prefix("role=").and_then(|rest| rest.split_once(" type="))
        {
            return self.declare(role, name).map(|()| false);
        }
        let mut client: Option<u64> = None;
        for (key, value) in pairs.split(is_separator).filter_map(|pair| pair.split_once('=')) {
            match key {
                "format" if value.parse().is_ok_and(|format: u32| format <= FORMAT_VERSION) => {}
                "format" => {
                    return Err(format!(
                        "the trace has format {}, and this release reads format {FORMAT_VERSION}; use a newer jitstat",
                        quoted(value)
                    ));
                }
                "numbering" => self.numbering_unknown = value == "unknown",
                "names" => self.has_json_names = value == "json",
                "missed" => self.has_missed = value == "yes",
                "complete" => self.is_incomplete = value == "no",
                "open" if self.open.len() < MAX_OPEN => {
                    self.open.extend(value.parse::<NonZeroU64>())
                }
                "client" => client = value.parse().ok(),
                "uid" if self.uids.len() < MAX_UIDS => {
                    self.uids.extend(client.zip(value.parse().ok()));
                }
                "lost" => {
                    self.lost_rows = self.lost_rows.saturating_add(value.parse().unwrap_or(0))
                }
                "start" => self.start = Some(start(value)?),
                _ => self.edition.set(key, value)?,
            }
        }
        Ok(self.edition.protocol.is_some())
    }

    fn declare(&mut self, role: &str, name: &str) -> Result<(), String> {
        let Some(&(_, role)) = Role::DECLARABLE.iter().find(|(word, _)| *word == role) else {
            let words = Role::DECLARABLE.map(|(word, _)| word).join(", ");
            return Err(format!("role={} is none of {words}", quoted(role)));
        };
        // What follows the name is a spreadsheet's.
        let name = name.trim_end_matches([' ', '\t', ',', ';']);
        let name = json_name(name).map_or_else(|| name.trim_end_matches('"').into(), Name::from);
        if self.roles.len() == MAX_ROLES {
            return Err(format!("more than {MAX_ROLES} roles are declared"));
        }
        self.roles.push((name, role));
        Ok(())
    }
}

/// The name in a JSON string.
fn json_name(text: &str) -> Option<String> {
    serde_json::from_str(text)
        .ok()
        .filter(|name: &String| (1..=MAX_NAME_BYTES).contains(&name.len()))
}

/// RFC 3339 in UTC, or Unix seconds.
fn start(text: &str) -> Result<Timestamp, String> {
    let as_date = humantime::parse_rfc3339_weak(text).ok().map(Timestamp::from);
    let as_seconds = || {
        humantime::parse_duration(&format!("{text}s"))
            .ok()
            .map(|since| Timestamp::default() + since.into())
    };
    let wrong = || format!("start={} is not a UTC time like 2026-12-25T11:13:22Z", quoted(text));
    as_date.or_else(as_seconds).ok_or_else(wrong)
}

#[derive(Clone, Copy, PartialEq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Column {
    Sender,
    Type,
    Bytes,
    TimeUs,
    Client,
    Connection,
    Level,
    Status,
}

/// Reads rows as a heading describes them.
pub(super) struct RowParser {
    separator: u8,
    /// `None` for a column that is not ours.
    columns: Vec<Option<Column>>,
    /// Of the last line.
    cells: csv::StringRecord,
    /// Of the last row.
    pub type_name: String,
}

impl RowParser {
    /// `None` if the line is no heading.
    pub fn for_heading(line: &str) -> Option<Result<Self, String>> {
        let column = |cell: &str| cell.trim().to_ascii_lowercase().replace([' ', '-'], "_").parse();
        let mut cells = csv::StringRecord::new();
        for separator in SEPARATORS {
            split(line, separator, &mut cells);
            let columns: Vec<_> = cells.iter().map(|cell| column(cell).ok()).collect();
            if columns.iter().flatten().count() >= 2 {
                let parser = Self { separator, columns, cells, type_name: String::new() };
                return Some(parser.check_heading().map(|()| parser));
            }
        }
        None
    }

    fn check_heading(&self) -> Result<(), String> {
        // `--format csv` has the required columns too, but its rows are sums.
        let has_cell = |title| self.cells.iter().any(|cell| cell == title);
        if has_cell("count") && has_cell("stddev") {
            return Err("this is a CSV report, which cannot be read back; use --format json".into());
        }
        let count = |column| self.columns.iter().filter(|&&it| it == Some(column)).count();
        if let Some(column) = REQUIRED.iter().find(|&&column| count(column) == 0) {
            return Err(format!("the heading lacks the column `{column}`"));
        }
        match Column::VARIANTS.iter().find(|&&column| count(column) > 1) {
            Some(column) => Err(format!("the heading has `{column}` twice; remove one")),
            None => Ok(()),
        }
    }

    /// For a file whose heading was rotated away. `None` unless the line is a row as the daemon
    /// writes them.
    pub fn for_recorded_row(line: &str) -> Option<Self> {
        let mut parser = Self::for_heading(RECORDED_HEADING)?.ok()?;
        parser.parse(line, false).ok()?;
        (parser.cells.len() == parser.columns.len()).then_some(parser)
    }

    /// Whether the last row could have been longer and still be read.
    pub fn may_be_cut(&self) -> bool {
        let last = self.cells.iter().next_back().unwrap_or("");
        let is_number = last.ends_with(|c: char| c.is_ascii_digit());
        let column = self.columns.get(self.cells.len().saturating_sub(1)).copied().flatten();
        self.cells.len() < self.columns.len()
            || column.is_some_and(|column| is_number || column == Column::Type)
    }

    pub fn parse(&mut self, line: &str, has_json_names: bool) -> Result<Observation, String> {
        split(line, self.separator, &mut self.cells);
        if self.cells.iter().skip(self.columns.len()).any(|cell| !cell.trim().is_empty()) {
            let (cells, columns) = (self.cells.len(), self.columns.len());
            return Err(format!("it has {cells} cells, but the heading has {columns}"));
        }
        let mut row = Observation::new(Sender::Client, 0, 0);
        for (index, &column) in self.columns.iter().enumerate() {
            let Some(column) = column else { continue };
            let cell = self.cells.get(index).unwrap_or("").trim();
            let wrong =
                |expected| format!("`{column}` is {}, but must be {expected}", quoted(cell));
            if column == Column::Type && has_json_names && cell.starts_with('"') {
                self.type_name =
                    json_name(cell).ok_or_else(|| wrong("a JSON string of 1 to 256 bytes"))?;
            } else if !cell.is_empty() {
                read_cell(column, cell, &mut row, &mut self.type_name).map_err(wrong)?;
            } else if REQUIRED.contains(&column) {
                return Err(format!("`{column}` is missing; was the row cut short?"));
            }
        }
        Ok(row)
    }
}

/// The error is what was expected.
fn read_cell(
    column: Column,
    cell: &str,
    row: &mut Observation,
    type_name: &mut String,
) -> Result<(), &'static str> {
    let wide = || whole_number(cell).ok_or("a whole number in plain digits");
    let narrow = || {
        let number = whole_number(cell).and_then(|number| u32::try_from(number).ok());
        number.ok_or("a whole number from 0 to 4294967295, in plain digits")
    };
    match column {
        Column::Sender => {
            let sender = Sender::BOTH.into_iter().find(|it| cell.eq_ignore_ascii_case(it.name()));
            row.sender = sender.ok_or("client or server")?;
        }
        Column::Type if cell.len() > MAX_NAME_BYTES => return Err("at most 256 bytes long"),
        Column::Type => cell.clone_into(type_name),
        Column::Bytes => row.bytes = narrow()?,
        Column::TimeUs => row.time = Some(Timestamp(wide()?)),
        Column::Client => row.client = NonZeroU64::new(wide()?),
        Column::Connection => row.connection = NonZeroU64::new(wide()?),
        Column::Level | Column::Status if cell == "-" => {}
        Column::Level => {
            let named = Level::VARIANTS.iter().find(|it| cell.eq_ignore_ascii_case(it.name()));
            let level = named.or_else(|| Level::VARIANTS.get(narrow().ok()? as usize));
            row.level = Some(*level.ok_or("an optimisation level like warm")?);
        }
        Column::Status => row.status = Some(narrow()?),
    }
    Ok(())
}

/// Also `16.0` and `4e+01`, as spreadsheets and R write them, where that is sure to be exact.
fn whole_number(cell: &str) -> Option<u64> {
    let Some((mantissa, exponent)) = cell.split_once(['e', 'E']) else {
        // Three decimals would look like a thousands separator.
        let whole = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| cell.strip_suffix(zeros));
        return whole.unwrap_or(cell).parse().ok();
    };
    let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: u128 = format!("{whole}{decimals}").parse().ok()?;
    let scaled = digits.checked_mul(10_u128.checked_pow(exponent.parse().ok()?)?)?;
    let divisor = 10_u128.checked_pow(decimals.len().try_into().ok()?)?;
    // Spreadsheets round to two or five decimals.
    let may_be_rounded = matches!(decimals.len(), 2 | 5) && scaled / divisor > digits;
    if scaled % divisor != 0 || may_be_rounded {
        return None;
    }
    (scaled / divisor).try_into().ok()
}

/// Only a line with quotation marks is worth a CSV reader's cost.
fn split(line: &str, separator: u8, cells: &mut csv::StringRecord) {
    cells.clear();
    if !line.contains('"') {
        return cells.extend(line.split(char::from(separator)));
    }
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).delimiter(separator).buffer_capacity(line.len());
    if builder.from_reader(line.as_bytes()).read_record(cells).is_err() {
        cells.clear();
    }
}
