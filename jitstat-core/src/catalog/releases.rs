//! OpenJ9's releases and their protocols, and what traffic says about the one that made it.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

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

impl Release {
    /// Oldest first.
    pub fn all() -> &'static [Self] {
        &RELEASES
    }

    pub(crate) fn speaking(protocol: Protocol) -> impl Iterator<Item = &'static Self> {
        Self::all().iter().filter(move |release| release.protocol == protocol)
    }

    /// Finds `0.56` or `0.56.0`. A point release numbers as its `.0` does.
    pub fn named(version: &str) -> Result<&'static Self, String> {
        let wanted = Self::number(version);
        let found = Self::all()
            .iter()
            .find(|release| release.versions.iter().any(|version| Self::number(version) == wanted));
        found.ok_or_else(|| {
            let known: Vec<_> = Self::all().iter().flat_map(Self::series).collect();
            let (oldest, newest) = (known.first().unwrap_or(&""), known.last().unwrap_or(&""));
            format!(
                "{} is not a known OpenJ9 release ({oldest} to {newest}); for another build, give its JDK with --types",
                quoted(version)
            )
        })
    }

    /// The 0 and 56 of `0.56` or `0.56.1`.
    fn number(version: &str) -> Option<(u16, u16)> {
        let parts: Option<Vec<u16>> = version.split('.').map(|part| part.parse().ok()).collect();
        match parts?[..] {
            [major, minor] | [major, minor, _] => Some((major, minor)),
            _ => None,
        }
    }

    /// Its versions without point releases: `0.28`, `0.29`.
    pub(super) fn series(&self) -> impl Iterator<Item = &'static str> {
        self.versions.iter().filter_map(|version| version.strip_suffix(".0"))
    }
}

/// Applies the changes in `releases.txt`, one release after the other.
///
/// The file is compiled in, and tests hold every numbering to OpenJ9's, so a wrong line fails there.
fn replay(changes: &'static str) -> Vec<Release> {
    let mut releases: Vec<Release> = Vec::new();
    // Where the next type is added. Past the end means at the end.
    let mut cursor = 0;
    for line in changes.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let ["release", protocol, versions @ ..] = &words[..] {
            let Ok(protocol) = protocol.parse() else { continue };
            let mut types = releases.last().map(|last| last.types.clone()).unwrap_or_default();
            for entry in &mut types.entries {
                entry.id = None;
            }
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

/// A version of JITServer's protocol, such as 1.89.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Protocol {
    pub major: u8,
    pub minor: u16,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (major, minor) = text.split_once('.')?;
            Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
        };
        parse().ok_or_else(|| format!("{} is not a protocol version like 1.89", quoted(text)))
    }
}

/// As much as is known of which numbering is meant. Newer editions sort last.
///
/// Its text is that of a trace's first line: `protocol=1.53 java=8 release=0.41.0`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Edition {
    pub protocol: Option<Protocol>,
    pub release: Option<String>,
    pub java: Option<u16>,
}

impl Edition {
    /// Names the release only where the protocol version does not.
    pub fn of(release: &Release, java: Option<u16>) -> Self {
        let ambiguous = Release::speaking(release.protocol).count() > 1;
        let version =
            if ambiguous { release.versions.first().map(ToString::to_string) } else { None };
        Self { protocol: Some(release.protocol), release: version, java }
    }

    /// Takes one `key=value` pair, and ignores a key that it does not know.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "protocol" => self.protocol = Some(value.parse()?),
            "release" if Release::number(value).is_some() => self.release = Some(value.to_owned()),
            "release" => return Err(format!("{} is not a release like 0.56", quoted(value))),
            "java" => {
                let wrong = |_| format!("{} is not a Java version like 17", quoted(value));
                self.java = Some(value.parse().map_err(wrong)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// For people: `OpenJ9 0.56 (protocol 1.89), Java 8`. Empty if nothing is known.
    pub fn describe(&self) -> String {
        let releases = match (&self.release, self.protocol) {
            (Some(release), _) => vec![release.trim_end_matches(".0")],
            (None, Some(protocol)) => {
                Release::speaking(protocol).flat_map(Release::series).collect()
            }
            (None, None) => Vec::new(),
        };
        let version = match (releases.join("/").as_str(), self.protocol) {
            ("", None) => None,
            ("", Some(protocol)) => Some(format!("protocol {protocol}")),
            (releases, None) => Some(format!("OpenJ9 {releases}")),
            (releases, Some(protocol)) => Some(format!("OpenJ9 {releases} (protocol {protocol})")),
        };
        let java = self.java.map(|java| format!("Java {java}"));
        version.into_iter().chain(java).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = [
            self.protocol.map(|protocol| format!("protocol={protocol}")),
            self.java.map(|java| format!("java={java}")),
            self.release.as_ref().map(|release| format!("release={release}")),
        ];
        f.write_str(&pairs.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

impl From<Edition> for String {
    fn from(edition: Edition) -> Self {
        edition.to_string()
    }
}

impl TryFrom<String> for Edition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut edition = Self::default();
        for (key, value) in text.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            edition.set(key, value)?;
        }
        Ok(edition)
    }
}
