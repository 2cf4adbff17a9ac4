//! Gives each distinct message type a small index, whatever numbering it came in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::catalog::{self, Edition, Name, Numbering, Role};
use crate::stats::OVERFLOW_TYPE;
use crate::tracepoints::tracepoint;

const MAX_FAMILIES: usize = 64;
const MAX_EDITIONS: usize = 128;
/// For types without a prefix, and those past [`MAX_FAMILIES`].
const NO_FAMILY: &str = "Misc";

/// All that recording needs to know about a type, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(4))]
pub struct Kind {
    pub index: u16,
    pub role: Role,
    pub family: u8,
}

impl Kind {
    pub const OVERFLOW_INDEX: u16 = 0;
}

#[derive(Debug)]
pub struct Types {
    /// Readable without a lock.
    slots: Box<[OnceLock<Slot>]>,
    families: [OnceLock<Name>; MAX_FAMILIES],
    index: RwLock<Index>,
}

#[derive(Debug)]
struct Slot {
    name: Name,
    kind: Kind,
    /// An id whose name may yet be learnt.
    awaited: Option<(Arc<Numbering>, u32)>,
}

#[derive(Debug, Default)]
struct Index {
    used: usize,
    by_name: HashMap<Name, Kind>,
    /// By the numbering's address, which its slot keeps alive.
    awaited: HashMap<(usize, u32), Kind>,
    ids: BTreeMap<Edition, HashMap<u16, u32>>,
    doubts: BTreeSet<String>,
}

/// The names of all types at one moment.
pub struct Names {
    pub by_index: Vec<Name>,
    pub numberings: BTreeMap<Edition, BTreeSet<(u32, Name)>>,
    pub doubts: BTreeSet<String>,
}

impl Types {
    pub fn new(limit: u16) -> Self {
        let types = Self {
            slots: (0..=limit).map(|_| OnceLock::new()).collect(),
            families: std::array::from_fn(|_| OnceLock::new()),
            index: RwLock::default(),
        };
        types.families[0].get_or_init(|| NO_FAMILY.into());
        types.intern(&mut types.index.write(), OVERFLOW_TYPE);
        types
    }

    pub fn by_id(&self, numbering: &Arc<Numbering>, id: u32) -> Kind {
        let mut index = self.index.write();
        let name = numbering.name(id).cloned();
        let kind = match &name {
            Some(name) => self.intern(&mut index, name),
            None if numbering.is_pending() => return self.await_name(&mut index, numbering, id),
            None => self.intern(&mut index, &catalog::unnamed(id)),
        };
        index.remember(numbering, kind, id, name.is_some());
        Kind { role: numbering.role(id), ..kind }
    }

    /// For a name whose id is unknown or uncertain.
    pub fn by_name(&self, numbering: &Numbering, name: &str) -> Kind {
        let id = numbering.id(name);
        if let (None, Some(&kind)) = (id, self.index.read().by_name.get(name)) {
            return kind;
        }
        let mut index = self.index.write();
        let kind = self.intern(&mut index, name);
        if let Some(id) = id {
            index.remember(numbering, kind, id, false);
        }
        kind
    }

    pub fn kind(&self, index: u16) -> Kind {
        self.slot(index).map(|slot| slot.kind).unwrap_or_default()
    }

    pub fn name(&self, index: u16) -> Name {
        self.slot(index).map_or_else(|| OVERFLOW_TYPE.into(), |slot| slot.name.clone())
    }

    pub fn name_text(&self, index: u16) -> &str {
        self.slot(index).map_or(OVERFLOW_TYPE, |slot| &slot.name)
    }

    pub fn family_name(&self, family: usize) -> Name {
        let name = self.families.get(family).and_then(OnceLock::get);
        name.cloned().unwrap_or_else(|| NO_FAMILY.into())
    }

    pub fn names(&self) -> Names {
        let index = self.index.read();
        let mut names = Names {
            by_index: Vec::new(),
            numberings: BTreeMap::new(),
            doubts: index.doubts.clone(),
        };
        for slot in self.slots.iter().map_while(OnceLock::get) {
            let mut name = slot.name.clone();
            if let Some((pending, id)) = &slot.awaited {
                let numbering = pending.settled().unwrap_or(pending);
                match numbering.name(*id) {
                    Some(learnt) => name = learnt.clone(),
                    None => names.doubts.extend(numbering.doubt().map(str::to_owned)),
                }
                let ids = names.numberings.entry(numbering.edition().clone()).or_default();
                ids.insert((*id, name.clone()));
            }
            names.by_index.push(name);
        }
        for (edition, ids) in &index.ids {
            let named = ids.iter().map(|(&index, &id)| (id, self.name(index)));
            names.numberings.entry(edition.clone()).or_default().extend(named);
        }
        names
    }

    fn slot(&self, index: u16) -> Option<&Slot> {
        self.slots.get(usize::from(index))?.get()
    }

    fn intern(&self, index: &mut Index, name: &str) -> Kind {
        if let Some(&kind) = index.by_name.get(name) {
            return kind;
        }
        let role = Role::of(name);
        let Some(slot) = self.add(index, name, role, None) else {
            return Kind { role, ..self.kind(Kind::OVERFLOW_INDEX) };
        };
        index.by_name.insert(slot.name.clone(), slot.kind);
        slot.kind
    }

    fn await_name(&self, index: &mut Index, numbering: &Arc<Numbering>, id: u32) -> Kind {
        let key = (Arc::as_ptr(numbering).addr(), id);
        if let Some(&kind) = index.awaited.get(&key) {
            return kind;
        }
        let awaited = Some((numbering.clone(), id));
        let Some(slot) = self.add(index, &catalog::unnamed(id), numbering.role(id), awaited) else {
            return self.kind(Kind::OVERFLOW_INDEX);
        };
        index.awaited.insert(key, slot.kind);
        slot.kind
    }

    fn add(
        &self,
        index: &mut Index,
        name: &str,
        role: Role,
        awaited: Option<(Arc<Numbering>, u32)>,
    ) -> Option<&Slot> {
        let Some(free) = self.slots.get(index.used) else {
            let consequence = "further ones are counted in one row; see --max-types";
            tracepoint!(limit_reached("message types", self.slots.len() - 1, consequence));
            return None;
        };
        let kind = Kind { index: index.used as u16, role, family: self.family_of(name) };
        tracepoint!(resized("the table of types", index.used, index.used + 1));
        index.used += 1;
        Some(free.get_or_init(|| Slot { name: name.into(), kind, awaited }))
    }

    fn family_of(&self, name: &str) -> u8 {
        let family = catalog::family(name).unwrap_or(NO_FAMILY);
        let claims = |slot: &OnceLock<Name>| **slot.get_or_init(|| family.into()) == *family;
        self.families.iter().position(claims).unwrap_or(0) as u8
    }
}

impl Index {
    fn remember(&mut self, numbering: &Numbering, kind: Kind, id: u32, certain: bool) {
        if let Some(doubt) = numbering.doubt().filter(|_| !certain)
            && self.doubts.len() < MAX_EDITIONS
            && !self.doubts.contains(doubt)
        {
            self.doubts.insert(doubt.to_owned());
        }
        if !self.ids.contains_key(numbering.edition()) && self.ids.len() < MAX_EDITIONS {
            self.ids.insert(numbering.edition().clone(), HashMap::default());
        }
        if let Some(ids) = self.ids.get_mut(numbering.edition())
            && kind.index != Kind::OVERFLOW_INDEX
        {
            ids.entry(kind.index).or_insert(id);
        }
    }
}
