//! An event loop that serves its share of the connections.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Events, Poll, Token, Waker};

use super::Shared;
use super::connection::{self, Connection, Tools};
use super::link::Buffers;
use super::mailbox::{Mailbox, Order, Seat};
use super::spinner::Spinner;
use crate::tracepoints::tracepoint;

const MAIL: Token = Token(usize::MAX);
const EVENTS_PER_TURN: usize = 256;

pub struct Worker {
    poll: Poll,
    spinner: Spinner,
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    orders: mpsc::Receiver<Order>,
    buffers: Buffers,
    slots: Vec<Option<Connection>>,
    free_slots: Vec<usize>,
    alarms: BTreeSet<(Instant, usize)>,
    /// Slots that have more to read.
    unfinished: BTreeSet<usize>,
    /// Slots that wait for the look-up that is under way, if there is one.
    resolving: Option<BTreeSet<usize>>,
    draining: bool,
}

impl Worker {
    pub fn new(shared: Arc<Shared>) -> io::Result<(Self, Arc<Mailbox>)> {
        let poll = Poll::new()?;
        let (mailbox, orders) = Mailbox::new(Waker::new(poll.registry(), MAIL)?);
        let worker = Self {
            poll,
            spinner: Spinner::new(shared.settings.spin),
            shared,
            mailbox: mailbox.clone(),
            orders,
            buffers: Buffers::default(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            alarms: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            resolving: None,
            draining: false,
        };
        Ok((worker, mailbox))
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        while !self.draining || self.free_slots.len() < self.slots.len() {
            match self.wait(&mut events) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            let mut has_mail = false;
            for event in &events {
                match event.token() {
                    MAIL => has_mail = true,
                    token => self.advance(connection::slot(token), Some(event)),
                }
            }
            self.advance_without_events();
            // Only now, or a new connection could get the events of its slot's last one.
            while has_mail && let Ok(order) = self.orders.try_recv() {
                match order {
                    Order::Take(socket, seat) => self.take(socket, seat),
                    Order::Resolved(addresses) => self.resolved(addresses.as_deref()),
                    Order::Drain => {
                        self.draining = true;
                        (0..self.slots.len()).for_each(|slot| self.advance(slot, None));
                    }
                    Order::Quit => return Ok(()),
                }
            }
        }
        Ok(())
    }

    fn wait(&mut self, events: &mut Events) -> io::Result<()> {
        if !self.unfinished.is_empty() {
            return self.poll.poll(events, Some(Duration::ZERO));
        }
        if self.spinner.spin(&mut self.poll, events)? {
            return Ok(());
        }
        let timeout =
            self.alarms.first().map(|(alarm, _)| alarm.saturating_duration_since(Instant::now()));
        self.poll.poll(events, timeout)
    }

    fn advance_without_events(&mut self) {
        if let Some(now) = self.alarms.first().map(|_| Instant::now()) {
            self.unfinished.extend(self.alarms.range(..=(now, usize::MAX)).map(|&(_, slot)| slot));
        }
        if !self.unfinished.is_empty() {
            std::mem::take(&mut self.unfinished)
                .into_iter()
                .for_each(|slot| self.advance(slot, None));
        }
    }

    fn take(&mut self, socket: TcpStream, seat: Seat) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            let old = self.slots.capacity();
            self.slots.push(None);
            if self.slots.capacity() != old {
                tracepoint!(resized("a relay's table of connections", old, self.slots.capacity()));
            }
            self.slots.len() - 1
        });
        let connection = Connection::new(socket, seat, slot, &self.shared);
        self.alarms.extend(connection.alarm().map(|alarm| (alarm, slot)));
        self.slots[slot] = Some(connection);

        let is_under_way = self.resolving.is_some();
        self.resolving.get_or_insert_default().insert(slot);
        if let Some(address) = self.shared.settings.upstream.literal() {
            self.resolved(Ok(&[address]));
        } else if !is_under_way && let Err(error) = self.look_up() {
            self.resolved(Err(&error));
        }
    }

    /// On a thread of its own, since a name server may take seconds.
    fn look_up(&self) -> io::Result<()> {
        let (shared, mailbox) = (self.shared.clone(), self.mailbox.clone());
        let look_up = move || mailbox.post(Order::Resolved(shared.settings.upstream.resolve()));
        thread::Builder::new().name("relay-resolve".to_owned()).spawn(look_up).map(drop)
    }

    fn resolved(&mut self, addresses: Result<&[SocketAddr], &io::Error>) {
        for slot in self.resolving.take().unwrap_or_default() {
            self.work_on(slot, |connection, tools| {
                connection.resolved(addresses, tools);
                false
            });
        }
    }

    fn advance(&mut self, slot: usize, event: Option<&Event>) {
        let step = if self.draining { Connection::drain } else { Connection::advance };
        self.work_on(slot, |connection, tools| step(connection, event, tools));
    }

    /// `work` returns whether the connection needs another turn soon.
    fn work_on(&mut self, slot: usize, work: impl FnOnce(&mut Connection, &mut Tools<'_>) -> bool) {
        let Some(Some(connection)) = self.slots.get_mut(slot) else { return };
        let old_alarm = connection.alarm();
        let mut tools = Tools {
            shared: &self.shared,
            registry: self.poll.registry(),
            buffers: &mut self.buffers,
        };
        if work(connection, &mut tools) {
            self.unfinished.insert(slot);
        }
        if connection.alarm() != old_alarm {
            if let Some(alarm) = old_alarm {
                self.alarms.remove(&(alarm, slot));
            }
            self.alarms.extend(connection.alarm().map(|alarm| (alarm, slot)));
        }
        if connection.has_ended() {
            self.slots[slot] = None;
            self.free_slots.push(slot);
        }
    }
}
