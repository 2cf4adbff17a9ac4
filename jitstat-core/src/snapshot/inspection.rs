//! What message bodies told: the cost of each method, and the queries that were asked again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::catalog::Name;
use crate::observation::{Level, Method, Unnamed};
use crate::time::Micros;

/// How many query types a method's row keeps.
pub(crate) const ASKED_TYPES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inspection {
    /// The rows are shared, since a total and every reading repeat most of them unchanged.
    #[serde(with = "pairs")]
    pub methods: BTreeMap<Method, Arc<MethodCost>>,
    /// By the type of the query.
    pub repeats: BTreeMap<Name, Repeats>,
    /// How many recorders' figures were added. Each knew only the queries that it saw itself.
    pub recorders: u64,
}

/// The compilations of one method, from request to end and in both directions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MethodCost {
    /// Requests, whether they have ended or not.
    pub compilations: u64,
    pub failures: u64,
    pub messages: u64,
    pub bytes: u64,
    /// For answers to queries. `None` without times.
    pub wait_us: Option<Micros>,
    pub levels: BTreeMap<Level, u64>,
    /// The types that it asked most, with the most frequent first.
    pub asked: Vec<(Name, u64)>,
    /// The figures are lower bounds: some of its compilations were not followed to their end, or
    /// may be in the row of [`Method::Others`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// The queries of one type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Repeats {
    pub queries: u64,
    /// Those whose values are unknown.
    pub unread: u64,
    /// Those that looked new after earlier ones had been forgotten.
    pub uncertain: u64,
    /// Those that the same client had been asked before.
    pub of_client: RoundTrips,
    /// Of these, the ones that the same compilation had asked.
    pub in_compilation: RoundTrips,
}

/// Repeated queries and their answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoundTrips {
    pub count: u64,
    pub bytes: u64,
    pub wait_us: Option<Micros>,
    /// The answers that could be compared with the previous one to the same query.
    pub compared: u64,
    /// Of these, the ones that differed.
    pub changed: u64,
}

/// Addition or subtraction. Both saturate, since figures come from users' files.
type Operation = fn(u64, u64) -> u64;

impl Inspection {
    pub fn add(&mut self, other: &Self) {
        let (we_folded, they_folded) = (self.has_folded(), other.has_folded());
        if they_folded {
            let whole = self.methods.iter_mut().filter(|(_, cost)| !cost.partial);
            let only_ours = whole.filter(|(it, _)| !other.methods.contains_key(it));
            only_ours.for_each(|(method, cost)| mark_partial(method, cost));
        }
        for (method, cost) in &other.methods {
            self.add_row(method, cost.clone(), we_folded);
        }
        for (name, repeats) in &other.repeats {
            self.repeats.entry(name.clone()).or_default().add(repeats);
        }
        self.recorders = self.recorders.saturating_add(other.recorders);
    }

