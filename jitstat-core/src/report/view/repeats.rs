//! The queries that were asked before, and what caching their answers would save.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::grid::{Cell, Grid, Tone, left, right};
use super::methods::NOT_INSPECTED;
use super::{Finding, Section, sum_label};
use crate::catalog::unnamed_id;
use crate::fmt::{bytes, count, counted, duration, share};
use crate::observation::{Method, UnnamedCause};
use crate::report::Sort;
use crate::snapshot::{OVERFLOW_TYPE, Repeats, RoundTrips, Snapshot};

const CSV_HEADINGS: &str = "type,queries,repeats,in_compilation,answer_changed,repeat_bytes,\
    repeat_wait_us,in_compilation_bytes,in_compilation_wait_us,lower_bound,trust";
const CANDIDATES: usize = 3;
/// A cache is worth naming if it saves one in so many queries, and more than a handful.
const LEAST_SHARE: u64 = 100;
const FEWEST_SAVED: u64 = 5;
/// It is not if more than one in so many of its answers would have been out of date.
const MOST_CHANGED_SHARE: u64 = 4;

/// The best candidates for a cache, if there are any.
pub fn advice(snapshot: &Snapshot) -> Option<Section> {
    let types = types(snapshot);
    let queries = sum(&types).queries;
    let mut candidates: Vec<_> = (types.iter())
        .filter_map(|&(name, repeats)| Some((name, best_scope(Trust::of(name), repeats)?)))
        .filter(|(_, (_, saved))| saved.count >= FEWEST_SAVED.max(queries / LEAST_SHARE))
        .collect();
    candidates.sort_by_key(|(_, (_, saved))| Reverse(saved.count));
    candidates.first()?;
    let findings = candidates.into_iter().take(CANDIDATES).map(|(name, (scope, saved))| {
        let wait = saved.wait_us.map(|wait| format!(" and {} of waiting", duration(wait.0)));
        let mut text = format!(
            "{name}, cached for each {scope}, would save an estimated {} ({} of all queries), {}{}; ",
            counted(saved.count, "round trip"),
            share(saved.count, queries),
            bytes(saved.bytes),
            wait.unwrap_or_default(),
        );
        let trust = Trust::of(name);
        text += &match (saved.compared, saved.changed) {
            (0, _) => "whether its answers change is unknown".to_owned(),
            (_, 0) => "its answers never changed".to_owned(),
            (_, changed) => format!("{} of its answers had changed", count(changed)),
        };
        if matches!(trust, Trust::Profile | Trust::ClassByName | Trust::JunkInAnswers) {
            text += &format!("; {}", trust.meaning());
        }
        Finding::plain(text)
    });
    let section = Section::new("cache", "What to cache").lead("estimates, from repeated queries");
    Some(findings.fold(section, Section::finding))
}

/// The `top` types with the most repeats, by the measure of `sort`.
pub fn section(snapshot: &Snapshot, sort: Sort, top: usize) -> Section {
    let section = Section::new("repeats", "Repeated queries");
    if snapshot.total.inspection.is_none() {
        let is_idle = snapshot.total.messages() == 0;
        return section.lead(if is_idle { "none yet" } else { NOT_INSPECTED });
    }
    let mut types = types(snapshot);
    let all = sum(&types);
    if all.unread == all.queries {
        let queries = count(all.queries);
        return section.lead(format!("unknown, for all {queries} queries, as {UNREAD_CAUSES}"));
    }
    let (heading, measure): (_, fn(&RoundTrips) -> u64) = match sort {
        Sort::Count => ("repeats", |repeated| repeated.count),
        Sort::Bytes => ("bytes", |repeated| repeated.bytes),
        Sort::Time => ("wait", |repeated| repeated.wait_us.unwrap_or_default().0),
    };
    types.sort_by_key(|(_, repeats)| Reverse((measure(&repeats.of_client), repeats.queries)));

    let mut grid = Grid::new([
        left("type"),
        right("queries"),
        right("repeats").titled("repeats in a client"),
        right("bytes").titled("their bytes"),
        right("wait").titled("their wait"),
        right("within").titled("repeats within a compilation"),
        right("bytes").titled("their bytes"),
        right("wait").titled("their wait"),
        right("changed").titled("answers changed"),
        left("trust"),
    ])
    .in_order_of(heading);
    grid.push_types(&types, top, sum_label(snapshot), |types| {
        let (repeats, mut cells) = (sum(types), Vec::new());
        cells.push(Cell::Count(repeats.queries));
        for repeated in [repeats.of_client, repeats.in_compilation] {
            cells.extend(figures(&repeats, repeated, Cell::Size));
        }
        cells.push(changed(&repeats));
        cells.extend((types.len() == 1).then(|| Cell::words(Trust::of(types[0].0).name())));
        cells
    });
    let mut section = section.grid(grid).lead(format!(
        "{} of {} queries had been asked before, {} within the same compilation",
        share(all.of_client.count, all.queries),
        count(all.queries),
        share(all.in_compilation.count, all.queries),
    ));
    let caveats = caveats(snapshot).into_iter();
    section.findings.extend(caveats.map(|text| Finding::new(Tone::Caution, text)));
    let shown: BTreeSet<_> = types.iter().take(top).map(|(name, _)| Trust::of(name)).collect();
    let legend = shown.into_iter().map(|trust| format!("{}: {}", trust.name(), trust.meaning()));
    let estimate = "The repeats, with their bytes and wait, are an estimate of what a cache for each client would save, and those within, of one for each compilation. What to trust:";
    legend.fold(section.remark(estimate), Section::remark)
}

