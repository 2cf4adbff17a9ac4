//! What the status of a `compilationFailure` means, by release.

use super::{Edition, Release};

/// OpenJ9's name for a status, such as `compilationCHTableCommitFailure`. `None` unless the edition
/// states a release that has it, or lies between two that agree.
pub fn status_name(edition: &Edition, status: u8) -> Option<&'static str> {
    let by_release = || Some(Release::named(edition.release.as_ref()?).ok()?.protocol);
    let protocol = edition.protocol.or_else(by_release)?;
    let released = || Release::all().iter().map(|release| release.protocol);
    let before = name_in(released().rfind(|&it| it <= protocol)?.minor, status)?;
    let after = name_in(released().find(|&it| it >= protocol)?.minor, status)?;
    (before == after).then_some(before)
}

/// The name of a status that was counted over several editions, if they all agree on it.
pub fn shared_status_name<'a>(
    editions: impl IntoIterator<Item = &'a Edition>,
    status: u8,
) -> Option<&'static str> {
    let names = editions.into_iter().map(|edition| status_name(edition, status));
    names.reduce(|a, b| a.filter(|_| a == b))?
}

fn name_in(minor: u16, status: u8) -> Option<&'static str> {
    let lines = include_str!("statuses.txt").lines().filter(|line| !line.starts_with('#'));
    let mut names = lines.filter_map(|line| {
        let (name, range) = line.split_once(' ').unwrap_or((line, ".."));
        let (from, to) = range.split_once("..")?;
        (from.parse().unwrap_or(0)..to.parse().unwrap_or(u16::MAX)).contains(&minor).then_some(name)
    });
    names.nth(status.into()).filter(|&name| name != "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edition(text: &str) -> Edition {
        text.to_owned().try_into().unwrap()
    }

    /// The values are those of each release's `control/rossa.h`.
    #[test]
    fn a_status_has_the_name_that_its_release_gives_it() {
        for (text, status, name) in [
            ("release=0.20", 12, Some("compilationCHTableCommitFailure")),
            ("release=0.20", 36, None),
            ("release=0.20", 41, Some("compilationLowPhysicalMemory")),
            ("release=0.20", 56, Some("compilationStreamVersionIncompatible")),
            ("release=0.23", 58, Some("compilationStreamVersionIncompatible")),
            ("release=0.24", 59, Some("compilationStreamVersionIncompatible")),
            ("release=0.29", 64, Some("compilationStreamVersionIncompatible")),
            ("release=0.29", 66, None),
            ("release=0.30", 66, Some("aotCacheDeserializationFailure")),
            ("release=0.33", 33, Some("compilationLowPhysicalMemory")),
            ("release=0.44", 54, Some("aotDeserializerReset")),
            ("release=0.52", 51, Some("compilationStreamVersionIncompatible")),
            ("protocol=1.89", 48, Some("compilationAOTThunkPersistenceFailure")),
            ("protocol=1.89", 52, Some("compilationStreamVersionIncompatible")),
            ("protocol=1.105", 56, Some("compilationAOTCachePersistenceFailure")),
            ("protocol=1.105", 57, None),
        ] {
            assert_eq!(status_name(&edition(text), status), name, "{text} {status}");
        }
    }

    #[test]
    fn a_status_in_doubt_has_no_name() {
        assert_eq!(status_name(&edition("java=17"), 12), None);
        assert_eq!(status_name(&edition("protocol=1.999"), 12), None);
        // Between 0.24 and 0.25, which moved the last statuses.
        assert_eq!(status_name(&edition("protocol=1.20"), 6), Some("compilationNotNeeded"));
        assert_eq!(status_name(&edition("protocol=1.20"), 59), None);
        let both = [edition("release=0.32"), edition("release=0.56")];
        assert_eq!(shared_status_name(&both, 6), Some("compilationNotNeeded"));
        assert_eq!(shared_status_name(&both, 24), None);
        assert_eq!(shared_status_name([], 6), None);
    }
}
