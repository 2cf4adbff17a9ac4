//! What message bodies told: the cost of each method, and the queries that were asked again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Snapshot, add_count, add_entries, add_pairs, rename_keys};
use crate::catalog::Name;
use crate::observation::{Arguments, Level, Method, Unnamed};
use crate::time::Micros;

/// How many query types a method's row keeps.
pub(crate) const ASKED_TYPES: usize = 8;
/// A name counts as one more row for each so many bytes, so that the limit bounds memory.
const ROW_BYTES: usize = 512;

/// The rows are shared, since a total and every reading repeat most of them unchanged.
type Methods = BTreeMap<Method, Arc<MethodCost>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inspection {
    #[serde(with = "pairs")]
    pub methods: Methods,
    /// By the type of the query.
    pub repeats: BTreeMap<Name, Repeats>,
    /// How many recorders' figures were added. Each knew only the queries that it saw itself.
    pub recorders: u64,
    /// For the type in focus: its queries by their arguments. It is never stored.
    #[serde(skip)]
    pub arguments: BTreeMap<Name, ByArguments>,
}

pub type ByArguments = BTreeMap<Arc<Arguments>, Repeats>;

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
    /// For the type in focus: its share. It is never stored.
    #[serde(skip)]
    pub types: BTreeMap<Name, TypeCost>,
}

/// The messages of one type in a method's compilations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TypeCost {
    pub messages: u64,
    pub bytes: u64,
    pub wait_us: u64,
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
    /// `None` in a snapshot of release 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<Savings>,
}

/// The repeats that a cache would have answered, and answered rightly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Savings {
    pub for_client: RoundTrips,
    pub for_compilation: RoundTrips,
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
        // A method that only one of the two lists may be among those that the other has folded.
        if other.has_folded() {
            for (method, cost) in &mut self.methods {
                if !cost.partial && !other.methods.contains_key(method) {
                    mark_partial(method, cost);
                }
            }
        }
        let had_folded = self.has_folded();
        for (method, cost) in &other.methods {
            self.add_row(method, cost.clone(), had_folded);
        }
        add_entries(&mut self.repeats, &other.repeats, Repeats::add);
        add_entries(&mut self.arguments, &other.arguments, add_arguments);
        add_count(&mut self.recorders, &other.recorders);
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
        let repeats = repeats_since(&self.repeats, Some(&earlier.repeats));
        let arguments = self
            .arguments
            .iter()
            .map(|(name, later)| (name.clone(), repeats_since(later, earlier.arguments.get(name))));
        Self { methods, repeats, recorders: self.recorders, arguments: arguments.collect() }
    }

    /// Types that end up under one name are added together.
    pub(crate) fn rename_types(&mut self, renames: &BTreeMap<Name, Name>) {
        rename_keys(&mut self.repeats, renames, Repeats::add);
        rename_keys(&mut self.arguments, renames, add_arguments);
        for cost in self.methods.values_mut() {
            if cost.types.keys().any(|name| renames.contains_key(name)) {
                rename_keys(&mut Arc::make_mut(cost).types, renames, TypeCost::add);
            }
            if cost.asked.iter().any(|(name, _)| renames.contains_key(name)) {
                let cost = Arc::make_mut(cost);
                for (name, _) in &mut cost.asked {
                    *name = renames.get(name).unwrap_or(name).clone();
                }
                cost.add_asked(&[]);
            }
        }
    }

    /// All methods together.
    pub fn sum(&self) -> MethodCost {
        MethodCost::sum(self.methods.values().map(Arc::as_ref))
    }

    pub(crate) fn has_folded(&self) -> bool {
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

/// Only the rows that have had queries since.
fn repeats_since<K: Ord + Clone>(
    later: &BTreeMap<K, Repeats>,
    earlier: Option<&BTreeMap<K, Repeats>>,
) -> BTreeMap<K, Repeats> {
    let rows = later.iter().map(|(key, repeats)| {
        let before = earlier.and_then(|rows| rows.get(key)).copied().unwrap_or_default();
        (key.clone(), repeats.with(&before, u64::saturating_sub))
    });
    rows.filter(|(_, repeats)| repeats.queries > 0).collect()
}

pub(crate) fn add_arguments(ours: &mut ByArguments, theirs: &ByArguments) {
    add_entries(ours, theirs, Repeats::add);
}

/// An unnamed method has a row for each request, which is whole.
fn mark_partial(method: &Method, cost: &mut Arc<MethodCost>) {
    if matches!(method, Method::Named(_)) && !cost.partial {
        Arc::make_mut(cost).partial = true;
    }
}

impl MethodCost {
    /// The higher, the costlier. Unlike times, these are always known.
    pub(crate) fn rank(&self) -> (u64, u64) {
        (self.messages, self.bytes)
    }

    /// Without the types that they asked most.
    pub(crate) fn sum<'a>(costs: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        costs.for_each(|cost| sum.combine(cost, u64::saturating_add));
        sum
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
        self.add_asked(&other.asked);
        self.partial |= other.partial;
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let mut later = self.clone();
        later.combine(earlier, u64::saturating_sub);
        for (name, count) in &mut later.asked {
            let before = earlier.asked.iter().find(|(other, _)| other == name);
            *count = count.saturating_sub(before.map_or(0, |(_, count)| *count));
        }
        later.add_asked(&[]);
        later
    }

    /// Keeps a row small.
    pub(crate) fn keep_most_asked(&mut self) {
        self.asked.truncate(ASKED_TYPES);
        self.asked.shrink_to_fit();
    }

    /// Leaves each type once, with the most frequent first.
    fn add_asked(&mut self, more: &[(Name, u64)]) {
        add_pairs(&mut self.asked, more.iter().cloned());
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
        for (name, cost) in &other.types {
            self.types.entry(name.clone()).or_default().combine(cost, operation);
        }
    }

    /// With only the messages of the type in focus.
    pub(crate) fn of_type(&self, name: &str) -> Self {
        let TypeCost { messages, bytes, wait_us } =
            self.types.get(name).copied().unwrap_or_default();
        let wait_us = self.wait_us.and(Some(Micros(wait_us)));
        Self { messages, bytes, wait_us, asked: Vec::new(), ..self.clone() }
    }
}