/// Every type, by name.
pub fn csv(snapshot: &Snapshot) -> Grid {
    let mut grid = Grid::new(CSV_HEADINGS.split(',').map(left));
    let missed_some = missed_queries(snapshot).is_some();
    for (name, repeats) in types(snapshot) {
        let [[count, bytes, wait], [within, bytes_within, wait_within]] =
            [repeats.of_client, repeats.in_compilation].map(|it| figures(repeats, it, Cell::Bytes));
        let is_lower_bound = missed_some || repeats.unread > 0 || repeats.uncertain > 0;
        let counts =
            [Cell::name(name), Cell::Count(repeats.queries), count, within, changed(repeats)];
        let remarks = [is_lower_bound.to_string(), Trust::of(name).name().to_owned()];
        let estimates = [bytes, wait, bytes_within, wait_within];
        grid.push(counts.into_iter().chain(estimates).chain(remarks.map(Cell::Words)));
    }
    grid
}

const UNREAD_CAUSES: &str =
    "their bodies were zeroed, cut or malformed, or their reporter stated no key";

/// Why there may have been more repeats.
pub fn caveats(snapshot: &Snapshot) -> Vec<String> {
    let all = sum(&types(snapshot));
    let of_all = |part| format!("{} of {} queries", count(part), count(all.queries));
    let causes = [
        (all.unread > 0).then(|| format!("{} are unknown, as {UNREAD_CAUSES}", of_all(all.unread))),
        (all.uncertain > 0).then(|| {
            let uncertain = of_all(all.uncertain);
            format!("{uncertain} may have been asked before, longer ago than there is room to remember, or in a compilation that was not followed")
        }),
        missed_queries(snapshot).map(str::to_owned),
    ];
    causes
        .into_iter()
        .flatten()
        .map(|cause| format!("repeats are a lower bound: {cause}"))
        .collect()
}

fn missed_queries(snapshot: &Snapshot) -> Option<&'static str> {
    let mut clients = snapshot.clients.iter().filter_map(|client| client.tally.inspection.as_ref());
    let mut methods = snapshot.total.inspection.iter().flat_map(|it| it.methods.keys());
    let began_late = methods.any(
        |method| matches!(method, Method::Unnamed(it) if it.cause == UnnamedCause::ClassNotSeen),
    );
    if clients.any(|inspection| inspection.recorders > 1) {
        Some("what a client was asked before a restart, or in another input, is not remembered")
    } else if began_late || !snapshot.why_partial().is_empty() {
        Some("some of the traffic was not observed, and first queries with it")
    } else {
        None
    }
}

/// The widest scope in which the repeats can be trusted and their answers mostly held.
fn best_scope(trust: Trust, repeats: &Repeats) -> Option<(&'static str, RoundTrips)> {
    let scopes = [("client", repeats.of_client), ("compilation", repeats.in_compilation)];
    let mut trusted = scopes.into_iter().zip(trust.scopes()).filter(|(_, it)| *it).map(|it| it.0);
    trusted.find(|(_, repeated)| {
        trust == Trust::JunkInAnswers || repeated.changed <= repeated.compared / MOST_CHANGED_SHARE
    })
}

fn types(snapshot: &Snapshot) -> Vec<(&str, &Repeats)> {
    let types = snapshot.total.inspection.iter().flat_map(|inspection| &inspection.repeats);
    types.map(|(name, repeats)| (&**name, repeats)).collect()
}

fn sum(types: &[(&str, &Repeats)]) -> Repeats {
    let mut sum = Repeats::default();
    types.iter().for_each(|(_, repeats)| sum.add(repeats));
    sum
}

/// Count, bytes and wait. They are unknown, and not 0, where no query was read.
fn figures(all: &Repeats, repeated: RoundTrips, bytes: fn(u64) -> Cell) -> [Cell; 3] {
    let wait = repeated.wait_us.or((repeated.count == 0).then(Default::default));
    let cells = [Cell::Count(repeated.count), bytes(repeated.bytes), Cell::known(wait, Cell::Time)];
    if all.unread < all.queries { cells } else { [Cell::Unknown, Cell::Unknown, Cell::Unknown] }
}

