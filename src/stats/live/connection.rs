//! Follows one connection: its compilations, and the phase of each gap between its messages.

use super::clients::Identity;
use super::ledger::{Ledger, ending_index};
use super::recorder::Recorder;
use super::shard::Distributions;
use super::tap::Step;
use super::types::{Kind, Types};
use crate::catalog::{FailureReason, Numbering, Outcome, Role};
use crate::observation::{Level, Observation, Sender};
use crate::stats::{Family, Loss, Slow, Worker};
use crate::tracepoints::tracepoint;

/// More than any OpenJ9 release has.
const MAX_QUERY_TYPES_PER_COMPILATION: usize = 256;
const OPENJ9_INITIAL_BUFFER: u32 = 32 * 1024;

/// Where a connection's findings go.
pub struct Accounts<'a> {
    pub recorder: &'a Recorder,
    pub distributions: &'a mut Distributions,
    pub ledger: &'a mut Ledger,
}

#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// From 1; 0 marks a free slot.
    pub number: u64,
    pub client: Option<(Identity, u64)>,
    pub last_turn: u64,
    messages: u64,
    largest: u32,
    /// The server's last message, while it awaits an answer.
    asked: Option<(u32, Kind)>,
    /// Until a request or an ending is seen, a compilation may be under way from before.
    in_step: bool,
    compilation: Option<Compilation>,
    /// The wait for each query type of the compilation.
    queries_used: Vec<(u16, u64)>,
    first_us: Option<u64>,
    last_us: Option<u64>,
    server_us: Option<u64>,
    other_us: Option<u64>,
    /// By family index.
    families: Vec<Family<u64>>,
}

#[derive(Clone, Copy, Debug)]
struct Compilation {
    level: Level,
    start_us: Option<u64>,
    /// The start by the clock of snapshots.
    seen_us: Option<u64>,
    round_trips: u64,
    awaits_first_reply: bool,
    last_query: Option<u16>,
}

impl Connection {
    /// Keeps the buffers of the slot's last connection.
    pub fn reopen(&mut self, number: u64) {
        let (mut queries_used, mut families) =
            (std::mem::take(&mut self.queries_used), std::mem::take(&mut self.families));
        queries_used.clear();
        families.clear();
        *self = Self { number, queries_used, families, ..Self::default() };
    }

    #[inline]
    pub fn follow(
        &mut self,
        message: &Observation,
        kind: Kind,
        seen_us: Option<u64>,
        numbering: &Numbering,
        accounts: &mut Accounts<'_>,
    ) -> Step {
        let asked = self.asked.take();
        let answered = match message.sender {
            Sender::Client => {
                asked.filter(|&(id, _)| id == message.type_id || kind.role == Role::Interrupted)
            }
            Sender::Server => {
                self.asked = (!kind.role.is_final()).then_some((message.type_id, kind));
                None
            }
        };
        let mut step =
            Step { opened: self.messages == 0, answered: answered.is_some(), ..Step::default() };
        self.messages += 1;
        if let Some(compilation) = &mut self.compilation {
            compilation.round_trips += u64::from(step.answered);
        }
        let previous_us = self.last_us;
        if let Some(time_us) = message.time_us {
            self.charge_gap(time_us, message.sender, answered.map(|(_, query)| query), accounts);
        }
        if message.bytes > OPENJ9_INITIAL_BUFFER {
            self.note_large(message, kind, &accounts.recorder.types);
        }
        if kind.role != Role::Query {
            self.turn(message, kind.role, (previous_us, seen_us), numbering, accounts, &mut step);
        }
        step
    }

    /// Returns whether a compilation was in flight.
    pub fn close(&mut self, accounts: &mut Accounts<'_>) -> bool {
        let in_flight = self.end(Outcome::ConnectionLost, self.last_us, accounts);
        if let Some(worker) = self.worker(&accounts.recorder.types) {
            accounts.ledger.timing.phases.add(&worker.into());
        }
        self.number = 0;
        in_flight
    }

    /// `Some` while a compilation is in flight, with its start if that is known.
    pub fn in_flight_since(&self) -> Option<Option<u64>> {
        self.compilation.map(|compilation| compilation.seen_us)
    }

    /// `None` until there has been a gap to measure.
    pub fn worker(&self, types: &Types) -> Option<Worker> {
        let used = self.families.iter().enumerate().filter(|(_, family)| family.round_trips > 0);
        let worker = Worker {
            start_us: self.first_us?,
            server_us: self.server_us,
            other_us: self.other_us,
            families: used.map(|(index, &family)| (types.family_name(index), family)).collect(),
        };
        (worker.server_us.or(worker.other_us).is_some() || !worker.families.is_empty())
            .then_some(worker)
    }

