//! Turns a table that has been read into a snapshot: names its rows, finds the releases that
//! number them so, and says what is wrong with it.

use std::ops::RangeInclusive;
use std::ptr;

use super::line::{FooterKind, SizeColumns, TableForm, is_known};
use super::scanner::{LogRow, PartialTable};
use crate::catalog::{
    Edition, NEW_JAVA, Name, Naming, Numbering, OLD_JAVA, OVERFLOW_TYPE, Release, Role,
    SWAPPED_NAMES, unnamed, unnamed_id,
};
use crate::fmt::{count, counted};
use crate::observation::{Sender, Source};
use crate::snapshot::{Loss, Measure, Printed, Row, Snapshot, Table, total};

/// Up to 0.20 ids were scattered, and every compilation asked for one past this.
const EARLY_HIGH_ID: u16 = 300;
/// One unit of the last printed decimal.
const PRINTED_PRECISION: f64 = 1e-6;
/// In these protocols, of 0.30 to 0.61, OpenJ9 prints each of two types under the other's name.
const SWAPPING_MINORS: RangeInclusive<u16> = 34..=103;
/// Up to 0.21, sizes leave out the length of a frame.
const LAST_MINOR_WITH_SHORT_SIZES: u16 = 5;

pub fn snapshot(parsed: &PartialTable, naming: &Naming) -> Snapshot {
    let named = name_rows(parsed, naming);
    let mut snapshot = Snapshot { observed_by: [Source::Log].into(), ..Snapshot::default() };
    let table = table(parsed, &named.names);

    snapshot.notes.extend(named.notes.into_iter().map(str::to_owned));
    snapshot.notes.extend(contradicting_rows(&table));
    snapshot.notes.extend(shortfalls(parsed, &table));
    snapshot.add_loss(Loss::SkippedRows, parsed.skipped);
    snapshot.add_loss(Loss::OverflowMessages, parsed.overflow);
    if !parsed.rows.is_empty() {
        let ids = parsed.rows.iter().map(|row| u32::from(row.id)).zip(named.names);
        snapshot.numberings.insert(named.edition, ids.collect());
    }
    let sender = sender(&table);
    *snapshot.total.table_mut(sender) = Some(table);
    snapshot
}

fn table(parsed: &PartialTable, names: &[Name]) -> Table {
    let mut table = Table { crashes: parsed.process.is_crashing.into(), ..Table::default() };
    for (logged, name) in parsed.rows.iter().zip(names) {
        let row = row(logged, name);
        table.types.entry(name.clone()).and_modify(|kept| kept.add(&row)).or_insert(row);
    }
    if parsed.overflow > 0 {
        let past_limit = Row { count: parsed.overflow, ..Row::default() };
        table.types.entry(OVERFLOW_TYPE.into()).or_default().add(&past_limit);
    }
    let row_bytes = row_bytes(&table);
    table.sized =
        row_bytes.is_some() && (parsed.has_rows() || parsed.form == Some(TableForm::Sized));
    table.partial = is_partial(parsed, table.messages());
    let stated_bytes = if table.partial { None } else { parsed.footer_total(FooterKind::Bytes) };
    table.bytes = if table.sized { stated_bytes.or(row_bytes) } else { stated_bytes };
    let footer: Option<Vec<String>> = parsed.footer.iter().map(|line| line.text.clone()).collect();
    table.footer = footer.filter(|lines| !lines.is_empty());
    table
}

