//! Names a table's rows, and finds the releases that number them so. A table states none.

use std::ops::RangeInclusive;
use std::ptr;

use super::draft::Draft;
use crate::catalog::{Edition, Name, Naming, Release, unnamed, unnamed_id};

/// In these protocols, of 0.30 to 0.61, OpenJ9 prints each of two types under the other's name.
const SWAPPING_MINORS: RangeInclusive<u16> = 34..=103;
const SWAPPED: [&str; 2] =
    ["VM_getMemberNameFieldKnotIndexFromMethodHandleKnotIndex", "VM_isMethodHandleExpectedType"];
/// One for each numbering: that of Java 8 and 11, and that of 17 and later.
const JAVAS: [u16; 2] = [8, 17];
/// Up to 0.21, sizes leave out the length of a frame.
const LAST_MINOR_WITH_SHORT_SIZES: u16 = 5;

#[derive(Debug, Default)]
pub struct NamedRows {
    /// For each row of the draft.
    pub names: Vec<Name>,
    /// The newest that agrees with every row; empty if none does.
    pub edition: Edition,
    pub notes: Vec<&'static str>,
}

pub fn name_rows(draft: &Draft, naming: &Naming) -> NamedRows {
    let typed: Option<Vec<Name>> = draft.rows.iter().map(|row| row.name.clone()).collect();
    let Some(mut names) = typed else { return name_by_id(draft, naming) };
    let mut notes = Vec::new();

    let mut candidates = agreeing(draft, naming, swaps);
    let swapping = candidates.iter().filter(|(release, _)| swaps(release)).count();
    if candidates.is_empty() {
        // jitstat's own tables follow the enum for every release.
        candidates = agreeing(draft, naming, |_| false);
    } else if swapping == candidates.len() {
        names.iter_mut().for_each(|name| *name = swap(name).into());
    } else if swapping > 0 && names.iter().any(|name| SWAPPED.contains(&&**name)) {
        notes.push("OpenJ9 0.30 to 0.61 swap the names of two method handle types, and the table may be of one of those; settle it with --openj9");
    }
    let is_early = |release: &Release| release.protocol.minor <= LAST_MINOR_WITH_SHORT_SIZES;
    if candidates.last().is_some_and(|(release, _)| is_early(release))
        && draft.rows.iter().any(|row| row.sizes.is_some())
    {
        notes.push("up to OpenJ9 0.21, whose ids the table has, sizes leave out the 4-byte length of each message");
    }
    let edition = candidates.last().filter(|_| !names.is_empty()).map(|&(newest, java)| {
        let javas = candidates.iter().filter(|(release, _)| ptr::eq(*release, newest)).count();
        let told = naming.java.filter(|&told| numbering_java(told) == java);
        Edition::of(newest, told.or((javas == 1).then_some(java)))
    });
    NamedRows { names, edition: edition.unwrap_or_default(), notes }
}

/// Only 0.20 prints no names, and its ids are too scattered to fit another build by chance.
fn name_by_id(draft: &Draft, naming: &Naming) -> NamedRows {
    let ids = || draft.rows.iter().map(|row| u32::from(row.id));
    let mut named = NamedRows::default();
    let mut numbering = naming.unstated(None);
    if naming.release.is_none() && naming.types.is_none() {
        let oldest = Naming { release: Release::all().first(), ..Naming::default() }.unstated(None);
        if draft.has_cut_lines {
            named.notes.push(
                "no name is left, so types are shown by id; name them with --openj9 and --java",
            );
            return NamedRows { names: ids().map(unnamed).collect(), ..named };
        } else if draft.has_heading && ids().all(|id| oldest.name(id).is_some()) {
            numbering = oldest;
            named.notes.push("the table prints no names, as only OpenJ9 0.20 does, so its types have that release's names");
        } else {
            named.notes.push("the table prints no names, so types are shown by id; name them with --openj9 0.20 or --types");
            return NamedRows { names: ids().map(unnamed).collect(), ..named };
        }
    }
    let name = |id| numbering.name(id).cloned().unwrap_or_else(|| unnamed(id));
    NamedRows { names: ids().map(name).collect(), edition: numbering.edition().clone(), ..named }
}

/// The releases, oldest first, and Java versions that give every row its id. If the user's choice
/// is among them, only that.
fn agreeing(
    draft: &Draft,
    naming: &Naming,
    swaps: fn(&Release) -> bool,
) -> Vec<(&'static Release, u16)> {
    let agrees = |&(release, java): &(&Release, u16)| {
        let names = release.types.names(java);
        draft.rows.iter().all(|row| {
            let typed = row.name.as_deref().unwrap_or_default();
            let meant = if swaps(release) { swap(typed) } else { typed };
            unnamed_id(typed).is_some()
                || names.get(usize::from(row.id)).and_then(Option::as_deref) == Some(meant)
        })
    };
    let all = Release::all().iter().flat_map(|release| JAVAS.map(|java| (release, java)));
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

fn numbering_java(java: u16) -> u16 {
    JAVAS[usize::from(java >= JAVAS[1])]
}

fn swaps(release: &Release) -> bool {
    SWAPPING_MINORS.contains(&release.protocol.minor)
}

fn swap(name: &str) -> &str {
    SWAPPED.iter().position(|swapped| *swapped == name).map_or(name, |index| SWAPPED[1 - index])
}
