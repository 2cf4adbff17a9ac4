//! Turns a table that has been read into a snapshot, and says what is wrong with it.

use super::draft::{Draft, DraftRow};
use super::item::{FooterKind, TableForm};
use super::known::is_known;
use super::names;
use super::row::SizeColumns;
use crate::catalog::{Name, Naming, Role};
use crate::fmt::{count, counted};
use crate::observation::{Sender, Source};
use crate::snapshot::{Loss, Measure, OVERFLOW_TYPE, Printed, Row, Snapshot, Table, total};

/// Up to 0.20 ids were scattered, and every compilation asked for one past this.
const EARLY_HIGH_ID: u16 = 300;
/// One unit of the last printed decimal.
const PRINTED_PRECISION: f64 = 1e-6;

pub fn snapshot(draft: Draft, naming: &Naming) -> Snapshot {
    let named = names::name_rows(&draft, naming);
    let mut snapshot = Snapshot { observed_by: [Source::Log].into(), ..Snapshot::default() };
    let table = table(&draft, &named.names);

    snapshot.notes.extend(named.notes.into_iter().map(str::to_owned));
    snapshot.notes.extend(contradicting_rows(&table));
    snapshot.notes.extend(shortfalls(&draft, &table));
    let losses = [(Loss::SkippedRows, draft.skipped), (Loss::OverflowMessages, draft.overflow)];
    let losses = losses.into_iter().filter(|&(_, amount)| amount > 0);
    snapshot.losses = losses.map(|(loss, amount)| (loss.key().to_owned(), amount)).collect();
    if !draft.rows.is_empty() {
        let ids = draft.rows.iter().map(|row| u32::from(row.id)).zip(named.names);
        snapshot.numberings.insert(named.edition, ids.collect());
    }
    let sender = sender(&table);
    *snapshot.total.table_mut(sender) = Some(table);
    snapshot
}

fn table(draft: &Draft, names: &[Name]) -> Table {
    let mut table = Table::default();
    for (typed, name) in draft.rows.iter().zip(names) {
        let row = row(typed, name);
        table.types.entry(name.clone()).and_modify(|kept| kept.add(&row)).or_insert(row);
    }
    if draft.overflow > 0 {
        let past_limit = Row { count: draft.overflow, ..Row::default() };
        table.types.entry(OVERFLOW_TYPE.into()).or_default().add(&past_limit);
    }
    let row_bytes = row_bytes(&table);
    table.sized = row_bytes.is_some() && (draft.has_rows() || draft.form == Some(TableForm::Sized));
    table.partial = is_partial(draft, table.messages());
    let stated_bytes = draft.footer_total(FooterKind::Bytes).filter(|_| !table.partial);
    table.bytes = stated_bytes.or(row_bytes.filter(|_| table.sized));
    let footer: Option<Vec<String>> = draft.footer.iter().map(|line| line.text.clone()).collect();
    table.footer = footer.filter(|lines| !lines.is_empty());
    table
}

fn row(typed: &DraftRow, name: &Name) -> Row {
    let printed = Printed {
        mean: typed.sizes.as_ref().map(|sizes| sizes.mean.clone()),
        deviation: typed.sizes.as_ref().map(|sizes| sizes.deviation.clone()),
        name: typed.name.clone().filter(|typed| typed != name),
    };
    Row {
        count: typed.count,
        sizes: typed.sizes.as_ref().map(|sizes| Measure {
            count: typed.count,
            sum: sizes.sum,
            squares: squares(typed.count, sizes),
            min: Some(sizes.min),
            max: Some(sizes.max),
            histogram: Vec::new(),
        }),
        printed: (printed != Printed::default()).then(|| Box::new(printed)),
    }
}

