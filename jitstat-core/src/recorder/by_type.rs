//! A table by type that needs no hashing, since a message is looked up in several.

use crate::conversation::TypeIndex;

/// A type that is absent takes two bytes.
#[derive(Clone, Debug, Default)]
pub struct ByType<T> {
    /// By index: the type's place in `entries`, if that entry is its own.
    places: Vec<u16>,
    entries: Vec<(TypeIndex, T)>,
}

impl<T: Default> ByType<T> {
    #[inline]
    pub fn get_or_default(&mut self, index: TypeIndex) -> &mut T {
        let place = self.places.get(usize::from(index.0)).map_or(0, |&place| usize::from(place));
        match self.entries.get(place) {
            Some((known, _)) if *known == index => &mut self.entries[place].1,
            _ => self.insert(index),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (TypeIndex, &T)> {
        self.entries.iter().map(|(index, value)| (*index, value))
    }

    #[cold]
    fn insert(&mut self, index: TypeIndex) -> &mut T {
        self.places.resize(self.places.len().max(usize::from(index.0) + 1), 0);
        self.places[usize::from(index.0)] = self.entries.len() as u16;
        &mut self.entries.push_mut((index, T::default())).1
    }
}
