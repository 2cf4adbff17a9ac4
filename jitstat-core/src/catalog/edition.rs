//! What traffic says about the OpenJ9 that made it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Protocol, Release};
use crate::fmt::quoted;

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
        let version = release.versions.first().filter(|_| ambiguous).map(ToString::to_string);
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