/// Solves the formula of the sample deviation for the sum of squares.
fn squares(count: u64, sizes: &SizeColumns) -> Option<u128> {
    let deviation = sizes.deviation.parse().ok().filter(|value: &f64| value.is_finite())?;
    let (count, sum_squared) = (u128::from(count), u128::from(sizes.sum).pow(2));
    let fraction = sum_squared.checked_rem(count)? as f64 / count as f64;
    let spread = deviation * deviation * (count - 1) as f64;
    (sum_squared / count).checked_add((spread + fraction).round() as u128)
}

fn row_bytes(table: &Table) -> Option<u64> {
    table.types.values().map(Row::bytes).collect::<Option<Vec<_>>>().map(total)
}

/// Only a footer shows that a table is whole, so tables from before there was one need other signs.
fn is_partial(draft: &Draft, messages: u64) -> bool {
    let looks_unbroken = draft.has_heading && !draft.has_omission;
    let is_whole = match draft.footer_total(FooterKind::Messages) {
        // Counters may move while the table is printed, but not by much.
        Some(stated) => stated == messages || looks_unbroken && messages >= stated - stated / 100,
        None => {
            let ends_well = draft.rows.last().is_some_and(|last| {
                last.id >= EARLY_HIGH_ID && last.name.as_deref().is_none_or(is_known)
            });
            let is_early = draft.has_title && draft.form == Some(TableForm::Early);
            is_early && looks_unbroken && ends_well && draft.rows.is_sorted_by_key(|row| row.id)
        }
    };
    !is_whole || draft.skipped > 0 || draft.has_cut_lines
}

/// Who sent the messages, if the types present tell and agree.
fn sender(table: &Table) -> Option<Sender> {
    let mut senders = table.types.keys().filter_map(|name| match &**name {
        "AOTCacheMap_request" => Some(Sender::Client),
        name => Role::of(name).sender(),
    });
    senders.next().filter(|&first| senders.all(|other| other == first))
}

fn contradicting_rows(table: &Table) -> Option<String> {
    let mut wrong = table.types.iter().filter(|(_, row)| is_consistent(row) == Some(false));
    let (first, _) = wrong.next()?;
    let rows = match wrong.count() {
        0 => format!("the row of {first} contradicts itself"),
        more => format!(
            "the rows of {first} and {} contradict themselves",
            counted(more as u64, "other type")
        ),
    };
    Some(format!(
        "{rows}, as happens when OpenJ9's counters lose updates; the figures are kept as printed"
    ))
}

/// `None` for a row without sizes.
fn is_consistent(row: &Row) -> Option<bool> {
    let sizes = row.sizes()?;
    let (min, max) = (sizes.min? as f64, sizes.max? as f64);
    let Some((mean, deviation)) = row.mean().zip(row.deviation()) else { return Some(false) };
    let mean_fits =
        (min..=max).contains(&mean) && (mean - sizes.mean()?).abs() <= PRINTED_PRECISION;
    Some(mean_fits && deviation <= max - min)
}

fn shortfalls(draft: &Draft, table: &Table) -> Vec<String> {
    let mut notes = Vec::new();
    if table.partial && !draft.has_rows() && draft.footer.is_empty() {
        notes.push("the table ends at its heading; stock servers of OpenJ9 0.22 to 0.32 print no more, so read a client's log".to_owned());
    } else if table.partial {
        notes.push("the table is a fragment, so types may be missing".to_owned());
    }
    if draft.has_cut_lines {
        notes.push("long lines were cut, as by a pager, so rows or their names are missing; save the log whole, as with journalctl --no-pager".to_owned());
    }
    let sums = [
        (FooterKind::Messages, Some(table.messages()), "message"),
        (FooterKind::Bytes, row_bytes(table).filter(|_| !table.partial), "byte"),
    ];
    for (kind, sum, unit) in sums {
        if let Some((sum, stated)) = sum.zip(draft.footer_total(kind)).filter(|(a, b)| a != b) {
            let (sum, stated) = (counted(sum, unit), count(stated));
            notes.push(format!("the table's rows add up to {sum}, but its footer says {stated}"));
        }
    }
    notes
}
