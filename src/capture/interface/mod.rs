//! Reads packets from a Linux packet socket, on a thread of its own.

mod device;
mod filter;
mod mailbox;
mod priority;
mod ring;
mod sudo;

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use filter::{HEAD_BYTES, PacketFilter, WHOLE_PAYLOAD};
use jitstat_core::catalog::Naming;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::{Loss, Losses, Snapshot};
use mailbox::{Address, Mailbox, mailbox};
use priority::RaisedPriority;
use ring::{BLOCK_TIMEOUT, Ring};

use super::reader::{PacketReader, TICK};
use super::servers::assumed_ports;
use super::{Caller, CaptureOptions};
use crate::capture::interface::device::{Device, LinkState};
use crate::clock;
use crate::log::tracepoint;

/// These hold 60,000 packets, or 6 s of light traffic.
const BLOCKS: usize = 256;
const BLOCK_BYTES: usize = 64 << 10;
const WHOLE_PAYLOAD_BLOCKS: usize = 128;
const WHOLE_PAYLOAD_BLOCK_BYTES: usize = 256 << 10;
/// How many blocks are read before other work gets its turn.
const BLOCKS_AT_ONCE: usize = 16;
const MAX_CATCH_UP: Duration = Duration::from_secs(2);
/// How long traffic may take to show, before the user is told that there is none.
const SILENCE: Duration = Duration::from_secs(3);
const FILTER_REFUSED: &str =
    "the kernel refuses our packet filter; raise net.core.optmem_max, or give fewer --capture-port";

/// An interface whose packets collect in the kernel's ring until it is watched.
pub struct Interface {
    device: Device,
    /// The reading thread waits for this.
    begin: mpsc::Sender<RingReader>,
    address: Address<RingReader>,
    ring: Ring,
    filter: PacketFilter,
    options: CaptureOptions,
    caller: Option<Caller>,
    shared: CatchUp,
}

/// Dropping it counts what the ring still holds, and ends the watch.
pub struct InterfaceWatcher(CatchUp);

/// Brings the figures of a watched interface up to date. The default has none.
#[derive(Clone, Default)]
pub struct CatchUp(Arc<OnceLock<Address<RingReader>>>);

struct RingReader {
    device: Device,
    ring: Ring,
    filter: PacketFilter,
    reader: PacketReader,
    losses: Arc<Losses>,
    /// How many packets the kernel says it has put into the ring, and how many were read.
    written: u64,
    read: u64,
    logged_finding: Option<String>,
}

impl Interface {
    /// Gives up its capabilities, and under sudo root. Only threads that start later lose the
    /// capabilities too, so call this before any.
    pub fn open(
        name: &str,
        options: &CaptureOptions,
        whole_payloads: bool,
    ) -> anyhow::Result<Self> {
        let _priority = RaisedPriority::request();
        let device = Device::open(name)?;
        let payload_bytes = if whole_payloads { WHOLE_PAYLOAD } else { HEAD_BYTES };
        let filter = PacketFilter { discovers: options.ports.is_empty(), payload_bytes };
        let program = filter.program(assumed_ports(&options.ports));
        let attached = device.socket.attach_filter(&program);
        attached.context(FILTER_REFUSED)?;
        let ring = match whole_payloads {
            true => Ring::new(&device.socket, WHOLE_PAYLOAD_BLOCK_BYTES, WHOLE_PAYLOAD_BLOCKS),
            false => Ring::new(&device.socket, BLOCK_BYTES, BLOCKS),
        };
        let ring = ring.context("cannot set up the kernel's ring of packets")?;
        let state = device.bind().with_context(|| format!("cannot read the interface {name}"))?;
        let caller = sudo::become_caller().context("cannot become the user who ran sudo")?;

        // The thread starts now, since only now can it inherit the priority.
        let (begin, begun) = mpsc::channel();
        let (address, mailbox) = mailbox()?;
        let read = move || begun.recv().map(|reading| run(reading, state, &mailbox));
        let thread = thread::Builder::new().name("interface".into());
        thread.spawn(read).context("cannot start a thread")?;
        let (options, shared) = (options.clone(), CatchUp::default());
        Ok(Self { device, begin, address, ring, filter, options, caller, shared })
    }

    pub fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }

    pub fn catch_up(&self) -> CatchUp {
        self.shared.clone()
    }

    pub fn watch(self, recorder: &Arc<Recorder>, naming: &Naming) -> InterfaceWatcher {
        let Self { device, begin, address, ring, filter, options, shared, .. } = self;
        tracepoint!(capture_reading(format_args!("the interface {}", device.name)));
        let mut reader = PacketReader::new(recorder, naming, &options);
        reader.set_filtered(assumed_ports(&options.ports));
        let _ = begin.send(RingReader {
            device,
            ring,
            filter,
            reader,
            losses: recorder.losses().clone(),
            written: 0,
            read: 0,
            logged_finding: None,
        });
        let _ = shared.0.set(address);
        InterfaceWatcher(shared)
    }
}

