//! What traffic says about the OpenJ9 that made it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Release;
use crate::printable::quoted;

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
