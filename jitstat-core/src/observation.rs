//! What a source saw: one message, without its body.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::time::Timestamp;

/// The end of a connection that sent a message.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Sender {
    /// The JVM.
    Client,
    /// The compiler.
    Server,
}

impl Sender {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Server];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn peer(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// When the last byte was seen.
    pub time: Option<Timestamp>,
    /// What a `compilationRequest` asks for.
    pub level: Option<Level>,
    /// Of a request that was read from the wire: a hash that is the same wherever it is seen.
    pub request: Option<NonZeroU64>,
    /// The status of a `compilationFailure`.
    pub status: Option<u32>,
    /// What a request asks to have compiled. The message that ends the compilation may correct it.
    pub method: Option<Arc<Method>>,
    /// Equal for two queries, or two answers, that hold the same values.
    pub digest: Option<NonZeroU64>,
    /// Of a query, where one type is looked into.
    pub arguments: Option<Arc<Arguments>>,
    /// Of an answer whose body was read: its first value is null, false or 0.
    pub is_null: bool,
    /// Of a request whose body was read: classes have been unloaded since the last one, or may have.
    pub unloads: bool,
}

/// The values of a query. They may be the application's own, so they are never stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arguments {
    /// Untrusted, and cut if it is long.
    pub text: String,
    /// Keeps those apart that differ only past the cut.
    pub digest: NonZeroU64,
}

/// A Java method, as far as it is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// As in the JVM's verbose log: `java/lang/String.indexOf(II)I`. It is untrusted text.
    Named(Arc<str>),
    Unnamed(Unnamed),
    /// Stands for all that a table had no room for.
    Others,
}

/// What a request tells of a method whose name is not certain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unnamed {
    /// In the client. Another method may have it once this one's class is unloaded.
    pub address: Option<u64>,
    /// The number of the request, by which the client's verbose log names the method.
    pub sequence: Option<u32>,
    pub thunk: bool,
    pub cause: UnnamedCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnnamedCause {
    /// Its class was sent before the traffic was observed, or in bytes that are missing.
    ClassNotSeen,
    /// A class was seen at its address, but may have been unloaded since.
    MayBeUnloaded,
    NotCaptured,
    Zeroed,
    Malformed,
    UnknownLayout,
    Limit,
}

impl Method {
    pub(crate) const MAX_NAME_BYTES: usize = 4096;
    const THUNK: &str = " (method handle thunk)";

    /// A name past the limit is cut, and ends in `…`.
    pub fn named(name: &str) -> Self {
        if name.len() <= Self::MAX_NAME_BYTES {
            return Self::Named(name.into());
        }
        let end = name.floor_char_boundary(Self::MAX_NAME_BYTES - '…'.len_utf8());
        Self::Named(format!("{}…", &name[..end]).into())
    }

    /// Each thunk has a signature of its own, which its class does not tell, so none is given.
    pub(crate) fn thunk(name: &str) -> Self {
        let name = name.rsplit_once('(').map_or(name, |(name, _)| name);
        Self::named(&format!("{name}{}", Self::THUNK))
    }
}

/// The name, or else the address.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Unnamed(Unnamed { address: Some(address), thunk, .. }) => {
                write!(f, "{address:#x}{}", if *thunk { Self::THUNK } else { "" })
            }
            Self::Unnamed(_) => f.write_str("(address unknown)"),
            Self::Others => f.write_str("(other methods)"),
        }
    }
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
            time: None,
            level: None,
            request: None,
            status: None,
            method: None,
            digest: None,
            arguments: None,
            is_null: false,
            unloads: false,
        }
    }
}

/// An optimisation level, in the order of OMR's `TR_Hotness`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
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
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How messages came to be known.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    #[strum(serialize = "gRPC")]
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
        self.into()
    }
}