    /// What was added after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut rest = self.sum().since(&earlier.sum());
        let mut methods = BTreeMap::new();
        for (method, cost) in self.methods.iter().filter(|(it, _)| **it != Method::Others) {
            let before = earlier.methods.get(method);
            let cost = before.map_or_else(|| cost.clone(), |before| cost.since(before).into());
            if cost.messages > 0 {
                rest = rest.since(&cost);
                methods.insert(method.clone(), cost);
            }
        }
        // Rows that were folded meanwhile took their earlier figures with them.
        if self.has_folded() && rest.messages > 0 {
            methods.insert(Method::Others, rest.into());
        }
        let repeats = self.repeats.iter().map(|(name, repeats)| {
            let before = earlier.repeats.get(name).copied().unwrap_or_default();
            (name.clone(), repeats.with(&before, u64::saturating_sub))
        });
        let repeats = repeats.filter(|(_, repeats)| repeats.queries > 0).collect();
        Self { methods, repeats, recorders: self.recorders }
    }

    /// Types that end up under one name are added together.
    pub fn rename_types(&mut self, renames: &BTreeMap<Name, Name>) {
        let renamed = |name: Name| renames.get(&name).cloned().unwrap_or(name);
        for (name, repeats) in std::mem::take(&mut self.repeats) {
            self.repeats.entry(renamed(name)).or_default().add(&repeats);
        }
        for cost in self.methods.values_mut() {
            if cost.asked.iter().any(|(name, _)| renames.contains_key(name)) {
                let cost = Arc::make_mut(cost);
                let asked = std::mem::take(&mut cost.asked);
                cost.add_asked(asked.into_iter().map(|(name, count)| (renamed(name), count)));
            }
        }
    }

    /// All methods together.
    pub fn sum(&self) -> MethodCost {
        let mut sum = MethodCost::default();
        self.methods.values().for_each(|cost| sum.combine(cost, u64::saturating_add));
        sum
    }

    pub fn has_folded(&self) -> bool {
        self.methods.contains_key(&Method::Others)
    }

    pub(crate) fn add_method(&mut self, method: &Method, cost: Arc<MethodCost>) {
        self.add_row(method, cost, self.has_folded());
    }

    /// Moves the methods that are not to be kept into the row of [`Method::Others`].
    pub(crate) fn fold(&mut self, mut keep: impl FnMut(&Method, &MethodCost) -> bool) {
        let mut others = None::<MethodCost>;
        self.methods.retain(|method, cost| {
            let kept = *method != Method::Others && keep(method, cost);
            if !kept {
                others.get_or_insert_default().combine(cost, u64::saturating_add);
            }
            kept
        });
        self.methods.extend(others.map(|cost| (Method::Others, cost.into())));
    }

    fn add_row(&mut self, method: &Method, mut cost: Arc<MethodCost>, has_folded: bool) {
        if let Some(ours) = self.methods.get_mut(method) {
            return Arc::make_mut(ours).add(&cost);
        }
        if has_folded {
            mark_partial(method, &mut cost);
        }
        self.methods.insert(method.clone(), cost);
    }
}

/// An unnamed method has a row for each request, which is whole.
fn mark_partial(method: &Method, cost: &mut Arc<MethodCost>) {
    if matches!(method, Method::Named(_)) && !cost.partial {
        Arc::make_mut(cost).partial = true;
    }
}

impl MethodCost {
    /// The higher, the costlier. Unlike times, these are always known.
    pub fn rank(&self) -> (u64, u64) {
        (self.messages, self.bytes)
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
        self.add_asked(other.asked.iter().cloned());
        self.partial |= other.partial;
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let mut later = self.clone();
        later.combine(earlier, u64::saturating_sub);
        for (name, count) in &mut later.asked {
            let before = earlier.asked.iter().find(|(other, _)| other == name);
            *count = count.saturating_sub(before.map_or(0, |(_, count)| *count));
        }
        later.add_asked([]);
        later
    }

    /// Keeps a row small.
    pub(crate) fn keep_most_asked(&mut self) {
        self.asked.truncate(ASKED_TYPES);
        self.asked.shrink_to_fit();
    }

    fn add_asked(&mut self, more: impl IntoIterator<Item = (Name, u64)>) {
        self.asked.extend(more);
        self.asked.sort_unstable();
        self.asked.dedup_by(|(name, count), (kept, sum)| {
            (name == kept).then(|| *sum = sum.saturating_add(*count)).is_some()
        });
        self.asked.retain(|&(_, count)| count > 0);
        self.asked.sort_by_key(|&(_, count)| Reverse(count));
    }

    fn combine(&mut self, other: &Self, operation: Operation) {
        self.compilations = operation(self.compilations, other.compilations);
        self.failures = operation(self.failures, other.failures);
        self.messages = operation(self.messages, other.messages);
        self.bytes = operation(self.bytes, other.bytes);
        self.wait_us = combine_waits(self.wait_us, other.wait_us, operation);
        for (&level, &count) in &other.levels {
            let ours = self.levels.entry(level).or_default();
            *ours = operation(*ours, count);
        }
        self.levels.retain(|_, count| *count > 0);
    }
}

impl Repeats {
    pub fn add(&mut self, other: &Self) {
        *self = self.with(other, u64::saturating_add);
    }

    fn with(&self, other: &Self, operation: Operation) -> Self {
        Self {
            queries: operation(self.queries, other.queries),
            unread: operation(self.unread, other.unread),
            uncertain: operation(self.uncertain, other.uncertain),
            of_client: self.of_client.with(&other.of_client, operation),
            in_compilation: self.in_compilation.with(&other.in_compilation, operation),
        }
    }
}

