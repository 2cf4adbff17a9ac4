//! Follows one connection: its compilations, and the phase of each gap between its messages.

use super::clients::Identity;
use super::gaps::Gaps;
use super::ledger::{Accounts, ending_index};
use super::outcomes::{count_failure, count_unfollowed};
use super::tap::Step;
use super::types::{Kind, Types};
use crate::catalog::{Numbering, Outcome, Role};
use crate::observation::{Level, Observation, Sender};
use crate::stats::{Loss, Slow};
use crate::tracepoints::tracepoint;

/// More than any OpenJ9 release has.
const MAX_QUERY_TYPES_PER_COMPILATION: usize = 256;
pub const OPENJ9_INITIAL_BUFFER: u32 = 32 * 1024;

#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// From 1; 0 marks a free slot.
    pub number: u64,
    pub client: Option<(Identity, u64)>,
    pub last_turn: u64,
    has_spoken: bool,
    compilations: u64,
    largest: u32,
    pub turns: Turns,
    /// Until a request or an ending is seen, a compilation may be under way from before.
    in_step: bool,
    compilation: Option<Compilation>,
    /// The wait for each query type of the compilation.
    queries_used: Vec<(u16, u64)>,
    pub gaps: Gaps,
}

/// Whose turn it is. These are plain words, so that the loop that counts keeps them in registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turns {
    /// One more than the type id of the server's last message while it awaits an answer, else 0.
    asked: u64,
    /// Since the last request.
    round_trips: u64,
}

impl Turns {
    /// Returns whether the message answers the one before.
    #[inline(always)]
    pub fn take(&mut self, message: &Observation, role: Role) -> bool {
        let (from_server, key) = (message.sender == Sender::Server, u64::from(message.type_id) + 1);
        let interrupts = matches!(role, Role::Interrupted) && self.asked != 0;
        let answered = !from_server & ((self.asked == key) | interrupts);
        self.asked = key * u64::from(from_server & !role.is_final());
        self.round_trips += u64::from(answered);
        answered
    }

    /// The type id of the query that awaits its answer.
    pub fn asked(self) -> Option<u32> {
        self.asked.checked_sub(1).map(|id| id as u32)
    }
}

#[derive(Clone, Copy, Debug)]
struct Compilation {
    level: Level,
    start_us: Option<u64>,
    /// The start by the clock of snapshots.
    seen_us: Option<u64>,
    awaits_first_reply: bool,
    last_query: Option<u16>,
}

impl Connection {
    /// Keeps the buffers of the slot's last connection.
    pub fn reopen(&mut self, number: u64) {
        let Self { queries_used, gaps, .. } = std::mem::take(self);
        *self = Self { number, queries_used, gaps: gaps.cleared(), ..Self::default() };
    }

    pub fn is_new(&self) -> bool {
        !self.has_spoken
    }

    /// Takes any message. The kinds are its own, and that of the query that it may answer.
    #[inline]
    pub fn follow(
        &mut self,
        message: &Observation,
        [kind, query]: [Kind; 2],
        seen_us: Option<u64>,
        numbering: &Numbering,
        accounts: &mut Accounts<'_>,
    ) -> Step {
        let (opened, previous_us) = (self.is_new(), self.gaps.last_us());
        let mut step =
            Step { opened, answered: self.turns.take(message, kind.role), ..Step::default() };
        self.time(message, step.answered.then_some(query), accounts);
        if message.bytes > self.largest.max(OPENJ9_INITIAL_BUFFER) {
            self.note_large(message, kind.index, &accounts.recorder.types);
        }
        self.has_spoken = true;
        let now_us = message.time_us.and(self.gaps.last_us());
        if kind.role == Role::Request && message.sender == Sender::Client {
            let lost = self.end(Outcome::ConnectionLost, previous_us, accounts);
            (step.ended, step.started) = (lost.then_some(Outcome::ConnectionLost), true);
            count_unfollowed(message, kind.role, numbering, accounts.ledger);
            (self.in_step, self.turns.round_trips) = (true, 0);
            self.compilations += 1;
            self.compilation = Some(Compilation {
                level: message.level.unwrap_or(Level::Unknown),
                start_us: now_us,
                seen_us,
                awaits_first_reply: now_us.is_some(),
                last_query: None,
            });
        } else if let Some(outcome) = kind.role.outcome(message.sender) {
            if self.end(outcome, now_us, accounts) {
                step.ended = Some(outcome);
                let first_reply = self.compilations == 1 && self.turns.round_trips == 0;
                count_failure(message, kind.role, first_reply, numbering, accounts.ledger);
            } else if !self.in_step {
                count_unfollowed(message, kind.role, numbering, accounts.ledger);
            }
            self.in_step = true;
        }
        step
    }

