//! What a feed's type ids mean, looked up once each.

use std::sync::Arc;

use foldhash::HashMap;

use crate::catalog::{self, Name, Numbering};
use crate::stats::live::entry;
use crate::stats::live::types::{Kind, Types};

/// OpenJ9's highest id is 1,210, in 0.20. Higher ones are looked up each time.
const CACHED_IDS: u32 = 1280;
const CACHED_NAMES: usize = 512;
/// Ids from here on hold a type's index, for names that the numbering lacks.
const NAMED: u32 = 1 << 31;

pub struct Kinds {
    numbering: Arc<Numbering>,
    by_id: Vec<Option<Kind>>,
    ids_by_name: HashMap<Name, u32>,
}

impl Kinds {
    pub fn new(numbering: Arc<Numbering>) -> Self {
        Self { numbering, by_id: Vec::new(), ids_by_name: HashMap::default() }
    }

    pub fn numbering(&self) -> &Arc<Numbering> {
        &self.numbering
    }

    #[inline]
    pub fn adopt_settled_numbering(&mut self) {
        if let Some(settled) = self.numbering.settled() {
            *self = Self::new(settled.clone());
        }
    }

    pub fn id_of(&mut self, name: &str, types: &Types) -> u32 {
        let known = self.numbering.certain_id(name).or_else(|| self.ids_by_name.get(name).copied());
        if let Some(id) = known.or_else(|| catalog::unnamed_id(name)) {
            return id;
        }
        let id = NAMED + u32::from(types.by_name(&self.numbering, name).index);
        if self.ids_by_name.len() < CACHED_NAMES {
            self.ids_by_name.insert(name.into(), id);
        }
        id
    }

    /// By id: those that have been looked up.
    pub fn known(&self) -> &[Option<Kind>] {
        &self.by_id
    }

    #[inline]
    pub fn of(&mut self, id: u32, types: &Types) -> Kind {
        match self.by_id.get(id as usize) {
            Some(Some(kind)) => *kind,
            _ => self.look_up(id, types),
        }
    }

    #[cold]
    fn look_up(&mut self, id: u32, types: &Types) -> Kind {
        if let Some(index) = id.checked_sub(NAMED) {
            return types.kind(u16::try_from(index).unwrap_or(Kind::OVERFLOW_INDEX));
        }
        let kind = types.by_id(&self.numbering, id);
        if id < CACHED_IDS {
            *entry(&mut self.by_id, id as usize, "a feed's table of types") = Some(kind);
        }
        kind
    }
}
