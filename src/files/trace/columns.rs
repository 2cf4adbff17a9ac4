//! A trace's heading, and the rows that it describes.

use std::num::NonZeroU64;

use crate::catalog::MAX_NAME_BYTES;
use crate::observation::{Level, Observation, Sender};
use crate::printable::quoted;

const SEPARATORS: [u8; 4] = *b"\t,;|";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Column {
    Sender,
    Type,
    Bytes,
    Time,
    Client,
    Connection,
    Level,
    Status,
}

const NAMES: [(&str, Column); 8] = [
    ("sender", Column::Sender),
    ("type", Column::Type),
    ("bytes", Column::Bytes),
    ("time_us", Column::Time),
    ("client", Column::Client),
    ("connection", Column::Connection),
    ("level", Column::Level),
    ("status", Column::Status),
];
const REQUIRED: usize = 3;

pub struct Columns {
    separator: u8,
    /// `None` for a column that is not ours.
    order: Vec<Option<(&'static str, Column)>>,
    cells: csv::StringRecord,
}

impl Columns {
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

    /// Puts the row's type into `type_name`.
    pub fn parse(&mut self, line: &str, type_name: &mut String) -> Result<Observation, String> {
        split(line, self.separator, &mut self.cells);
        if self.cells.iter().skip(self.order.len()).any(|cell| !cell.trim().is_empty()) {
            let (cells, columns) = (self.cells.len(), self.order.len());
            return Err(format!("it has {cells} cells, but the heading has {columns}"));
        }
        let mut row = Observation::new(Sender::Client, 0, 0);
        for (index, known) in self.order.iter().enumerate() {
            let Some((name, column)) = *known else { continue };
            let cell = self.cells.get(index).unwrap_or("").trim();
            if !cell.is_empty() {
                let wrong =
                    |expected| format!("`{name}` is {}, but must be {expected}", quoted(cell));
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
    column: Column,
    cell: &str,
    row: &mut Observation,
    type_name: &mut String,
) -> Result<(), &'static str> {
    // A spreadsheet may add decimals. Three would look like a thousands separator, so are refused.
    let whole = [".0", ".00", ",0", ",00"]
        .iter()
        .find_map(|zeros| cell.strip_suffix(zeros))
        .unwrap_or(cell);
    let wide = || whole.parse::<u64>().or(Err("a whole number in plain digits"));
    let narrow =
        || whole.parse::<u32>().or(Err("a whole number from 0 to 4294967295, in plain digits"));
    match column {
        Column::Sender => {
            let sender =
                Sender::BOTH.into_iter().find(|sender| cell.eq_ignore_ascii_case(sender.name()));
            row.sender = sender.ok_or("client or server")?;
        }
        Column::Type if cell.len() > MAX_NAME_BYTES => return Err("at most 256 bytes long"),
        Column::Type => cell.clone_into(type_name),
        Column::Bytes => row.bytes = narrow()?,
        Column::Time => row.time_us = Some(wide()?),
        Column::Client => row.client = NonZeroU64::new(wide()?),
        Column::Connection => row.connection = NonZeroU64::new(wide()?),
        Column::Level | Column::Status if cell == "-" => {}
        Column::Level => {
            let named =
                Level::ALL.into_iter().find(|level| cell.eq_ignore_ascii_case(level.name()));
            let numbered = || Level::ALL.get(narrow().ok()? as usize).copied();
            row.level = Some(named.or_else(numbered).ok_or("an optimisation level like warm")?);
        }
        Column::Status => row.status = Some(narrow()?),
    }
    Ok(())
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