    fn charge_gap(
        &mut self,
        time_us: u64,
        sender: Sender,
        query: Option<Kind>,
        accounts: &mut Accounts<'_>,
    ) {
        let Some(last_us) = self.last_us else {
            (self.first_us, self.last_us) = (Some(time_us), Some(time_us));
            return;
        };
        // A clock that steps back gives a gap of 0, so the gaps still add up to the span.
        let gap_us = time_us.saturating_sub(last_us);
        self.last_us = Some(last_us + gap_us);
        match (sender, query) {
            (Sender::Server, _) => {
                *self.server_us.get_or_insert(0) += gap_us;
                if let Some(compilation) =
                    self.compilation.as_mut().filter(|c| c.awaits_first_reply)
                {
                    compilation.awaits_first_reply = false;
                    accounts.ledger.first_reply_us.record(gap_us);
                    accounts.distributions.first_reply.record(0, gap_us);
                }
            }
            (Sender::Client, Some(query)) => self.charge_query(query, gap_us, accounts),
            (Sender::Client, None) => *self.other_us.get_or_insert(0) += gap_us,
        }
    }

    fn charge_query(&mut self, query: Kind, wait_us: u64, accounts: &mut Accounts<'_>) {
        let family = super::entry(
            &mut self.families,
            query.family.into(),
            "a connection's table of families",
        );
        family.wait_us += wait_us;
        family.round_trips += 1;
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

    /// Starts or ends a compilation.
    #[cold]
    fn turn(
        &mut self,
        message: &Observation,
        role: Role,
        (previous_us, seen_us): (Option<u64>, Option<u64>),
        numbering: &Numbering,
        accounts: &mut Accounts<'_>,
        step: &mut Step,
    ) {
        let now_us = message.time_us.and(self.last_us);
        if role == Role::Request && message.sender == Sender::Client {
            let lost = self.end(Outcome::ConnectionLost, previous_us, accounts);
            (step.ended, step.started) = (lost.then_some(Outcome::ConnectionLost), true);
            count_unfollowed(message, role, numbering, accounts.ledger);
            self.in_step = true;
            self.compilation = Some(Compilation {
                level: message.level.unwrap_or(Level::Unknown),
                start_us: now_us,
                seen_us,
                round_trips: 0,
                awaits_first_reply: now_us.is_some(),
                last_query: None,
            });
        } else if let Some(outcome) = role.outcome(message.sender) {
            if self.end(outcome, now_us, accounts) {
                step.ended = Some(outcome);
                count_failure(message, role, self.messages == 2, numbering, accounts.ledger);
            } else if !self.in_step {
                count_unfollowed(message, role, numbering, accounts.ledger);
            }
            self.in_step = true;
        }
    }

    /// Returns whether there was a compilation to end.
    fn end(&mut self, outcome: Outcome, end_us: Option<u64>, accounts: &mut Accounts<'_>) -> bool {
        let Some(compilation) = self.compilation.take() else { return false };
        let Compilation { level, round_trips, .. } = compilation;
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
    fn note_large(&mut self, message: &Observation, kind: Kind, types: &Types) {
        let old = self.largest.max(OPENJ9_INITIAL_BUFFER);
        if message.bytes > old {
            self.largest = message.bytes;
            let name = types.name_text(kind.index);
            tracepoint!(largest_message(self.number, message.sender, name, old, message.bytes));
        }
    }
}

/// Counts a request or an ending by itself, without the rest of its compilation.
#[cold]
pub fn count_unfollowed(
    message: &Observation,
    role: Role,
    numbering: &Numbering,
    ledger: &mut Ledger,
) {
    if role == Role::Request && message.sender == Sender::Client {
        *ledger
            .compilations
            .requested
            .entry(message.level.unwrap_or(Level::Unknown))
            .or_default() += 1;
    } else if let Some(outcome) = role.outcome(message.sender) {
        ledger.ending(ending_index(outcome, Level::Unknown)).count += 1;
        count_failure(message, role, false, numbering, ledger);
    }
}

fn count_failure(
    message: &Observation,
    role: Role,
    first_reply: bool,
    numbering: &Numbering,
    ledger: &mut Ledger,
) {
    let reason = match (role, message.status) {
        (Role::AotCacheFailure, _) => FailureReason::AotCache,
        (Role::Final(Outcome::Failure), Some(status)) => {
            numbering.failure_reason(status, first_reply)
        }
        (Role::Final(Outcome::Failure), None) => FailureReason::Unknown,
        _ => return,
    };
    *ledger.compilations.failures.entry(reason).or_default() += 1;
    match (reason, message.status.map(u8::try_from)) {
        (FailureReason::OtherStatus, Some(Ok(status))) => {
            *ledger.compilations.other_statuses.entry(status).or_default() += 1;
        }
        (FailureReason::VersionMismatch, _) => {
            let edition = numbering.edition().describe();
            tracepoint!(version_refused(format_args!("a client ({edition})")));
        }
        _ => {}
    }
}
