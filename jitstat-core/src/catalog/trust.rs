//! How long the answer to each type of query can be kept, going by the source of OpenJ9's client.

use std::sync::LazyLock;

use foldhash::HashMap;
use strum::{Display, EnumString};

use super::{OVERFLOW_TYPE, unnamed_id};

static LISTED: LazyLock<HashMap<&str, Trust>> = LazyLock::new(|| {
    let (mut listed, mut trust) = (HashMap::default(), Trust::UnknownType);
    for line in
        include_str!("trust.txt").lines().filter(|it| !it.is_empty() && !it.starts_with('#'))
    {
        match line.strip_suffix(':') {
            Some(heading) => trust = heading.parse().unwrap_or_default(),
            None => drop(listed.insert(line, trust)),
        }
    }
    listed
});

/// After the family's prefix.
const WRITING_VERBS: [&str; 10] = [
    "set",
    "addHint",
    "store",
    "mark",
    "report",
    "revert",
    "commit",
    "clear",
    "increase",
    "compareAndSwap",
];

/// What the repeats of a query type are worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Trust {
    All,
    Profile,
    #[strum(to_string = "by name")]
    ClassByName,
    #[strum(to_string = "within")]
    OneCompilation,
    #[strum(to_string = "junk")]
    JunkInAnswers,
    #[strum(to_string = "changing")]
    ChangingState,
    #[strum(to_string = "mirrors")]
    MakesMirrors,
    Writes,
    #[default]
    #[strum(to_string = "unknown")]
    UnknownType,
}

impl Trust {
    pub fn of(name: &str) -> Self {
        if let Some(&listed) = LISTED.get(name) {
            return listed;
        }
        match name.split_once('_').map_or("", |(_family, verb)| verb) {
            _ if unnamed_id(name).is_some() || name == OVERFLOW_TYPE => Self::UnknownType,
            verb if verb.contains("AndMirror") => Self::MakesMirrors,
            verb if WRITING_VERBS.iter().any(|it| verb.starts_with(it)) => Self::Writes,
            "fieldAttributes" | "staticAttributes" => Self::JunkInAnswers,
            _ => Self::OneCompilation,
        }
    }

    pub(crate) fn lasts_for_compilation(self) -> bool {
        !matches!(self, Self::ChangingState | Self::MakesMirrors | Self::Writes | Self::UnknownType)
    }

    /// Until a class is unloaded. A null may turn into something else later, unless it ends a list.
    pub(crate) fn lasts_for_client(self, name: &str, is_null: bool) -> bool {
        self == Self::Profile || (self == Self::All && (!is_null || name == "ClassEnv_iTableNext"))
    }

    /// Whether a kept answer will do, though the client would now give other bytes.
    pub(crate) fn tolerates_change(self) -> bool {
        matches!(self, Self::Profile | Self::JunkInAnswers)
    }

    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::All => "an answer holds until a class is unloaded",
            Self::Profile => {
                "a profile keeps growing, and a cache that fetches a whole method's saves first queries too"
            }
            Self::ClassByName => {
                "the server keeps the classes that it has found, and \"no such class\" holds for one compilation only"
            }
            Self::OneCompilation => {
                "an answer is not known to hold for longer than one compilation"
            }
            Self::JunkInAnswers => {
                "an answer holds for one compilation, and its uninitialised bytes make it seem to change"
            }
            Self::ChangingState => {
                "no answer holds: the query reads the heap, or state that changes"
            }
            Self::MakesMirrors => {
                "no answer holds: the client makes a new mirror each time, though the facts need not change"
            }
            Self::Writes => "no answer holds: the query changes something in the client",
            Self::UnknownType => "the type has no name, so what its repeats mean is unknown",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{OLD_JAVA, Release};

    #[test]
    fn every_listed_type_is_in_a_release_and_under_a_heading() {
        let names =
            Vec::from_iter(Release::all().iter().flat_map(|it| it.types.names(OLD_JAVA)).flatten());
        assert!(LISTED.len() > 60);
        for (&name, &trust) in LISTED.iter() {
            assert!(names.contains(&name.into()) && trust != Trust::UnknownType, "{name}");
        }
    }
}
