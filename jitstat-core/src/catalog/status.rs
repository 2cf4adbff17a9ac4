//! What the status of a `compilationFailure` means, by release.

use std::ops::Range;
use std::sync::LazyLock;

use super::{Edition, FailureReason, Release};

const VERSION_MISMATCH: &str = "compilationStreamVersionIncompatible";
const LOW_MEMORY: &str = "compilationLowPhysicalMemory";

/// Each name, with the minor protocol versions that have it.
static STATUSES: LazyLock<Vec<(&str, Range<u32>)>> = LazyLock::new(|| {
    let lines = include_str!("statuses.txt").lines().filter(|line| !line.starts_with('#'));
    let statuses = lines.filter_map(|line| {
        let (name, range) = line.split_once(' ').unwrap_or((line, ".."));
        let (from, to) = range.split_once("..")?;
        Some((name, from.parse().unwrap_or(0)..to.parse().unwrap_or(u32::MAX)))
    });
    statuses.collect()
});

/// OpenJ9's name for a status, such as `compilationCHTableCommitFailure`. `None` unless the edition
/// states a release that has it, or lies between two that agree up to it.
fn status_name(edition: &Edition, status: u8) -> Option<&'static str> {
    let by_release = || Some(Release::named(edition.release.as_ref()?).ok()?.protocol);
    let protocol = edition.protocol.or_else(by_release)?;
    let released = || Release::all().iter().map(|release| release.protocol);
    let before = released().rfind(|&it| it <= protocol)?.minor;
    let after = released().find(|&it| it >= protocol)?.minor;
    let agree = (0..=status.into()).all(|status| name_in(before, status) == name_in(after, status));
    name_in(before, status.into()).filter(|_| agree)
}

/// The name of a status that was counted over several editions, if they all agree on it.
pub fn shared_status_name<'a>(
    editions: impl IntoIterator<Item = &'a Edition>,
    status: u8,
) -> Option<&'static str> {
    let mut names = editions.into_iter().map(|edition| status_name(edition, status));
    let first = names.next()??;
    names.all(|name| name == Some(first)).then_some(first)
}

/// A server that refuses a client answers in its own release's statuses, so any release's mismatch
/// status counts when it is the `first_reply` to a version that is not known to be accepted.
pub(super) fn failure_reason(minor: u16, status: u32, first_reply: bool) -> FailureReason {
    let is_mismatch_in =
        |it: &Release| name_in(it.protocol.minor, status) == Some(VERSION_MISMATCH);
    match name_in(minor, status) {
        Some(VERSION_MISMATCH) => FailureReason::VersionMismatch,
        Some(LOW_MEMORY) => FailureReason::LowMemory,
        _ if first_reply && Release::all().iter().any(is_mismatch_in) => {
            FailureReason::VersionMismatch
        }
        _ => FailureReason::OtherStatus,
    }
}

fn name_in(minor: u16, status: u32) -> Option<&'static str> {
    let mut present = STATUSES.iter().filter(|(_, minors)| minors.contains(&minor.into()));
    let &(name, _) = present.nth(status as usize)?;
    (name != "-").then_some(name)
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
    fn every_protocol_has_its_statuses_for_a_mismatch_and_for_low_memory() {
        for (minors, mismatch, low_memory) in [
            (0..=4, 56, 41),
            (5..=16, 58, 41),
            (17..=21, 59, 41),
            (22..=37, 64, 41),
            (38..=79, 51, 33),
            (80..=u16::MAX, 52, 33),
        ] {
            for minor in [*minors.start(), *minors.end()] {
                assert_eq!(failure_reason(minor, mismatch, false), FailureReason::VersionMismatch);
                assert_eq!(failure_reason(minor, low_memory, false), FailureReason::LowMemory);
            }
        }
        let refuses =
            |&status: &u32| failure_reason(89, status, true) == FailureReason::VersionMismatch;
        assert_eq!((0..300).filter(refuses).collect::<Vec<_>>(), [51, 52, 56, 58, 59, 64]);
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