impl RoundTrips {
    pub fn add(&mut self, other: &Self) {
        *self = self.with(other, u64::saturating_add);
    }

    fn with(&self, other: &Self, operation: Operation) -> Self {
        Self {
            count: operation(self.count, other.count),
            bytes: operation(self.bytes, other.bytes),
            wait_us: combine_waits(self.wait_us, other.wait_us, operation),
            compared: operation(self.compared, other.compared),
            changed: operation(self.changed, other.changed),
        }
    }
}

fn combine_waits(a: Option<Micros>, b: Option<Micros>, operation: Operation) -> Option<Micros> {
    a.or(b).map(|_| Micros(operation(a.unwrap_or_default().0, b.unwrap_or_default().0)))
}

/// JSON's keys are strings, and a method is more.
mod pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &BTreeMap<K, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, K, V, D>(input: D) -> Result<BTreeMap<K, V>, D::Error>
    where
        K: Deserialize<'de> + Ord,
        V: Deserialize<'de>,
        D: Deserializer<'de>,
    {
        Ok(Vec::deserialize(input)?.into_iter().collect())
    }
}

/// A name counts as one more row for each so many bytes, so that the limit bounds memory.
const ROW_BYTES: usize = 512;

/// How many rows of the limit a method takes.
pub(crate) fn rows_taken(method: &Method) -> usize {
    match method {
        Method::Named(name) => 1 + name.len() / ROW_BYTES,
        Method::Unnamed(_) => 1,
        Method::Others => 0,
    }
}

impl Snapshot {
    /// Keeps the costliest methods, in at most `limit` rows of all clients together.
    pub fn limit_methods(&mut self, limit: usize) {
        let Some(total) = &self.total.inspection else { return };
        let mut holders = BTreeMap::<&Method, usize>::new();
        let shares = self.clients.iter().map(|client| &client.tally);
        for tally in shares.chain(self.folded.iter().map(|folded| &folded.tally)) {
            for method in tally.inspection.iter().flat_map(|it| it.methods.keys()) {
                *holders.entry(method).or_default() += 1;
            }
        }
        let mut ranked: Vec<_> = total.methods.iter().collect();
        ranked.sort_by_key(|(_, cost)| Reverse(cost.rank()));
        let mut rows = 0;
        let past_the_limit = ranked.into_iter().map(|(method, _)| method).skip_while(|method| {
            rows += rows_taken(method) * holders.get(method).unwrap_or(&1);
            rows <= limit
        });
        let folded: foldhash::HashSet<Method> = past_the_limit.cloned().collect();
        for inspection in self.tallies_mut().filter_map(|tally| tally.inspection.as_mut()) {
            inspection.fold(|method, _| !folded.contains(method));
            for cost in inspection.methods.values_mut().filter(|it| it.asked.len() > ASKED_TYPES) {
                Arc::make_mut(cost).keep_most_asked();
            }
        }
    }

    /// Gives names to the unnamed methods of the client at `index`.
    pub(crate) fn name_methods(&mut self, index: usize, name: impl Fn(&Unnamed) -> Option<Method>) {
        let Some(client) = self.clients.get_mut(index) else { return };
        let named = |method: &Method| match method {
            Method::Unnamed(unnamed) => name(unnamed),
            _ => None,
        };
        for tally in [&mut client.tally, &mut self.total] {
            let slowest = tally.timing.iter_mut().flat_map(|timing| &mut timing.slowest);
            for slow in slowest.filter(|slow| slow.client == Some(client.number)) {
                if let Some(method) = slow.method.as_ref().and_then(named) {
                    slow.method = Some(method);
                }
            }
        }
        let (Some(own), Some(total)) = (&mut client.tally.inspection, &mut self.total.inspection)
        else {
            return;
        };
        let moves: Vec<_> =
            own.methods.keys().filter_map(|old| Some((old.clone(), named(old)?))).collect();
        for (old, new) in moves {
            let Some(cost) = own.methods.remove(&old) else { continue };
            // Another client may have a method with the same address and number.
            let left: Option<MethodCost> = total.methods.remove(&old).map(|all| all.since(&cost));
            total.methods.extend(left.filter(|left| left.messages > 0).map(|it| (old, it.into())));
            total.add_method(&new, cost.clone());
            own.add_method(&new, cost);
        }
    }
}