fn run(reading: RingReader, mut state: LinkState, mailbox: &Mailbox<RingReader>) {
    if !matches!(state, LinkState::Up(_)) {
        reading.device.log_state(state);
    }
    let started = Instant::now();
    let (mut next_tick, mut unfinished) = (started + TICK, Some(reading));
    while let Some(reading) = &mut unfinished {
        let timeout = next_tick.saturating_duration_since(Instant::now());
        let has_changed = reading.device.wait(mailbox.bell(), timeout);
        reading.read_blocks();
        let now = Instant::now();
        if has_changed || now >= next_tick {
            state = reading.device.follow(state);
        }
        if now >= next_tick {
            next_tick = now + TICK;
            reading.count_drops();
            reading.reader.tick();
            if now >= started + SILENCE {
                reading.log_finding();
            }
        }
        mailbox.serve(&mut unfinished);
    }
}

impl InterfaceWatcher {
    /// What was seen instead, while no JITServer message has come.
    pub fn finding(&self) -> Option<String> {
        self.0.ask(|reading| reading.as_ref()?.reader.finding())
    }

    /// Ends the watch, as dropping does.
    pub fn finish(self) {}
}

impl Drop for InterfaceWatcher {
    fn drop(&mut self) {
        self.0.wait();
        self.0.ask(|reading| {
            let mut reading = reading.take()?;
            reading.log_finding();
            // Unlike a file, an interface may well have had nothing to show.
            reading.reader.finish().ok()
        });
    }
}

impl CatchUp {
    /// Reads every packet that the kernel has by now, and then takes a snapshot. The reading thread
    /// does both, since a thread of lower priority could hold the recorder's lock for seconds.
    pub fn snapshot(&self, take: impl Fn() -> Snapshot + Clone + Send + 'static) -> Snapshot {
        let (now, take_there) = (clock::now(), take.clone());
        let taken = self.ask(move |reading| {
            let reading = reading.as_mut()?;
            if reading.read_all() {
                reading.reader.announce_time(now);
            }
            reading.reader.release_held_messages();
            Some(take_there())
        });
        taken.unwrap_or_else(take)
    }

    /// Reads every packet that the kernel has by now, and then counts what waits for packets that were missed.
    pub fn wait(&self) {
        let now = clock::now();
        self.ask(move |reading| {
            let reading = reading.as_mut()?;
            reading.read_all().then(|| reading.reader.catch_up(now))
        });
    }

    /// `None` before and after the watch.
    fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Option<RingReader>) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.0.get()?.ask(work)
    }
}

impl RingReader {
    /// Returns whether it got to the end in time.
    fn read_all(&mut self) -> bool {
        let deadline = Instant::now() + MAX_CATCH_UP;
        self.count_drops();
        while self.read < self.written {
            if !self.read_blocks() {
                if Instant::now() > deadline {
                    return false;
                }
                thread::sleep(BLOCK_TIMEOUT / 10);
            }
        }
        true
    }

    /// Returns whether there were any.
    fn read_blocks(&mut self) -> bool {
        self.reader.wall_clock.check();
        let blocks =
            std::iter::from_fn(|| self.ring.read_block(|packet| self.reader.packet(packet)));
        let packets: u64 = blocks.take(BLOCKS_AT_ONCE).sum();
        self.read += packets;
        if let Some(ports) = self.reader.wanted_ports() {
            let (socket, program) = (&self.device.socket, self.filter.program(ports));
            // The kernel needs room for the old filter and the new at once, so a tiny one may have to
            // come between. That one passes more than is wanted, and the reader passes over the rest.
            let attached = socket.attach_filter(&program).or_else(|_| {
                socket
                    .attach_filter(&self.filter.passing_all())
                    .and_then(|()| socket.attach_filter(&program))
            });
            if let Err(error) = attached {
                tracepoint!(capture_damaged(format_args!("{FILTER_REFUSED}: {error}")));
            }
            self.reader.filter_changed(clock::now());
        }
        packets > 0
    }

    fn count_drops(&mut self) {
        let (written, dropped) = ring::take_statistics(&self.device.socket).unwrap_or_default();
        self.written += written;
        if dropped > 0 {
            self.losses.add(Loss::DroppedPackets, dropped);
            self.reader.miss_packets();
            tracepoint!(packets_dropped(dropped));
        }
    }

    fn log_finding(&mut self) {
        if let Some(finding) = self.reader.finding()
            && Some(&finding) != self.logged_finding.as_ref()
        {
            tracepoint!(nothing_found(self.device.name, finding));
            self.logged_finding = Some(finding);
        }
    }
}
