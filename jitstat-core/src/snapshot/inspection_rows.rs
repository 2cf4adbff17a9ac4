//! Moves methods between rows, in a snapshot's total and its clients alike.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::inspection::{ASKED_TYPES, MethodCost};
use super::run::Snapshot;
use crate::observation::{Method, Unnamed};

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
