//! Turns the load's messages into the frames that OpenJ9 would send.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use jitstat_core::catalog::{self, Name, Outcome, Role};
use jitstat_core::fmt::quoted;
use jitstat_core::observation::{Level, Observation, Sender};
use jitstat_core::wire::{Frame, HEADER_BYTES, Version};

use crate::SimulatorOptions;
use crate::workload::{USUAL_JAVA, Workload, due};

/// Each end holds a whole frame.
const LARGEST_FRAME: u32 = 256 << 20;
/// For a trace that gives no status: OpenJ9's general one.
const GENERAL_FAILURE: u32 = 1;

/// Tells connections apart. In a trace that has none, each client has one.
pub type ConnectionKey = (Option<NonZeroU64>, Option<NonZeroU64>);

pub fn key(message: &Observation) -> ConnectionKey {
    (message.connection, message.client.filter(|_| message.connection.is_none()))
}

/// One message of a connection.
#[derive(Clone, Copy)]
pub struct ScriptStep {
    pub sender: Sender,
    pub frame: Frame,
    pub role: Role,
    pub is_answer: bool,
    /// The message before it had the same sender, and must be read before this one is sent.
    pub follows_own: bool,
    /// With `--paced`, its time from the start of the run.
    pub due: Duration,
    pub delay: Duration,
}

/// What a connection's next frame depends on.
#[derive(Default)]
pub struct ScriptHistory {
    last: Option<ScriptStep>,
    /// OpenJ9 states its version until one compilation has ended.
    has_compiled: bool,
}

struct Delay {
    type_id: u32,
    duration: Duration,
    used: AtomicBool,
}

pub struct Script<'a> {
    workload: &'a Workload,
    pub paced: bool,
    version: Option<Version>,
    delays: Vec<Delay>,
    /// The rows of one pass over a trace, and those of them that are their connection's last.
    last_rows: Option<(u64, HashSet<u64>)>,
}

impl<'a> Script<'a> {
    pub fn new(options: &SimulatorOptions, workload: &'a Workload) -> anyhow::Result<Self> {
        let (numbering, edition) = (&workload.numbering, workload.numbering.edition());
        let delay = |(name, duration): &(String, Duration)| {
            let type_id = numbering.id(name).or_else(|| catalog::unnamed_id(name));
            let type_id = type_id.ok_or_else(|| {
                anyhow!("--delay: this load has no message type {}", quoted(name))
            })?;
            anyhow::Ok(Delay { type_id, duration: *duration, used: AtomicBool::new(false) })
        };
        let last_rows = |rows: u64| {
            let keys = (0..rows).zip(workload.copy(0)).map(|(row, message)| (key(&message), row));
            let last: HashMap<_, _> = keys.collect();
            (rows, last.into_values().collect())
        };
        Ok(Self {
            workload,
            paced: options.paced,
            version: edition
                .protocol
                .map(|protocol| Version { protocol, java: edition.java.unwrap_or(USUAL_JAVA) }),
            delays: options.wire.delay.iter().map(delay).collect::<Result<_, _>>()?,
            last_rows: workload
                .len()
                .and_then(|rows| rows.checked_div(options.repeat))
                .map(last_rows),
        })
    }

    pub fn name(&self, step: &ScriptStep) -> Name {
        self.workload.name(step.frame.type_id.into())
    }

    pub fn unused_delays(&self) -> Vec<Name> {
        let unused = self.delays.iter().filter(|delay| !delay.used.load(Ordering::Relaxed));
        unused.map(|delay| self.workload.name(delay.type_id)).collect()
    }

    /// Whether the JVM closes the connection after this step, which is at `row` of its copy.
    pub fn closes(&self, row: u64, step: &ScriptStep) -> bool {
        match (step.role, &self.last_rows) {
            (Role::ConnectionTerminate | Role::SessionTerminate, _) => true,
            (_, Some((rows, last))) => {
                row.checked_rem(*rows).is_some_and(|row| last.contains(&row))
            }
            (role, None) => role == Role::Interrupted,
        }
    }

    pub fn step(
        &self,
        message: &Observation,
        history: &mut ScriptHistory,
    ) -> anyhow::Result<ScriptStep> {
        let (sender, role) = (message.sender, self.workload.numbering.role(message.type_id));
        let frame = self.frame(message, role, history)?;
        let is_asked =
            |last: ScriptStep| last.sender == Sender::Server && last.frame.type_id == frame.type_id;
        let step = ScriptStep {
            sender,
            frame,
            role,
            is_answer: sender == Sender::Client && history.last.is_some_and(is_asked),
            follows_own: history.last.is_some_and(|last| last.sender == sender),
            due: due(message, self.paced),
            delay: self.delay(message, role),
        };
        history.has_compiled |= role.is_final();
        history.last = Some(step);
        Ok(step)
    }

    fn frame(
        &self,
        message: &Observation,
        role: Role,
        history: &ScriptHistory,
    ) -> anyhow::Result<Frame> {
        let name = || quoted(&self.workload.name(message.type_id));
        let length = message.bytes;
        let type_id = u16::try_from(message.type_id).map_err(|_| {
            anyhow!(
                "the type {} has no certain id to send; give one with --openj9 or --types",
                name()
            )
        })?;
        ensure!(
            (HEADER_BYTES as u32..=LARGEST_FRAME).contains(&length),
            "a {} of {length} bytes cannot be played: --wire sends frames of 16 bytes to 256 MiB",
            name()
        );
        let client = message.client.map_or(0, NonZeroU64::get);
        let mut frame = match role {
            Role::Request => {
                let request =
                    Frame::request(type_id, length, client, message.level.unwrap_or(Level::Warm));
                match self.version {
                    Some(version) if !history.has_compiled => request.stating(version),
                    _ => request,
                }
            }
            Role::SessionTerminate => Frame::session_terminate(type_id, client),
            Role::Final(Outcome::Failure) => {
                Frame::failure(length, message.status.unwrap_or(GENERAL_FAILURE))
            }
            _ => Frame::plain(type_id, length),
        };
        frame.type_id = type_id;
        frame.length = length;
        Ok(frame)
    }

    fn delay(&self, message: &Observation, role: Role) -> Duration {
        let mut duration = Duration::ZERO;
        // A query has no fixed sender, and it is the client's answer that is delayed.
        if message.sender == role.sender().unwrap_or(Sender::Client) {
            for delay in self.delays.iter().filter(|delay| delay.type_id == message.type_id) {
                delay.used.store(true, Ordering::Relaxed);
                duration = delay.duration;
            }
        }
        duration
    }
}
