//! Gives each row of OpenJ9's table its id, even where merged releases disagree.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog;
use crate::catalog::{Name, Naming};
use crate::fmt::counted;
use crate::snapshot::{Snapshot, Table};

/// The newest numbering decides. Types that it lacks follow its last id.
pub fn assign<'a>(
    snapshot: &Snapshot,
    table: &'a Table,
    notes: &mut Vec<String>,
) -> BTreeMap<u64, &'a Name> {
    let newest = snapshot.numberings.keys().next_back();
    let catalog =
        newest.filter(|edition| edition.protocol.is_some()).map(|e| Naming::default().declared(e));
    let mut seen = BTreeMap::<&Name, Vec<(bool, u32)>>::new();
    for (edition, ids) in snapshot.numberings.iter().rev() {
        ids.iter().for_each(|(id, name)| {
            seen.entry(name).or_default().push((Some(edition) == newest, *id))
        });
    }

    let (mut by_id, mut homeless, mut moved) = (BTreeMap::new(), Vec::new(), false);
    for name in table.types.keys() {
        let seen = seen.get(name).map_or(&[][..], Vec::as_slice);
        let id = match (seen.first(), &catalog) {
            (Some(&(true, id)), _) | (Some(&(false, id)), None) => Some(id),
            (_, catalog) => catalog.as_ref().and_then(|c| c.id(name)).or(catalog::unnamed_id(name)),
        };
        match id.filter(|&id| !by_id.contains_key(&u64::from(id))) {
            Some(id) => drop(by_id.insert(u64::from(id), name)),
            None => homeless.push(name),
        }
        moved |= seen.iter().any(|&(_, other)| Some(other) != id);
    }

    if moved {
        let described = newest.map(catalog::Edition::describe).filter(|text| !text.is_empty());
        let whose = described.map_or(String::new(), |text| format!(", {text}"));
        notes.push(format!(
            "the inputs number their types differently; ids are those of the newest{whose}"
        ));
    }
    if !homeless.is_empty() {
        notes.push(format!(
            "{} without an id in this numbering are numbered after its last",
            counted(homeless.len() as u64, "type")
        ));
        let used: BTreeSet<u64> =
            by_id.keys().copied().chain(catalog.map(|c| c.last_id().into())).collect();
        by_id.extend((used.last().map_or(0, |last| last + 1)..).zip(homeless));
    }
    by_id
}
