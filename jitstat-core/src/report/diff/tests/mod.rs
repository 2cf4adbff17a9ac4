//! Runs made by hand, and what the comparison's JSON says of them.

mod formats;
mod matching;
mod rule;

use serde_json::Value;

use super::{ComparedRun, Comparison, DiffFormat, DiffOptions};
use crate::catalog::Role;
use crate::snapshot::{Measure, Row, Snapshot, Table, Tally};

/// A name, a count and a sum of sizes.
type TestRow<'a> = (&'a str, u64, u64);

fn table(rows: &[TestRow]) -> Table {
    let row = |&(name, count, sum): &TestRow| {
        let sizes = Some(Measure { count, sum, ..Measure::default() });
        (name.into(), Row { count, sizes, printed: None })
    };
    Table {
        bytes: Some(rows.iter().map(|(_, _, sum)| sum).sum()),
        sized: true,
        types: rows.iter().filter(|(_, count, _)| *count > 0).map(row).collect(),
        ..Table::default()
    }
}

/// A server's table. Each request has 100 bytes.
fn run(compilations: u64, rows: &[TestRow]) -> ComparedRun {
    let requests = (Role::REQUEST_NAME, compilations, 100 * compilations);
    let total =
        Tally { from_client: Some(table(&[&[requests], rows].concat())), ..Tally::default() };
    ComparedRun::new("run.log".to_owned(), Snapshot { total, ..Snapshot::default() })
}

fn edited(mut run: ComparedRun, edit: impl FnOnce(&mut Table)) -> ComparedRun {
    edit(run.snapshot.total.from_client.as_mut().unwrap());
    run
}

fn gate(percent: &str) -> DiffOptions {
    DiffOptions { fail_over: Some(percent.parse().unwrap()), ..DiffOptions::default() }
}

fn rendered(
    before: &[ComparedRun],
    after: &[ComparedRun],
    options: DiffOptions,
    format: DiffFormat,
) -> String {
    Comparison::new(before, after, options).unwrap().render(format, false).unwrap()
}

fn json_with(before: &[ComparedRun], after: &[ComparedRun], options: DiffOptions) -> Value {
    serde_json::from_str(&rendered(before, after, options, DiffFormat::Json)).unwrap()
}

fn json(before: ComparedRun, after: ComparedRun) -> Value {
    json_with(&[before], &[after], gate("25"))
}

fn ungated(before: ComparedRun, after: ComparedRun) -> Value {
    json_with(&[before], &[after], DiffOptions::default())
}

fn of_type<'a>(json: &'a Value, name: &str) -> &'a Value {
    json["types"].as_array().unwrap().iter().find(|entry| entry["type"] == name).unwrap()
}

fn mentions(json: &Value, words: &str) -> bool {
    format!("{} {}", json["warnings"], json["notes"]).contains(words)
}
