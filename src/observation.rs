//! What a source saw: one message, without its body.

use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

/// The end of a connection that sent a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sender {
    /// The JVM.
    Client,
    /// The compiler.
    Server,
}

impl Sender {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Server];

    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Server => "server",
        }
    }

    pub fn peer(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observation {
    pub sender: Sender,
    /// An id of the source's numbering, or one that its feed gave for a name.
    pub type_id: u32,
    /// The length of the whole frame.
    pub bytes: u32,
    /// The client's UID, or in a trace its number.
    pub client: Option<NonZeroU64>,
    /// Tells the connections of one feed apart.
    pub connection: Option<NonZeroU64>,
    /// When the last byte was seen: Unix time where the source knows it, else from any origin.
    pub time_us: Option<u64>,
    /// What a `compilationRequest` asks for.
    pub level: Option<Level>,
    /// The status of a `compilationFailure`.
    pub status: Option<u32>,
}

impl Observation {
    /// A message of which only the required facts are known.
    pub fn new(sender: Sender, type_id: u32, bytes: u32) -> Self {
        Self {
            sender,
            type_id,
            bytes,
            client: None,
            connection: None,
            time_us: None,
            level: None,
            status: None,
        }
    }
}

/// An optimisation level, in the order of OMR's `TR_Hotness`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    NoOpt,
    Cold,
    Warm,
    Hot,
    VeryHot,
    Scorching,
    ReducedWarm,
    Unknown,
}

impl Level {
    pub const ALL: [Self; 8] = [
        Self::NoOpt,
        Self::Cold,
        Self::Warm,
        Self::Hot,
        Self::VeryHot,
        Self::Scorching,
        Self::ReducedWarm,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoOpt => "noOpt",
            Self::Cold => "cold",
            Self::Warm => "warm",
            Self::Hot => "hot",
            Self::VeryHot => "veryHot",
            Self::Scorching => "scorching",
            Self::ReducedWarm => "reducedWarm",
            Self::Unknown => "unknown",
        }
    }
}

/// How messages came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Grpc,
    Relay,
    Capture,
    Trace,
    /// A table that OpenJ9 printed.
    Log,
    /// A program that counts in-process.
    Library,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Grpc => "gRPC",
            Self::Relay => "relay",
            Self::Capture => "capture",
            Self::Trace => "trace",
            Self::Log => "log",
            Self::Library => "library",
        }
    }
}

/// Whether a time is Unix time rather than an offset into a run: no run lasts for 30 years.
pub fn is_wall_clock(time_us: u64) -> bool {
    const SEPTEMBER_2001: u64 = 1_000_000_000_000_000;
    const YEAR_10000: u64 = 253_402_300_800_000_000;
    (SEPTEMBER_2001..YEAR_10000).contains(&time_us)
}

/// The part of an input to read, in microseconds from its first message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from_us: Option<u64>,
    /// Exclusive, so that adjoining windows share no message.
    pub to_us: Option<u64>,
}

impl Window {
    pub fn is_whole(self) -> bool {
        self == Self::default()
    }

    pub fn contains(self, offset_us: u64) -> bool {
        self.from_us.is_none_or(|from| offset_us >= from) && !self.ends_before(offset_us)
    }

    pub fn ends_before(self, offset_us: u64) -> bool {
        self.to_us.is_some_and(|to| offset_us >= to)
    }
}