fn changed(all: &Repeats) -> Cell {
    let RoundTrips { count, compared, changed, .. } = all.of_client;
    let is_known = all.unread < all.queries && (compared > 0 || count == 0);
    Cell::known(is_known.then_some(changed), Cell::Count)
}

/// They have the client make a mirror, though their names do not say so.
const MAKE_MIRRORS: [&str; 12] = [
    "mirrorResolvedJ9Method",
    "CodeGenerator_assignKeepaliveConstRefLabels",
    "CodeGenerator_getConstProvenanceEdges",
    "ResolvedMethod_getMultipleResolvedMethods",
    "ResolvedMethod_getResolvedDynamicMethod",
    "ResolvedMethod_getResolvedHandleMethod",
    "ResolvedMethod_getResolvedImplementorMethods",
    "ResolvedMethod_getResolvedVirtualMethod",
    "ResolvedRelocatableMethod_createResolvedRelocatableJ9Method",
    "VM_createMethodHandleArchetypeSpecimen",
    "VM_targetMethodFromInvokeCacheArrayMemberNameObj",
    "runFEMacro_invokeDirectHandleDirectCall",
];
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
const FAMILIES_OF_ONE_COMPILATION: [&str; 3] =
    ["ResolvedMethod", "ResolvedRelocatableMethod", "KnownObjectTable"];
/// In the names of other types that take a mirror, or take or give the index of a known object.
const WORDS_OF_ONE_COMPILATION: [&str; 14] = [
    "VM_getFields",
    "AreSame",
    "Knot",
    "KnownObject",
    "MemberName",
    "MethodHandle",
    "VarHandle",
    "VM_getLayout",
    "VM_getMethodAccessorIndex",
    "VM_getObjectClassInfo",
    "VM_methodOfDirectOrVirtualHandle",
    "VM_mutableCallSiteEpoch",
    "VM_transformJlrMethodInvoke",
    "runFEMacro_",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    All,
    Profile,
    ClassByName,
    OneCompilation,
    JunkInAnswers,
    MakesMirrors,
    Writes,
    UnknownType,
}

impl Trust {
    pub fn of(name: &str) -> Self {
        let (family, verb) = name.split_once('_').unwrap_or_default();
        match (family, verb) {
            _ if unnamed_id(name).is_some() || name == OVERFLOW_TYPE => Self::UnknownType,
            _ if verb.contains("AndMirror") || MAKE_MIRRORS.contains(&name) => Self::MakesMirrors,
            _ if WRITING_VERBS.iter().any(|writes| verb.starts_with(writes)) => Self::Writes,
            ("IProfiler", _) => Self::Profile,
            ("VM", "getClassFromSignature" | "getSystemClassFromClassName") => Self::ClassByName,
            (_, "fieldAttributes" | "staticAttributes") => Self::JunkInAnswers,
            // These two take a class or a method, and no mirror.
            ("ResolvedMethod", "getRemoteROMClassAndMethods" | "isSameMethod") => Self::All,
            _ if FAMILIES_OF_ONE_COMPILATION.contains(&family) => Self::OneCompilation,
            _ if WORDS_OF_ONE_COMPILATION.iter().any(|word| name.contains(word)) => {
                Self::OneCompilation
            }
            _ => Self::All,
        }
    }

    /// Whether a repeat is the same question again: within a client, and within a compilation.
    pub fn scopes(self) -> [bool; 2] {
        match self {
            Self::All | Self::Profile | Self::ClassByName => [true, true],
            Self::OneCompilation | Self::JunkInAnswers => [false, true],
            Self::MakesMirrors | Self::Writes | Self::UnknownType => [false, false],
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Profile => "profile",
            Self::ClassByName => "by name",
            Self::OneCompilation => "within",
            Self::JunkInAnswers => "junk",
            Self::MakesMirrors => "mirrors",
            Self::Writes => "writes",
            Self::UnknownType => "unknown",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::All => "equal values ask the same question, until a class is unloaded",
            Self::Profile => {
                "a profile keeps growing, and a cache that fetches a whole method's saves first queries too"
            }
            Self::ClassByName => {
                "the repeats that were answered \"no such class\" must stay, as the class may load later"
            }
            Self::OneCompilation => {
                "trust only the repeats within a compilation, since its mirrors and known objects last no longer"
            }
            Self::JunkInAnswers => {
                "trust only the repeats within a compilation, and not the changes, since answers hold uninitialised bytes"
            }
            Self::MakesMirrors => {
                "trust nothing: the client makes a new mirror each time, so the answer changes though the facts need not"
            }
            Self::Writes => "trust nothing: the query changes something in the client",
            Self::UnknownType => "the type has no name, so what its repeats mean is unknown",
        }
    }
}