fn row(logged: &LogRow, name: &Name) -> Row {
    let printed = Printed {
        mean: logged.sizes.as_ref().map(|sizes| sizes.mean.clone()),
        deviation: logged.sizes.as_ref().map(|sizes| sizes.deviation.clone()),
        name: logged.name.clone().filter(|logged| logged != name),
    };
    Row {
        count: logged.count,
        sizes: logged.sizes.as_ref().map(|sizes| Measure {
            count: logged.count,
            sum: sizes.sum,
            squares: squares(logged.count, sizes),
            min: Some(sizes.min),
            max: Some(sizes.max),
            histogram: Vec::new(),
        }),
        printed: (printed != Printed::default()).then(|| Box::new(printed)),
        unrequested: None,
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
fn is_partial(parsed: &PartialTable, messages: u64) -> bool {
    let looks_unbroken = parsed.has_heading && !parsed.has_omission;
    let is_whole = match parsed.footer_total(FooterKind::Messages) {
        // Counters may move while the table is printed, but not by much.
        Some(stated) => stated == messages || looks_unbroken && messages >= stated - stated / 100,
        None => {
            let ends_well = parsed.rows.last().is_some_and(|last| {
                last.id >= EARLY_HIGH_ID && last.name.as_deref().is_none_or(is_known)
            });
            let is_early = parsed.has_title && parsed.form == Some(TableForm::Early);
            is_early && looks_unbroken && ends_well && parsed.rows.is_sorted_by_key(|row| row.id)
        }
    };
    !is_whole || parsed.skipped > 0 || parsed.has_cut_lines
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

fn shortfalls(parsed: &PartialTable, table: &Table) -> Vec<String> {
    let mut notes = Vec::new();
    if table.partial && !parsed.has_rows() && parsed.footer.is_empty() {
        notes.push("the table ends at its heading; stock servers of OpenJ9 0.22 to 0.32 print no more, so read a client's log".to_owned());
    } else if table.partial {
        notes.push("the table is a fragment, so types may be missing".to_owned());
    }
    if parsed.has_cut_lines {
        notes.push("long lines were cut, as by a pager, so rows or their names are missing; save the log whole, as with journalctl --no-pager".to_owned());
    }
    let sums = [
        (FooterKind::Messages, Some(table.messages()), "message"),
        (FooterKind::Bytes, if table.partial { None } else { row_bytes(table) }, "byte"),
    ];
    for (kind, sum, unit) in sums {
        if let Some((sum, stated)) = sum.zip(parsed.footer_total(kind)).filter(|(a, b)| a != b) {
            let (sum, stated) = (counted(sum, unit), count(stated));
            notes.push(format!("the table's rows add up to {sum}, but its footer says {stated}"));
        }
    }
    notes
}

#[derive(Default)]
struct NamedRows {
    /// One for each row.
    names: Vec<Name>,
    /// The newest that agrees with every row; empty if none does.
    edition: Edition,
    notes: Vec<&'static str>,
}

/// A table states no release, so its ids and names must tell.
fn name_rows(parsed: &PartialTable, naming: &Naming) -> NamedRows {
    let logged: Option<Vec<Name>> = parsed.rows.iter().map(|row| row.name.clone()).collect();
    let Some(mut names) = logged else { return name_by_id(parsed, naming) };
    let mut notes = Vec::new();

    let mut candidates = agreeing(parsed, naming, swaps);
    let swapping = candidates.iter().filter(|(release, _)| swaps(release)).count();
    if candidates.is_empty() {
        // jitstat's own tables follow the enum for every release.
        candidates = agreeing(parsed, naming, |_| false);
    } else if swapping == candidates.len() {
        names = names.iter().map(|name| swap(name).into()).collect();
    } else if swapping > 0 && names.iter().any(|name| SWAPPED_NAMES.contains(&&**name)) {
        notes.push("OpenJ9 0.30 to 0.61 swap the names of two method handle types, and the table may be of one of those; settle it with --openj9");
    }
    let is_early = |release: &Release| release.protocol.minor <= LAST_MINOR_WITH_SHORT_SIZES;
    if candidates.last().is_some_and(|(release, _)| is_early(release))
        && parsed.rows.iter().any(|row| row.sizes.is_some())
    {
        notes.push("up to OpenJ9 0.21, whose ids the table has, sizes leave out the 4-byte length of each message");
    }
    let mut edition = Edition::default();
    if !names.is_empty()
        && let Some(&(newest, java)) = candidates.last()
    {
        let javas = candidates.iter().filter(|(release, _)| ptr::eq(*release, newest)).count();
        let told = naming.java.filter(|&told| numbering_java(told) == java);
        edition = Edition::of(newest, told.or((javas == 1).then_some(java)));
    }
    NamedRows { names, edition, notes }
}

/// Only 0.20 prints no names, and its ids are too scattered to fit another build by chance.
fn name_by_id(parsed: &PartialTable, naming: &Naming) -> NamedRows {
    let ids = || parsed.rows.iter().map(|row| u32::from(row.id));
    let named = |numbering: &Numbering, notes| NamedRows {
        names: ids().map(|id| numbering.name(id).cloned().unwrap_or_else(|| unnamed(id))).collect(),
        edition: numbering.edition().clone(),
        notes,
    };
    if naming.release.is_some() || naming.types.is_some() {
        return named(&naming.unstated(None), Vec::new());
    }
    let oldest = Naming { release: Release::all().first(), ..Naming::default() }.unstated(None);
    if parsed.has_cut_lines {
        let note = "warning: no name is left, so types are shown by id; name them with --openj9 and --java";
        named(&Numbering::default(), vec![note])
    } else if parsed.has_heading && ids().all(|id| oldest.name(id).is_some()) {
        let note = "the table prints no names, as only OpenJ9 0.20 does, so its types have that release's names";
        named(&oldest, vec![note])
    } else {
        let note = "warning: the table prints no names, so types are shown by id; name them with --openj9 0.20 or --types";
        named(&Numbering::default(), vec![note])
    }
}

/// The releases, oldest first, and Java versions that give every row its id. If the user's choice
/// is among them, only that.
fn agreeing(
    parsed: &PartialTable,
    naming: &Naming,
    swaps: fn(&Release) -> bool,
) -> Vec<(&'static Release, u16)> {
    let agrees = |&(release, java): &(&Release, u16)| {
        let names = release.types.names(java);
        parsed.rows.iter().all(|row| {
            let logged = row.name.as_deref().unwrap_or_default();
            let meant = if swaps(release) { swap(logged) } else { logged };
            unnamed_id(logged).is_some()
                || names.get(usize::from(row.id)).and_then(Option::as_deref) == Some(meant)
        })
    };
    let all = Release::all().iter().flat_map(|release| [(release, OLD_JAVA), (release, NEW_JAVA)]);
    let mut candidates: Vec<_> = all.filter(agrees).collect();
    let is_chosen = |&(release, java): &(&Release, u16)| {
        naming.release.is_none_or(|chosen| ptr::eq(chosen, release))
            && naming.java.is_none_or(|chosen| numbering_java(chosen) == java)
    };
    if candidates.iter().any(is_chosen) {
        candidates.retain(is_chosen);
    }
    candidates
}

/// The Java version that stands for all that number their types like `java`.
fn numbering_java(java: u16) -> u16 {
    if java < NEW_JAVA { OLD_JAVA } else { NEW_JAVA }
}

fn swaps(release: &Release) -> bool {
    SWAPPING_MINORS.contains(&release.protocol.minor)
}

fn swap(name: &str) -> &str {
    match SWAPPED_NAMES {
        [a, b] | [b, a] if name == a => b,
        _ => name,
    }
}
