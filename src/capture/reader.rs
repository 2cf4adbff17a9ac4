//! Counts the messages in packets, whether they come from files or from the kernel.

use std::sync::Arc;
use std::time::Duration;

use jitstat_core::catalog::Naming;
use jitstat_core::observation::Source;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Loss;
use jitstat_core::time::{Micros, Timestamp};

use super::packet::{self, Carried, FragmentSet, Fragments, Packet, Segment, Skipped};
use super::servers::{Servers, Unclaimed};
use super::tcp::{DISORDER, END_OF_TIME, Flows, Route};
use super::{CaptureError, CaptureOptions};
use crate::clock::WallClock;
use crate::log::tracepoint;
use crate::tap::Tap;

/// How often to call [`PacketReader::tick`].
pub const TICK: Duration = Duration::from_secs(1);
/// How often the flows that wait behind a gap are checked for having waited too long.
const SWEEP_INTERVAL: Micros = Micros(DISORDER.0 / 4);
/// A sweep may visit this many flows for each packet since the last one, so that a clock that jumps
/// about cannot cause a sweep for every packet.
const WAITING_FLOWS_PER_PACKET: u64 = 16;
const MAX_DISCOVERED_PORTS: usize = 64;

pub struct PacketReader {
    recorder: Arc<Recorder>,
    fragments: Fragments,
    servers: Servers,
    unclaimed: Unclaimed,
    flows: Flows,
    /// The ports that a kernel filter is to pass in full, the latest discovery last. Empty for a file.
    filtered_ports: Vec<u16>,
    /// Only a live capture checks it.
    pub wall_clock: WallClock,
    /// Its writer holds later packets back, as tcpdump does without `-U`.
    pub is_behind: bool,
    /// The capture's time: that of the latest packet, and the ticks since.
    now: Timestamp,
    last_sweep: Timestamp,
    packets_at_sweep: u64,
    packets_at_tick: u64,
}

impl PacketReader {
    pub fn new(recorder: &Arc<Recorder>, naming: &Naming, options: &CaptureOptions) -> Self {
        let tap = Tap::new(recorder, naming, Source::Capture).with_jdks(options.jdks.clone());
        Self {
            recorder: recorder.clone(),
            fragments: Fragments::default(),
            servers: Servers::new(tap, &options.ports),
            unclaimed: Unclaimed::default(),
            flows: Flows::new(recorder, options),
            filtered_ports: Vec::new(),
            wall_clock: WallClock::default(),
            is_behind: false,
            now: Timestamp::default(),
            last_sweep: Timestamp::default(),
            packets_at_sweep: 0,
            packets_at_tick: 0,
        }
    }

    #[inline]
    pub fn packet(&mut self, packet: &Packet<'_>) {
        let mut packet = *packet;
        if self.wall_clock.has_stepped() {
            packet.time.at = self.wall_clock.correct(packet.time.at);
        }
        self.flows.survey.packets += 1;
        self.now = packet.time.at;
        if !self.fragments.is_empty() {
            self.give_up_fragments(self.now);
        }
        if self.flows.waiting() > 0 {
            self.sweep_if_due();
        }
        let carried = packet::in_packet(&packet);
        if let Err(Skipped::UnknownLink) = carried {
            self.flows.survey.unknown_link = Some(packet.link);
        }
        self.carried(&carried);
    }

    /// `flaw` completes a sentence about `capture`.
    pub fn damaged(&mut self, capture: &str, flaw: &str) {
        let problem = format!("{capture} {flaw}");
        let warning = format!("{problem}; the figures are of what came before");
        tracepoint!(capture_damaged(warning));
        self.miss_packets();
        self.recorder.note_missing(problem.clone());
        self.flows.survey.damage = Some(problem);
    }

    /// For a live capture, whose own clock stops when traffic does. If no packet has come since the
    /// last call, those that wait behind a gap are counted. Connections that have vanished expire.
    pub fn tick(&mut self) {
        self.flows.survey.is_live = true;
        let packets = self.flows.survey.packets;
        if std::mem::replace(&mut self.packets_at_tick, packets) == packets {
            self.now = self.now + TICK.into();
            self.catch_up(END_OF_TIME);
        }
        self.announce_time(self.now);
        self.flows.forget_silent_flows(self.now);
        self.flows.survey.report(&self.recorder, false);
    }

    /// Every packet up to `now` has been read, so a client that still waits has waited until then.
    pub fn announce_time(&self, now: Timestamp) {
        if !self.is_behind && self.flows.counting.includes(now) {
            self.recorder.monitor().packets_read_until(now);
        }
    }

    /// Packets may be missing here, on any connection.
    pub fn miss_packets(&self) {
        self.recorder.monitor().packets_missed();
    }

    /// Counts what waits behind the gaps before `time`, of which no more packets will come.
    pub fn catch_up(&mut self, time: Timestamp) {
        self.give_up_fragments(time + DISORDER);
        self.flows.expire_gaps(time + DISORDER, true);
    }

