//! Gives each distinct message type a small index, whatever numbering it came in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::catalog::{self, CATALOG, Edition, Name, Numbering, OVERFLOW_TYPE, Role, Trust};
use crate::conversation::{MessageType, PhaseTimes, TypeIndex};
use crate::observation::Source;
use crate::snapshot::{Family, Phases, Worker};

const MAX_FAMILIES: usize = 64;
const MAX_EDITIONS: usize = 128;
/// For types without a prefix, and those past [`MAX_FAMILIES`].
const NO_FAMILY: &str = "Misc";
/// Ids from here on hold a type's index, for names that a numbering lacks.
const FIRST_NAMED_ID: u32 = 1 << 31;

pub(super) const OVERFLOW: TypeIndex = TypeIndex(0);

type NamedIds = BTreeSet<(u32, Name)>;

#[derive(Debug, Default)]
pub struct TypeTable {
    limit: u16,
    /// A type found no room, and observers have yet to hear of it.
    has_overflowed: bool,
    entries: Vec<TypeEntry>,
    families: Vec<Name>,
    by_name: HashMap<Name, TypeIndex>,
    /// By the address of the pending numbering, which the entry keeps alive, and the id.
    unsettled: HashMap<(usize, u32), TypeIndex>,
    /// The id that each type had in each numbering.
    ids: BTreeMap<Edition, HashMap<TypeIndex, u32>>,
    doubts: BTreeSet<String>,
    /// As in a snapshot.
    pub(super) names_from: BTreeSet<Name>,
}

#[derive(Debug)]
struct TypeEntry {
    name: Name,
    family: u8,
    /// An id whose name may yet be learnt.
    pending: Option<(Arc<Numbering>, u32)>,
}

impl TypeTable {
    pub(super) fn new(limit: u16) -> Self {
        let mut table = Self { limit, families: vec![NO_FAMILY.into()], ..Self::default() };
        table.intern(OVERFLOW_TYPE);
        table
    }

    /// The best name that is known by now. Two indexes share one if either learnt it late.
    pub fn name(&self, index: TypeIndex) -> &Name {
        let entry = &self.entries[usize::from(index.0)];
        let learnt =
            entry.pending.as_ref().and_then(|(numbering, id)| numbering.settled()?.name(*id));
        learnt.unwrap_or(&entry.name)
    }

    /// The names that have been learnt for ids such as `#0075`, where an id has only one.
    pub(super) fn learnt_names(&self) -> BTreeMap<Name, Name> {
        let mut names = BTreeMap::<Name, Name>::new();
        for (entry, index) in self.entries.iter().zip(0..=u16::MAX) {
            let now = self.name(TypeIndex(index));
            let known = names.entry(entry.name.clone()).or_insert_with(|| now.clone());
            if known != now {
                *known = entry.name.clone();
            }
        }
        names.retain(|old, new| old != new);
        names
    }

