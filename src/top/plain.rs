//! One block of plain text for each interval, for a file or a pipe.

use std::io::{self, Write};
use std::thread;
use std::time::Instant;

use anyhow::Context;
use jitstat_core::fmt::{self, printable};
use jitstat_core::report::rates::{Throughput, read_at};
use jitstat_core::report::view::{Cell, Grid, RowKind, Section, left, right};
use jitstat_core::snapshot::Scope;

use super::readings::{Readings, Watched};
use super::state::TopState;
use super::table;

const WIDTH: usize = 100;
const TABLES: [&str; 3] = ["from-client", "from-server", "clients"];
const ROWS: usize = 5;

/// Prints `count` blocks, unless their reader goes before.
pub(crate) fn print_blocks(mut watched: Watched, count: u64) -> anyhow::Result<()> {
    let mut state = TopState::new(Readings::new((watched.read)(Scope::ClientTotals)?));
    let mut due = Instant::now();
    for _ in 0..count {
        due = watched.next_due(due);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        state.add_reading((watched.read)(Scope::ClientTotals));
        state.rebuild();
        match io::stdout().write_all(block(&watched.name, &state).as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to stdout")?,
        }
    }
    Ok(())
}

fn block(name: &str, state: &TopState) -> String {
    let readings = &state.readings;
    let time = fmt::or_unknown(read_at(readings.history.latest()), fmt::moment);
    let mut lines = vec![format!("{time}  {name}  {}", readings.connected())];
    lines.extend(state.alerts.iter().map(|alert| alert.text.clone()));
    if readings.history.latest().total.messages() == 0 {
        lines.extend(readings.history.latest().notes.iter().cloned());
    }
    let mut rates = Grid::new([left(""), right("per second"), right("total")]);
    for counter in Throughput::ALL {
        rates.push(
            [Cell::words(counter.label())].into_iter().chain(readings.history.cells(counter)),
        );
    }
    lines.extend(table::lines(&rates, WIDTH, ""));
    for Section { title, grid, .. } in state.tables.iter().filter(|it| TABLES.contains(&it.id)) {
        let items = grid.rows.iter().filter(|row| row.kind == RowKind::Item);
        lines.push(format!(
            "{title}, the busiest {} of {}:",
            ROWS.min(items.clone().count()),
            items.clone().count()
        ));
        let busiest = Grid { rows: items.take(ROWS).cloned().collect(), ..grid.clone() };
        lines.extend(table::lines(&busiest, WIDTH, "").iter().map(|line| format!("  {line}")));
    }
    lines.iter().map(|line| format!("{}\n", printable(line.trim_end()))).collect::<String>() + "\n"
}
