//! Type names as one kind of file spells them.

use foldhash::HashMap;

use crate::catalog::Name;

/// Spells each name once. The recorder's limit on types bounds it.
pub struct Spellings {
    spell: fn(&str) -> String,
    known: HashMap<Box<str>, Name>,
}

impl Spellings {
    pub fn new(spell: fn(&str) -> String) -> Self {
        Self { spell, known: HashMap::default() }
    }

    #[inline]
    pub fn of(&mut self, name: &str) -> Name {
        match self.known.get(name) {
            Some(spelt) => spelt.clone(),
            None => self.known.entry(name.into()).or_insert((self.spell)(name).into()).clone(),
        }
    }
}