    /// Gives up the gaps that remain, and fails if neither a message nor trouble was found.
    pub fn finish(mut self) -> Result<(), CaptureError> {
        self.give_up_fragments(END_OF_TIME);
        self.announce_time(self.now);
        self.flows.close_all();
        self.flows.survey.report(&self.recorder, true);
        match self.flows.counting.first_message {
            Some((time, _))
                if self.flows.counting.period.needs_dates() && !time.is_wall_clock() =>
            {
                Err(CaptureError::NoDates)
            }
            Some(_) => Ok(()),
            // A server that is down sends no message.
            None if self.recorder.monitor().has_incidents() => Ok(()),
            None => Err(self.flows.survey.nothing_found(self.servers.assumed_ports())),
        }
    }

    #[inline]
    fn carried(&mut self, carried: &Result<Carried<'_>, Skipped>) {
        match carried {
            Ok(Carried::Segment(segment, bytes)) => {
                if self.flows.counting.first_message.is_none() {
                    self.flows.survey.segment(segment, bytes);
                }
                self.segment(segment, bytes);
            }
            &Ok(Carried::Fragment(fragment, place)) => {
                if let Some(set) = self.fragments.add(fragment, place, self.flows.survey.packets) {
                    self.join(&set, true);
                }
            }
            Err(Skipped::NotTcp) => {}
            Err(Skipped::Unreadable | Skipped::UnknownLink) => {
                self.recorder.losses().add(Loss::UnreadPackets, 1);
                self.flows.survey.unreadable += 1;
            }
        }
    }

    #[cold]
    fn join(&mut self, set: &FragmentSet, is_whole: bool) {
        let mut joined = Vec::new();
        let Some(datagram) = set.join(&mut joined) else { return };
        let carried = packet::in_datagram(datagram);
        // An unreadable part of a datagram may be a duplicate's, so it counts as no loss. If it was
        // the only copy, TCP's sequence numbers show the gap.
        if is_whole || carried.is_ok() {
            self.carried(&carried);
        }
    }

    fn give_up_fragments(&mut self, now: Timestamp) {
        while let Some(set) = self.fragments.pop_overdue(now, self.flows.survey.packets) {
            self.join(&set, false);
        }
    }

    #[inline]
    fn segment(&mut self, segment: &Segment, bytes: &[u8]) {
        if !self.flows.segment(segment, bytes) {
            self.admit(segment, bytes);
        }
    }

    /// Opens a flow for the segment, if it is a JITServer's and starts something.
    fn admit(&mut self, segment: &Segment, bytes: &[u8]) {
        let starts_something = !segment.rst && (segment.syn || segment.length > 0);
        match self.servers.ends(segment) {
            Some((client, server)) if starts_something => {
                let route = Route::new(client, server);
                self.flows.open(self.servers.watch(server), route, segment, bytes);
            }
            None if self.servers.discovers && (starts_something || segment.fin) => {
                if segment.syn || !self.unclaimed.shows_request(segment, bytes) {
                    self.unclaimed.keep(segment, bytes);
                } else {
                    self.discover(segment, bytes);
                }
            }
            _ => {}
        }
    }

    #[cold]
    fn discover(&mut self, request: &Segment, bytes: &[u8]) {
        self.servers.watch(request.to);
        if !self.filtered_ports.is_empty() && !self.filtered_ports.contains(&request.to.port) {
            self.filtered_ports
                .truncate(self.servers.assumed_ports().len() + MAX_DISCOVERED_PORTS - 1);
            self.filtered_ports.push(request.to.port);
            self.flows.counting.filtered_until = Some(END_OF_TIME);
        }
        for (earlier, bytes) in self.unclaimed.claim(request.to) {
            self.segment(&earlier, &bytes);
        }
        self.segment(request, bytes);
    }

    fn sweep_if_due(&mut self) {
        let packets = self.flows.survey.packets;
        let elapsed = self.now.since(self.last_sweep).max(self.last_sweep.since(self.now));
        let budget = (packets - self.packets_at_sweep) * WAITING_FLOWS_PER_PACKET;
        if elapsed >= SWEEP_INTERVAL && budget >= self.flows.waiting() as u64 {
            self.last_sweep = self.now;
            self.packets_at_sweep = packets;
            self.flows.expire_gaps(self.now, false);
        }
    }
}

/// What an interface needs besides.
#[cfg(target_os = "linux")]
impl PacketReader {
    /// The packets are this host's, and come through a kernel filter that passes these ports in full.
    pub fn set_filtered(&mut self, ports: &[u16]) {
        self.servers.find_processes();
        self.filtered_ports = ports.to_vec();
        self.flows.survey.is_live = true;
    }

    /// The ports to pass from now on, if a server was discovered on another one.
    pub fn wanted_ports(&self) -> Option<&[u16]> {
        (self.flows.counting.filtered_until == Some(END_OF_TIME)).then_some(&self.filtered_ports)
    }

    pub fn filter_changed(&mut self, time: Timestamp) {
        self.flows.counting.filtered_until = Some(time);
    }

    /// See [`Flows::release_all`].
    pub fn release_held_messages(&mut self) {
        self.flows.release_all();
    }

    /// What was seen instead, while no message has come.
    pub fn finding(&self) -> Option<String> {
        let ports = self.servers.assumed_ports();
        self.flows.counting.first_message.is_none().then(|| self.flows.survey.live_finding(ports))
    }
}
