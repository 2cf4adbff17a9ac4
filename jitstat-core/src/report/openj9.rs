//! OpenJ9's own table, byte for byte as 0.33 and later print it.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::bail;

use super::Side;
use crate::catalog;
use crate::catalog::{Edition, Name, Naming, Outcome, Role};
use crate::fmt::{counted, printable};
use crate::observation::Sender;
use crate::snapshot::{Measure, Row, Snapshot, Table, Tally, total};

const TITLE: &str = "JITServer Message Type Statistics:";
const STOCK_HEADING: &str = "Type# #called\t\tTypeName";
const SIZED_HEADING: &str = "Type# #called\t\tMax\t\tMin\t\tMean\t\tStdDev\t\tSum\t\tTypeName";

pub fn render(
    snapshot: &Snapshot,
    side: Option<Side>,
    notes: &mut Vec<String>,
) -> anyhow::Result<String> {
    let (sender, table) = choose(&snapshot.total, side)?;
    let sized = table.sized && table.types.values().all(|row| size_columns(row).is_some());
    let mut text = format!("{TITLE}\n{}\n", if sized { SIZED_HEADING } else { STOCK_HEADING });
    for (id, name) in assign_ids(snapshot, table, notes) {
        let Some(row) = table.types.get(name) else { continue };
        let sizes = size_columns(row).filter(|_| sized).unwrap_or_default();
        let name = row.printed.as_ref().and_then(|printed| printed.name.as_ref()).unwrap_or(name);
        writeln!(text, "#{id:04} {:7}{sizes}\t\t{}", row.count, printable(name))?;
    }
    for line in table.footer.clone().unwrap_or_else(|| footer(table, sender)) {
        writeln!(text, "{}", printable(&line))?;
    }
    Ok(text)
}

fn choose(tally: &Tally, side: Option<Side>) -> anyhow::Result<(Option<Sender>, &Table)> {
    let wanted = side.map(Side::sender);
    let fits = |sender: Option<Sender>| wanted.is_none() || sender.is_none() || sender == wanted;
    match (tally.tables().find(|&(sender, _)| fits(sender)), wanted) {
        (Some((sender, table)), _) => Ok((sender.or(wanted), table)),
        (None, Some(sender)) => bail!(
            "the input has only the {sender}'s table; leave --side out, or give --side {sender}"
        ),
        (None, None) => bail!("the input has no table"),
    }
}

fn size_columns(row: &Row) -> Option<String> {
    let sizes = row.sizes()?;
    let printed = row.printed.as_deref();
    let column = |printed: Option<&String>, computed: Option<f64>| match printed {
        Some(text) => Some(printable(text).into_owned()),
        None => Some(format!("{:.6}", computed?)),
    };
    let mean = column(printed.and_then(|printed| printed.mean.as_ref()), sizes.mean())?;
    let deviation =
        column(printed.and_then(|printed| printed.deviation.as_ref()), deviation(sizes))?;
    Some(format!(
        "\t{}.000000\t{}.000000\t{mean}\t{deviation}\t{}.000000",
        sizes.max?, sizes.min?, sizes.sum
    ))
}

/// OpenJ9's formula gives its last digit, for as long as a double holds its sum of squares exactly.
fn deviation(sizes: &Measure) -> Option<f64> {
    let squares = sizes.squares?;
    if sizes.min == sizes.max || sizes.count < 2 || squares >> f64::MANTISSA_DIGITS > 0 {
        return sizes.deviation();
    }
    let (count, sum) = (sizes.count as f64, sizes.sum as f64);
    Some(((squares as f64 - sum * sum / count).max(0.0) / (count - 1.0)).sqrt())
}

/// The totals of a fragment are unknown, so it has no footer.
fn footer(table: &Table, sender: Option<Sender>) -> Vec<String> {
    if table.partial {
        return Vec::new();
    }
    let count = |role: Role| {
        let rows = table.types.iter().filter(|(name, _)| Role::of(name) == role);
        total(rows.map(|(_, row)| row.count))
    };
    let (compilations, from_aot_cache) = match sender {
        Some(Sender::Client) => (count(Role::Request), 0),
        Some(Sender::Server) => {
            let cached = [Outcome::AotCacheHit, Outcome::AotStore].map(Role::Final).map(count);
            (count(Role::Final(Outcome::Code)), total(cached))
        }
        None => (0, 0),
    };
    let messages = table.messages();
    // OpenJ9 divides in single precision.
    let average = |divisor: u64| {
        format!("{:.6}", f64::from(table.requested_messages() as f32 / divisor as f32))
    };
    let mut lines = vec![format!("Total number of messages: {messages}")];
    lines.extend(table.bytes.map(|bytes| format!("Total amount of data received: {bytes} bytes")));
    if compilations > 0 {
        let average = average(compilations);
        lines.push(format!("Average number of messages per compilation: {average}"));
    }
    if from_aot_cache > 0 {
        let average = average(compilations.saturating_add(from_aot_cache));
        lines.push(format!("Average number of messages per compilation request (including AOT cache hits): {average}"));
    }
    lines
}

/// Gives each row an id, even where merged releases disagree. The newest numbering decides, and
/// the types that it lacks follow its last id.
fn assign_ids<'a>(
    snapshot: &Snapshot,
    table: &'a Table,
    notes: &mut Vec<String>,
) -> BTreeMap<u64, &'a Name> {
    let newest = snapshot.numberings.keys().next_back();
    let catalog =
        newest.filter(|edition| edition.protocol.is_some()).map(|e| Naming::default().declared(e));
    // The ids of each name, the newest first, and whether each is of the newest numbering.
    let mut seen = BTreeMap::<&Name, Vec<(bool, u32)>>::new();
    for (edition, ids) in snapshot.numberings.iter().rev() {
        // A file's names are also those of the messages that came before any version was stated.
        let is_of_file = *edition == Edition::default() && snapshot.has_names_from_a_file();
        for (id, name) in ids {
            seen.entry(name).or_default().push((Some(edition) == newest || is_of_file, *id));
        }
    }

    let mut by_id = BTreeMap::new();
    let mut without_id = Vec::new();
    let mut moved = false;
    for name in table.types.keys() {
        let seen = seen.get(name).map_or(&[][..], Vec::as_slice);
        let id = match (seen.first(), &catalog) {
            (Some(&(true, id)), _) | (Some(&(false, id)), None) => Some(id),
            (_, catalog) => catalog.as_ref().and_then(|c| c.id(name)).or(catalog::unnamed_id(name)),
        };
        if let Some(id) = id.map(u64::from).filter(|id| !by_id.contains_key(id)) {
            by_id.insert(id, name);
        } else {
            without_id.push(name);
        }
        moved |= seen.iter().any(|&(_, other)| Some(other) != id);
    }

    if moved {
        let described = newest.map(Edition::describe).filter(|text| !text.is_empty());
        let whose = described.map_or(String::new(), |text| format!(", {text}"));
        notes.push(format!(
            "the inputs number their types differently; ids are those of the newest{whose}"
        ));
    }
    if let types @ 1.. = without_id.iter().filter(|name| Role::of(name) != Role::Encrypted).count()
    {
        let types = counted(types as u64, "type");
        notes.push(format!("{types} without an id in this numbering are numbered after its last"));
    }
    if !without_id.is_empty() {
        let last = by_id.keys().copied().chain(catalog.map(|c| c.last_id().into())).max();
        by_id.extend((last.map_or(0, |last| last + 1)..).zip(without_id));
    }
    by_id
}
