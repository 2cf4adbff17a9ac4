//! The lines of a trace: comments like `# protocol=1.89 java=8`, the heading, and rows.

use std::num::NonZeroU64;

use strum::VariantArray;

use crate::catalog::{Edition, MAX_NAME_BYTES, Name, Role};
use crate::fmt::quoted;
use crate::observation::{Level, Observation, Sender};
use crate::time::Timestamp;

pub const FORMAT_VERSION: u32 = 1;
const MAX_REASON_BYTES: usize = 200;
const MAX_ROLES: usize = 1024;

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
pub(super) fn json_name(text: &str) -> Option<String> {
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

const SEPARATORS: [u8; 4] = *b"\t,;|";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TraceColumn {
    Sender,
    Type,
    Bytes,
    Time,
    Client,
    Connection,
    Level,
    Status,
}

const NAMES: [(&str, TraceColumn); 8] = [
    ("sender", TraceColumn::Sender),
    ("type", TraceColumn::Type),
    ("bytes", TraceColumn::Bytes),
    ("time_us", TraceColumn::Time),
    ("client", TraceColumn::Client),
    ("connection", TraceColumn::Connection),
    ("level", TraceColumn::Level),
    ("status", TraceColumn::Status),
];
const REQUIRED: usize = 3;
/// That of `jitstatd --record`.
const RECORDED_HEADING: &str = "time_us\tclient\tconnection\tsender\ttype\tbytes\tlevel\tstatus";

pub struct TraceColumns {
    separator: u8,
    /// `None` for a column that is not ours.
    order: Vec<Option<(&'static str, TraceColumn)>>,
    cells: csv::StringRecord,
}

impl TraceColumns {
    /// `None` if the line is no heading.
    pub fn find(line: &str) -> Option<Result<Self, String>> {
        SEPARATORS.into_iter().find_map(|separator| {
            let mut cells = csv::StringRecord::new();
            split(line, separator, &mut cells);
            let known = |cell: &str| {
                let cell = cell.trim().to_ascii_lowercase().replace([' ', '-'], "_");
                NAMES.into_iter().find(|(name, _)| *name == cell)
            };
            let order: Vec<_> = cells.iter().map(known).collect();
            let occurrences =
                |name| order.iter().flatten().filter(|column| **column == name).count();
            let missing = NAMES[..REQUIRED].iter().find(|&&name| occurrences(name) == 0);
            let repeated = NAMES.iter().find(|&&name| occurrences(name) > 1);
            // `--format csv` has the required columns too, but its rows are sums.
            let is_report = cells.iter().any(|cell| cell == "count")
                && cells.iter().any(|cell| cell == "stddev");
            match (missing, repeated) {
                _ if order.iter().flatten().count() < 2 => None,
                _ if is_report => Some(Err(
                    "this is a CSV report, which cannot be read back; use --format json".into(),
                )),
                (Some((name, _)), _) => Some(Err(format!("the heading lacks the column `{name}`"))),
                (_, Some((name, _))) => {
                    Some(Err(format!("the heading has `{name}` twice; remove one")))
                }
                (None, None) => Some(Ok(Self { separator, order, cells })),
            }
        })
    }

    /// Those of a row that the daemon wrote, for a file whose heading was rotated away.
    pub fn of_recorded_row(line: &str) -> Option<Self> {
        let mut columns = Self::find(RECORDED_HEADING)?.ok()?;
        columns.parse(line, false, &mut String::new()).ok()?;
        (columns.cells.len() == columns.order.len()).then_some(columns)
    }

    /// Whether the last row could have been longer and still be read.
    pub fn may_be_cut(&self) -> bool {
        let last = self.cells.iter().next_back().unwrap_or("");
        let is_number = last.ends_with(|c: char| c.is_ascii_digit());
        let column = self.order.get(self.cells.len().saturating_sub(1)).copied().flatten();
        self.cells.len() < self.order.len()
            || column.is_some_and(|(_, column)| is_number || column == TraceColumn::Type)
    }

    /// Puts the row's type into `type_name`.
    pub fn parse(
        &mut self,
        line: &str,
        has_json_names: bool,
        type_name: &mut String,
    ) -> Result<Observation, String> {
        split(line, self.separator, &mut self.cells);
        if self.cells.iter().skip(self.order.len()).any(|cell| !cell.trim().is_empty()) {
            let (cells, columns) = (self.cells.len(), self.order.len());
            return Err(format!("it has {cells} cells, but the heading has {columns}"));
        }
        let mut row = Observation::new(Sender::Client, 0, 0);
        for (index, known) in self.order.iter().enumerate() {
            let Some((name, column)) = *known else { continue };
            let cell = self.cells.get(index).unwrap_or("").trim();
            let wrong = |expected| format!("`{name}` is {}, but must be {expected}", quoted(cell));
            if column == TraceColumn::Type && has_json_names && cell.starts_with('"') {
                *type_name =
                    json_name(cell).ok_or_else(|| wrong("a JSON string of 1 to 256 bytes"))?;
            } else if !cell.is_empty() {
                read_cell(column, cell, &mut row, type_name).map_err(wrong)?;
            } else if (column as usize) < REQUIRED {
                return Err(format!("`{name}` is missing; was the row cut short?"));
            }
        }
        Ok(row)
    }
}

/// The error is what was expected.
fn read_cell(
    column: TraceColumn,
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
        TraceColumn::Sender => {
            let sender =
                Sender::BOTH.into_iter().find(|sender| cell.eq_ignore_ascii_case(sender.name()));
            row.sender = sender.ok_or("client or server")?;
        }
        TraceColumn::Type if cell.len() > MAX_NAME_BYTES => return Err("at most 256 bytes long"),
        TraceColumn::Type => cell.clone_into(type_name),
        TraceColumn::Bytes => row.bytes = narrow()?,
        TraceColumn::Time => row.time = Some(Timestamp(wide()?)),
        TraceColumn::Client => row.client = NonZeroU64::new(wide()?),
        TraceColumn::Connection => row.connection = NonZeroU64::new(wide()?),
        TraceColumn::Level | TraceColumn::Status if cell == "-" => {}
        TraceColumn::Level => {
            let named = Level::VARIANTS
                .iter()
                .copied()
                .find(|level| cell.eq_ignore_ascii_case(level.name()));
            let numbered = || Level::VARIANTS.get(narrow().ok()? as usize).copied();
            row.level = Some(named.or_else(numbered).ok_or("an optimisation level like warm")?);
        }
        TraceColumn::Status => row.status = Some(narrow()?),
    }
    Ok(())
}

/// Also as spreadsheets and R write one, where that is sure to be exact.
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
    (scaled % divisor == 0 && !may_be_rounded).then(|| (scaled / divisor).try_into().ok())?
}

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