    /// Charges the gap before a message, which may answer a query.
    #[inline]
    pub fn time(
        &mut self,
        message: &Observation,
        answered: Option<Kind>,
        accounts: &mut Accounts<'_>,
    ) {
        if let Some(gap_us) = message.time_us.and_then(|time_us| self.gaps.advance(time_us)) {
            match (message.sender, answered) {
                (Sender::Server, _) => self.charge_server(gap_us, accounts),
                (Sender::Client, Some(query)) => self.charge_query(query, gap_us, accounts),
                (Sender::Client, None) => self.gaps.charge_other(gap_us),
            }
        }
    }

    /// Returns whether a compilation was in flight.
    pub fn close(&mut self, accounts: &mut Accounts<'_>) -> bool {
        let in_flight = self.end(Outcome::ConnectionLost, self.gaps.last_us(), accounts);
        if let Some(worker) = self.gaps.worker(&accounts.recorder.types) {
            accounts.ledger.timing.phases.add(&worker.into());
        }
        self.number = 0;
        in_flight
    }

    /// `Some` while a compilation is in flight, with its start if that is known.
    pub fn in_flight_since(&self) -> Option<Option<u64>> {
        self.compilation.map(|compilation| compilation.seen_us)
    }

    fn charge_server(&mut self, gap_us: u64, accounts: &mut Accounts<'_>) {
        self.gaps.charge_server(gap_us);
        if let Some(compilation) = self.compilation.as_mut().filter(|c| c.awaits_first_reply) {
            compilation.awaits_first_reply = false;
            accounts.ledger.first_reply_us.record(gap_us);
            accounts.distributions.first_reply.record(0, gap_us);
        }
    }

    fn charge_query(&mut self, query: Kind, wait_us: u64, accounts: &mut Accounts<'_>) {
        self.gaps.charge_query(query.family, wait_us);
        accounts.distributions.wait(query.index, wait_us, &accounts.recorder.shared);
        let wait = accounts.ledger.wait(query.index.into());
        wait.wait_us.record(wait_us);

        let Some(compilation) = &mut self.compilation else { return };
        let before = compilation.last_query.replace(query.index);
        let mut tracked =
            before.is_none_or(|before| accounts.distributions.query_pair(query.index, before));
        if let Some((_, total_us)) =
            self.queries_used.iter_mut().rfind(|(used, _)| *used == query.index)
        {
            *total_us += wait_us;
        } else if self.queries_used.len() < MAX_QUERY_TYPES_PER_COMPILATION {
            self.queries_used.push((query.index, wait_us));
            wait.compilations += 1;
        } else {
            tracked = false;
        }
        if !tracked {
            accounts.recorder.losses.add(Loss::UntrackedQueries, 1);
        }
    }

    /// Returns whether there was a compilation to end.
    fn end(&mut self, outcome: Outcome, end_us: Option<u64>, accounts: &mut Accounts<'_>) -> bool {
        let Some(compilation) = self.compilation.take() else { return false };
        let (level, round_trips) = (compilation.level, self.turns.round_trips);
        let index = ending_index(outcome, level);
        let ending = accounts.ledger.ending(index);
        ending.count += 1;
        ending.round_trips.record(round_trips);
        accounts.distributions.round_trips.record(index, round_trips);
        if let (Some(start_us), Some(end_us)) = (compilation.start_us, end_us) {
            let duration_us = end_us.saturating_sub(start_us);
            ending.duration_us.record(duration_us);
            accounts.distributions.durations.record(index, duration_us);
            if accounts.ledger.is_among_slowest(duration_us) {
                let dominant = self.queries_used.iter().max_by_key(|(_, wait_us)| *wait_us);
                accounts.ledger.add_slow(Slow {
                    duration_us,
                    start_us: compilation.seen_us.unwrap_or(start_us),
                    outcome,
                    level,
                    round_trips,
                    dominant_query: dominant
                        .map(|&(index, us)| (accounts.recorder.types.name(index), us)),
                    client: self.client.map(|(_, number)| number),
                });
            }
        }
        self.queries_used.clear();
        true
    }

    #[cold]
    fn note_large(&mut self, message: &Observation, type_index: u16, types: &Types) {
        let old = std::mem::replace(&mut self.largest, message.bytes).max(OPENJ9_INITIAL_BUFFER);
        let name = types.name_text(type_index);
        tracepoint!(largest_message(self.number, message.sender, name, old, message.bytes));
    }
}
