//! Reads sets of words to which a later release may have added. The file's reader names those.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, Deserializer};

/// The variant that `word` names.
pub fn known<K: DeserializeOwned>(word: &str) -> Option<K> {
    K::deserialize(StrDeserializer::<Error>::new(word)).ok()
}

/// Leaves unknown words out.
pub fn known_set<'de, D: Deserializer<'de>, K: DeserializeOwned + Ord>(
    input: D,
) -> Result<BTreeSet<K>, D::Error> {
    Ok(BTreeSet::<String>::deserialize(input)?.iter().filter_map(|word| known(word)).collect())
}

/// Adds the entries with an unknown key to that of `other`.
pub fn known_keys<K: DeserializeOwned + Ord + Copy, V>(
    entries: BTreeMap<String, V>,
    other: K,
    add: impl Fn(&mut V, &V),
) -> BTreeMap<K, V> {
    let mut sums = BTreeMap::new();
    for (word, value) in entries {
        let key = known(&word).unwrap_or(other);
        sums.entry(key).and_modify(|sum| add(sum, &value)).or_insert(value);
    }
    sums
}