impl TypeCost {
    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    fn combine(&mut self, other: &Self, operation: Operation) {
        self.messages = operation(self.messages, other.messages);
        self.bytes = operation(self.bytes, other.bytes);
        self.wait_us = operation(self.wait_us, other.wait_us);
    }
}

impl Repeats {
    pub fn add(&mut self, other: &Self) {
        *self = self.with(other, u64::saturating_add);
    }

    fn with(&self, other: &Self, operation: Operation) -> Self {
        let [ours, theirs] = [self.saved, other.saved].map(Option::unwrap_or_default);
        let saved = Savings {
            for_client: ours.for_client.with(&theirs.for_client, operation),
            for_compilation: ours.for_compilation.with(&theirs.for_compilation, operation),
        };
        Self {
            saved: self.saved.or(other.saved).and(Some(saved)),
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
    let is_known = a.is_some() || b.is_some();
    is_known.then(|| Micros(operation(a.unwrap_or_default().0, b.unwrap_or_default().0)))
}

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
        // A method takes a row for each client that has it.
        let mut holders = BTreeMap::<&Method, usize>::new();
        for tally in self.client_tallies() {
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
            for slow in tally.slowest_mut().filter(|slow| slow.client == Some(client.number)) {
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
            let left = total.methods.remove(&old).map(|all| all.since(&cost));
            if let Some(left) = left.filter(|left| left.messages > 0) {
                total.methods.insert(old, left.into());
            }
            total.add_method(&new, cost.clone());
            own.add_method(&new, cost);
        }
    }
}

/// JSON's keys can only be strings, so the methods are stored as a list of pairs.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Methods;

    pub fn serialize<S: Serializer>(methods: &Methods, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(methods)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Methods, D::Error> {
        Ok(Vec::deserialize(input)?.into_iter().collect())
    }
}
