//! The loop that counts: a run of one client's messages, with its shard and ledger locked.

use std::num::NonZeroU64;

use super::Place;
use super::kinds::Kinds;
use super::open::OpenConnections;
use crate::catalog::Role;
use crate::observation::Observation;
use crate::stats::Span;
use crate::stats::live::clients::Identity;
use crate::stats::live::connection::OPENJ9_INITIAL_BUFFER;
use crate::stats::live::ledger::Accounts;
use crate::stats::live::outcomes::count_unfollowed;
use crate::stats::live::shard::Connections;
use crate::stats::live::tap::{Event, Step};
use crate::stats::live::types::Kind;

pub struct Run<'a> {
    pub place: &'a Place,
    pub kinds: &'a mut Kinds,
    pub open: &'a mut OpenConnections,
    pub connections: &'a mut Connections,
    pub accounts: Accounts<'a>,
    /// With its number.
    pub client: Option<(Identity, u64)>,
    pub turn: u64,
    pub received_us: Option<u64>,
}

impl Run<'_> {
    /// Records the first client's messages at the start of `batch`, and returns how many it took.
    #[inline]
    pub fn record(mut self, batch: &[Observation]) -> usize {
        let client = batch.first().and_then(|first| first.client);
        let (mut done, mut latest) = (0, (None, None));
        while let Some(first) = batch.get(done).filter(|next| next.client == client) {
            if first.connection != latest.0 {
                latest = (first.connection, first.connection.map(|id| self.enter(id)));
            }
            // Queries and answers of a known connection, which are nearly all, take the short way.
            let ordinary = match first.time_us {
                _ if batch.len() == 1 || !self.place.taps.is_empty() => 0,
                Some(_) => self.record_ordinary::<true>(&batch[done..], latest.1),
                None => self.record_ordinary::<false>(&batch[done..], latest.1),
            };
            done += ordinary.max(1);
            // The feed then checks the limit on connections.
            if ordinary == 0 && self.record_any(first, latest.1) {
                break;
            }
        }

        let mut times = [0, done.saturating_sub(1)]
            .into_iter()
            .filter_map(|end| batch.get(end)?.time_us.map(Span::at));
        let seen =
            self.received_us.map(Span::at).or_else(|| Span::union(times.next(), times.next_back()));
        self.accounts.ledger.seen = Span::union(self.accounts.ledger.seen, seen);
        done
    }

    #[inline]
    fn enter(&mut self, id: NonZeroU64) -> usize {
        let slot = self.open.slot(id, self.place, self.connections);
        let connection = &mut self.connections.slots[slot];
        connection.client = self.client.or(connection.client);
        connection.last_turn = self.turn;
        slot
    }

    /// Takes small queries and answers of known types from the start of `batch`, while client and
    /// connection stay. Without `TIMED` the loop is small enough to work in registers.
    #[inline(never)]
    fn record_ordinary<const TIMED: bool>(
        &mut self,
        batch: &[Observation],
        slot: Option<usize>,
    ) -> usize {
        let (kinds, accounts) = (self.kinds.known(), &mut self.accounts);
        let mut connection = slot.map(|slot| &mut self.connections.slots[slot]);
        if connection.as_ref().is_some_and(|connection| connection.is_new()) {
            return 0;
        }
        let ends = |message: &Observation| {
            [message.client, message.connection].map(|id| id.map_or(0, NonZeroU64::get))
        };
        let [client, id] = batch.first().map_or([0, 0], ends);
        let mut turns = connection.as_ref().map(|connection| connection.turns).unwrap_or_default();
        let mut repeats = std::mem::take(&mut accounts.ledger.repeats);
        let mut rest = batch.iter();
        while let Some(message) = rest.as_slice().first()
            && ends(message) == [client, id]
            && message.bytes <= OPENJ9_INITIAL_BUFFER
            && (TIMED || message.time_us.is_none())
            && let Some(Some(kind @ Kind { role: Role::Query, .. })) =
                kinds.get(message.type_id as usize)
        {
            accounts.add_message(&mut repeats, kind.index, message);
            let answered = turns.take(message, Role::Query);
            if TIMED && let Some(connection) = &mut connection {
                connection.time(message, answered.then_some(*kind), accounts);
            }
            rest.next();
        }
        accounts.ledger.repeats = repeats;
        connection.into_iter().for_each(|connection| connection.turns = turns);
        batch.len() - rest.len()
    }

    /// Returns whether the message opened or closed its connection.
    #[inline]
    fn record_any(&mut self, message: &Observation, slot: Option<usize>) -> bool {
        let kind = self.kinds.of(message.type_id, &self.accounts.recorder.types);
        let mut repeats = std::mem::take(&mut self.accounts.ledger.repeats);
        self.accounts.add_message(&mut repeats, kind.index, message);
        self.accounts.ledger.repeats = repeats;
        let Some((id, slot)) = message.connection.zip(slot) else {
            count_unfollowed(message, kind.role, self.kinds.numbering(), self.accounts.ledger);
            self.tell_taps(message, kind, None, Step::default());
            return false;
        };
        let (connection, seen_us) =
            (&mut self.connections.slots[slot], self.received_us.or(message.time_us));
        // Only an interruption answers a query of another type.
        let interrupted = connection.turns.asked().filter(|_| kind.role == Role::Interrupted);
        let query = interrupted.map_or(kind, |id| self.kinds.of(id, &self.accounts.recorder.types));
        let numbering = self.kinds.numbering();
        let (number, step) = (
            connection.number,
            connection.follow(message, [kind, query], seen_us, numbering, &mut self.accounts),
        );
        self.tell_taps(message, kind, Some(number), step);
        let closes = matches!(kind.role, Role::ConnectionTerminate | Role::SessionTerminate);
        if closes {
            self.open.close(id, self.place, self.connections, &mut self.accounts);
        }
        step.opened || closes
    }

    #[inline]
    fn tell_taps(
        &self,
        observation: &Observation,
        kind: Kind,
        connection: Option<u64>,
        step: Step,
    ) {
        for tap in &self.place.taps {
            tap.message(&Event {
                observation,
                source: self.place.source,
                feed: self.place.serial,
                type_name: self.accounts.recorder.types.name_text(kind.index),
                numbering: self.kinds.numbering(),
                role: kind.role,
                client: self.client.map(|(_, number)| number),
                connection,
                received_us: self.received_us,
                step,
            });
        }
    }
}