    /// The phases of one connection, with the names of their families.
    pub(super) fn phases(&self, times: &PhaseTimes) -> Phases {
        let used = self
            .families
            .iter()
            .zip(&times.queries)
            .filter(|(_, (_, round_trips))| *round_trips > 0);
        let families = used.map(|(name, &(wait, round_trips))| {
            (name.clone(), Family { wait_us: wait.0, round_trips })
        });
        let (server_us, other_us) = (times.server.map(|it| it.0), times.other.map(|it| it.0));
        let worker =
            Worker { start: times.start, server_us, other_us, families: families.collect() };
        let has_gaps = server_us.or(other_us).is_some() || !worker.families.is_empty();
        if has_gaps { worker.into() } else { Phases::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether a type has found no room since the last call.
    pub(super) fn take_overflow(&mut self) -> bool {
        std::mem::take(&mut self.has_overflowed)
    }

    pub(super) fn look_up(&mut self, numbering: &Arc<Numbering>, id: u32) -> MessageType {
        let (index, role) = match id.checked_sub(FIRST_NAMED_ID) {
            Some(index) => {
                let known =
                    u16::try_from(index).ok().filter(|&index| usize::from(index) < self.len());
                let index = known.map_or(OVERFLOW, TypeIndex);
                let name = self.name(index);
                (index, numbering.declared_role(name).unwrap_or_else(|| Role::of(name)))
            }
            None => (self.index_of_id(numbering, id), numbering.role(id)),
        };
        let family = self.entries[usize::from(index.0)].family;
        let trust = Trust::of(self.name(index));
        MessageType { index, role, trust, family, is_openj9: !numbering.is_assumed() }
    }

    /// Notes where the name of an id that was read from `source` is from.
    pub(super) fn note_origin(&mut self, numbering: &Numbering, id: u32, source: Source) {
        // Other sources may carry names, and every build agrees on the types that have a role.
        let is_from_catalog =
            matches!(source, Source::Capture | Source::Relay) && numbering.role(id) == Role::Query;
        let origin = numbering.file().cloned().or(is_from_catalog.then(|| CATALOG.into()));
        if numbering.name(id).is_some() && self.names_from.len() < MAX_EDITIONS {
            self.names_from.extend(origin);
        }
    }

    /// For a name whose id is unknown or uncertain.
    pub(super) fn id_for_name(&mut self, numbering: &Numbering, name: &str) -> u32 {
        let index = self.intern(name);
        if let Some(id) = numbering.id(name) {
            self.remember(numbering, index, id);
        }
        FIRST_NAMED_ID + u32::from(index.0)
    }

    /// The id and name of each type seen, by numbering; and why some have no name.
    pub(super) fn numberings(&self) -> (BTreeMap<Edition, NamedIds>, BTreeSet<String>) {
        let (mut numberings, mut doubts) = (BTreeMap::<_, BTreeSet<_>>::new(), self.doubts.clone());
        for (entry, index) in self.entries.iter().zip(0..=u16::MAX) {
            let Some((pending, id)) = &entry.pending else { continue };
            let numbering = pending.settled().unwrap_or(pending);
            doubts.extend(
                numbering.doubt().filter(|_| numbering.name(*id).is_none()).map(str::to_owned),
            );
            let name = self.name(TypeIndex(index)).clone();
            numberings.entry(numbering.edition().clone()).or_default().insert((*id, name));
        }
        for (edition, ids) in &self.ids {
            let named = ids.iter().map(|(&index, &id)| (id, self.name(index).clone()));
            numberings.entry(edition.clone()).or_default().extend(named);
        }
        (numberings, doubts)
    }

    fn index_of_id(&mut self, numbering: &Arc<Numbering>, id: u32) -> TypeIndex {
        let name = numbering.name(id);
        if name.is_none() && numbering.is_pending() {
            let key = (Arc::as_ptr(numbering).addr(), id);
            let known = self.unsettled.get(&key).copied();
            let index =
                known.or_else(|| self.add(catalog::unnamed(id), Some((numbering.clone(), id))));
            self.unsettled.extend(index.map(|index| (key, index)));
            return index.unwrap_or(OVERFLOW);
        }
        let index = self.intern(&name.cloned().unwrap_or_else(|| catalog::unnamed(id)));
        if name.is_none() && self.doubts.len() < MAX_EDITIONS {
            self.doubts.extend(numbering.doubt().map(str::to_owned));
        }
        self.remember(numbering, index, id);
        index
    }

    fn intern(&mut self, name: &str) -> TypeIndex {
        if let Some(&index) = self.by_name.get(name) {
            return index;
        }
        let name = Name::from(name);
        let Some(index) = self.add(name.clone(), None) else { return OVERFLOW };
        self.by_name.insert(name, index);
        index
    }

    /// `None` past the limit.
    fn add(&mut self, name: Name, pending: Option<(Arc<Numbering>, u32)>) -> Option<TypeIndex> {
        let Some(index) = u16::try_from(self.len()).ok().filter(|&index| index <= self.limit)
        else {
            self.has_overflowed = true;
            return None;
        };
        let family = catalog::family(&name).unwrap_or(NO_FAMILY);
        if self.families.len() < MAX_FAMILIES
            && !self.families.iter().any(|known| **known == *family)
        {
            self.families.push(family.into());
        }
        let family = self.families.iter().position(|known| **known == *family).unwrap_or(0) as u8;
        self.entries.push(TypeEntry { name, family, pending });
        Some(TypeIndex(index))
    }

    fn remember(&mut self, numbering: &Numbering, index: TypeIndex, id: u32) {
        let edition = numbering.stated_edition();
        let has_an_id = index != OVERFLOW && numbering.role(id) != Role::Encrypted;
        if has_an_id && (self.ids.len() < MAX_EDITIONS || self.ids.contains_key(&edition)) {
            self.ids.entry(edition).or_default().entry(index).or_insert(id);
        }
    }
}
