//! The released numberings, rebuilt from the changes in `releases.txt`.

use std::sync::LazyLock;

use super::Protocol;
use super::type_list::{Entry, Javas, TypeList};
use crate::fmt::quoted;

static RELEASES: LazyLock<Vec<Release>> = LazyLock::new(|| replay(include_str!("releases.txt")));

/// One or more OpenJ9 releases that number their messages alike.
#[derive(Debug)]
pub struct Release {
    pub protocol: Protocol,
    /// Such as `0.28.0` and `0.29.1`.
    pub versions: Vec<&'static str>,
    pub types: TypeList,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{asked} is not a known OpenJ9 release ({known}); for another build, give its MessageTypes.hpp with --types"
)]
pub struct UnknownRelease {
    asked: String,
    known: String,
}

impl Release {
    /// Oldest first.
    pub fn all() -> &'static [Self] {
        &RELEASES
    }

    pub fn speaking(protocol: Protocol) -> impl Iterator<Item = &'static Self> {
        Self::all().iter().filter(move |release| release.protocol == protocol)
    }

    /// Finds `0.56` or `0.56.0`. A point release numbers as its `.0` does.
    pub fn named(version: &str) -> Result<&'static Self, UnknownRelease> {
        let wanted = Self::number(version);
        let found = Self::all()
            .iter()
            .find(|release| release.versions.iter().any(|version| Self::number(version) == wanted));
        found.ok_or_else(|| {
            let known: Vec<_> = Self::all().iter().flat_map(Self::series).collect();
            let (oldest, newest) = (known.first().unwrap_or(&""), known.last().unwrap_or(&""));
            UnknownRelease { asked: quoted(version), known: format!("{oldest} to {newest}") }
        })
    }

    /// The 0 and 56 of `0.56` or `0.56.1`.
    pub(super) fn number(version: &str) -> Option<(u16, u16)> {
        let parts: Option<Vec<u16>> = version.split('.').map(|part| part.parse().ok()).collect();
        match parts?[..] {
            [major, minor] | [major, minor, _] => Some((major, minor)),
            _ => None,
        }
    }

    /// Its versions without point releases: `0.28`, `0.29`.
    pub fn series(&self) -> impl Iterator<Item = &'static str> {
        self.versions.iter().filter_map(|version| version.strip_suffix(".0"))
    }
}

/// The file is compiled in, and tests hold every numbering to OpenJ9's, so a wrong line fails there.
fn replay(changes: &'static str) -> Vec<Release> {
    let mut releases: Vec<Release> = Vec::new();
    let mut cursor = 0;
    for line in changes.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let ["release", protocol, versions @ ..] = &words[..] {
            let Ok(protocol) = protocol.parse() else { continue };
            let mut types = releases.last().map(|last| last.types.clone()).unwrap_or_default();
            types.entries.iter_mut().for_each(|entry| entry.id = None);
            cursor = usize::MAX;
            releases.push(Release { protocol, versions: versions.to_vec(), types });
        }
        let Some(release) = releases.last_mut() else { continue };
        let entries = &mut release.types.entries;
        match words[..] {
            ["-", name] => entries.retain(|entry| &*entry.name != name),
            ["@", name] => {
                let position = entries.iter().position(|entry| &*entry.name == name);
                cursor = position.map_or(usize::MAX, |position| position + 1);
            }
            ["+", name, ref detail @ ..] => {
                let javas = if detail == ["old-java"] { Javas::Old } else { Javas::All };
                let id = detail.first().and_then(|id| id.parse().ok());
                cursor = cursor.min(entries.len());
                entries.insert(cursor, Entry { name: name.into(), javas, id });
                cursor += 1;
            }
            _ => {}
        }
    }
    releases
}
