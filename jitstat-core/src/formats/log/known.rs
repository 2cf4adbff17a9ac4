//! The names that OpenJ9 has had, by which a name is told from other text.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::LazyLock;

use crate::catalog::{Name, Release};

static KNOWN: LazyLock<BTreeSet<Name>> = LazyLock::new(|| {
    Release::all().iter().flat_map(|release| release.types.names(8)).flatten().collect()
});

/// Whether any release has a type of this name.
pub fn is_known(name: &str) -> bool {
    KNOWN.contains(name)
}

/// Whether a longer name of some release begins so.
pub fn begins_known(start: &str) -> bool {
    let next = KNOWN.range::<str, _>((Bound::Excluded(start), Bound::Unbounded)).next();
    next.is_some_and(|name| name.starts_with(start))
}
