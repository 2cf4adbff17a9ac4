//! Names what a later release wrote in this format, and this one does not know.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_ignored::Path;

use crate::catalog::{FailureReason, Outcome};
use crate::fmt::quoted;
use crate::observation::{Level, Source};
use crate::snapshot::Snapshot;
use crate::snapshot::vocabulary::known;

const MOST_NAMED: usize = 20;

/// Every word of a snapshot occurs in its total, so the rest is not looked at.
#[derive(Deserialize)]
struct Words {
    observed_by: BTreeSet<String>,
    total: TotalWords,
}

#[derive(Deserialize)]
struct TotalWords {
    compilations: Option<CompilationWords>,
}

#[derive(Default, Deserialize)]
struct CompilationWords {
    requested: BTreeMap<String, IgnoredAny>,
    ended: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
    failures: BTreeMap<String, IgnoredAny>,
}

/// The first JSON value of `text`, and what follows it.
pub fn parse(text: &[u8]) -> serde_json::Result<(Snapshot, &[u8])> {
    let mut keys = BTreeSet::new();
    let note_key = |path: Path<'_>| {
        if let Path::Map { key, .. } = path
            && keys.len() < MOST_NAMED
        {
            keys.insert(key);
        }
    };
    let json = || serde_json::Deserializer::from_slice(text);
    let mut snapshot: Snapshot = serde_ignored::deserialize(&mut json(), note_key)?;
    snapshot.unknown_keys = keys;

    let mut values = json().into_iter::<Words>();
    snapshot.notes.extend(values.next().transpose()?.into_iter().flat_map(notes));
    Ok((snapshot, text.get(values.byte_offset()..).unwrap_or_default()))
}

fn notes(words: Words) -> impl Iterator<Item = String> {
    let CompilationWords { requested, ended, failures } =
        words.total.compilations.unwrap_or_default();
    let levels: BTreeSet<_> = ended.values().chain([&requested]).flat_map(BTreeMap::keys).collect();
    let notes = [
        note::<Source>("sources", &words.observed_by, "are not listed"),
        note::<Level>("levels", levels, "count as unknown"),
        note::<FailureReason>("reasons for failure", failures.keys(), "count as not recorded"),
        note::<Outcome>("outcomes", ended.keys(), "are left out of how compilations ended"),
    ];
    notes.into_iter().flatten()
}

fn note<'a, K: DeserializeOwned>(
    kind: &str,
    words: impl IntoIterator<Item = &'a String>,
    effect: &str,
) -> Option<String> {
    let unknown = words.into_iter().filter(|word| known::<K>(word).is_none());
    let unknown: Vec<_> = unknown.take(MOST_NAMED).map(|word| quoted(word)).collect();
    let note =
        format!("{kind} that this release does not know {effect}; a newer jitstat keeps them");
    (!unknown.is_empty()).then(|| format!("{note}: {}", unknown.join(", ")))
}
