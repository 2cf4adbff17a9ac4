//! One row for each sender and type. A cell that is unknown is empty.

use std::borrow::Cow;

use crate::observation::Sender;
use crate::printable::printable;
use crate::stats::{Measure, Query, Row, Tally};

const PERCENTILES: [u8; 3] = [50, 90, 99];
const HEADING: &str = "sender,type,count,bytes,min,max,mean,stddev,p50,p90,p99,per_compilation,\
    round_trips,wait_us,wait_p50_us,wait_p90_us,wait_p99_us,wait_max_us,compilations_asking,usually_after";

pub(super) fn render(tally: &Tally) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(HEADING.split(','))?;
    for (sender, table) in tally.tables() {
        let compilations = tally.compilation_count(sender);
        // A wait stands on the row of the query alone, so that the column can be summed.
        let timing = tally.timing.as_ref().filter(|_| sender == Some(Sender::Server));
        for (name, row) in &table.types {
            let mut cells =
                vec![sender.map_or("", Sender::name).to_owned(), text_cell(name).into_owned()];
            cells.extend(size_cells(row));
            cells.push(decimal(
                compilations.map(|compilations| row.count as f64 / compilations as f64),
            ));
            cells.extend(
                timing.and_then(|timing| timing.queries.get(name)).into_iter().flat_map(wait_cells),
            );
            cells.resize(HEADING.split(',').count(), String::new());
            writer.write_record(&cells)?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Untrusted text as a cell that no spreadsheet takes for a formula and no terminal obeys.
pub fn text_cell(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

fn size_cells(row: &Row) -> impl Iterator<Item = String> {
    let sizes = row.sizes();
    let exact =
        [Some(row.count), row.bytes(), sizes.and_then(|s| s.min), sizes.and_then(|s| s.max)];
    let moments = [row.mean(), row.deviation()];
    exact.map(whole).into_iter().chain(moments.map(decimal)).chain(percentiles(sizes))
}

fn wait_cells(query: &Query) -> impl Iterator<Item = String> {
    let wait = &query.wait_us;
    let before = query.usual_predecessor().map(|(name, _)| text_cell(name).into_owned());
    let totals = [wait.count, wait.sum].map(Some).map(whole);
    let rest = [whole(wait.max), whole(Some(query.compilations)), before.unwrap_or_default()];
    totals.into_iter().chain(percentiles(Some(wait))).chain(rest)
}

fn percentiles(measure: Option<&Measure>) -> [String; 3] {
    PERCENTILES.map(|percent| whole(measure.and_then(|measure| measure.percentile(percent))))
}

fn whole(value: Option<u64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn decimal(value: Option<f64>) -> String {
    value.map(|value| format!("{value:.6}")).unwrap_or_default()
}
