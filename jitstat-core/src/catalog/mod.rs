//! Message names and roles, by OpenJ9 release.

mod numbering;
mod releases;
pub mod status;
mod trust;
mod type_list;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

pub use numbering::{Naming, Numbering};
pub use releases::{Edition, Protocol, Release};
pub use trust::Trust;
pub use type_list::TypeList;
pub(crate) use type_list::{NEW_JAVA, OLD_JAVA};

use crate::observation::Sender;

/// The name of a message type. It comes from users, so it is untrusted text.
pub type Name = Arc<str>;

/// The row that counts the types past the limit.
pub const OVERFLOW_TYPE: &str = "(overflow)";

/// The type of every message that TLS hides.
pub const ENCRYPTED_TYPE: &str = "(encrypted)";

/// Stands beside files as a source of names.
pub(crate) const CATALOG: &str = "the built-in catalog";

/// In the order of their ids. OpenJ9 0.30 to 0.61 print each under the other's name.
pub(crate) const SWAPPED_NAMES: [&str; 2] =
    ["VM_getMemberNameFieldKnotIndexFromMethodHandleKnotIndex", "VM_isMethodHandleExpectedType"];

pub const MAX_NAME_BYTES: usize = 256;

/// The largest id that a frame can carry.
pub const MAX_TYPE_ID: u32 = u16::MAX as u32;

/// What stands for the name of an id that has none.
pub fn unnamed(id: u32) -> Name {
    format!("#{id:04}").into()
}

/// The id in a name made by [`unnamed`].
pub fn unnamed_id(name: &str) -> Option<u32> {
    let id = name.strip_prefix('#')?.parse::<u16>().ok()?.into();
    (*unnamed(id) == *name).then_some(id)
}

/// Refuses a name that would pass for a row of our own.
pub fn check_name(name: &str) -> Result<(), String> {
    if name == OVERFLOW_TYPE {
        return Err(format!(
            "the name {name} is kept for the types past --max-types; choose another"
        ));
    }
    Ok(())
}

/// The family of a type: `VM` for `VM_getVMInfo`.
pub(crate) fn family(name: &str) -> Option<&str> {
    let (prefix, _) = name.split_once('_')?;
    // `get_params_to_construct_TR_j9method` has underscores but no family.
    (!prefix.is_empty() && prefix != "get").then_some(prefix)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A query, an answer, or anything else that neither starts nor ends something.
    #[default]
    Query,
    Request,
    /// The server's last word on a compilation.
    Final(Outcome),
    /// A final too: the client compiles locally.
    AotCacheFailure,
    /// The server's answer to a question of the client, which nothing answers in turn.
    Reply,
    Interrupted,
    /// Ends the compilation, but is answered like a query.
    Crashed,
    ConnectionTerminate,
    SessionTerminate,
    /// It may be any of these.
    Encrypted,
}

impl Role {
    pub(crate) const REQUEST_NAME: &str = "compilationRequest";

    /// Those that another compiler can declare, each with its word in a trace.
    pub(crate) const DECLARABLE: [(&str, Self); 6] = [
        ("request", Self::Request),
        ("code", Self::Final(Outcome::Code)),
        ("failure", Self::Final(Outcome::Failure)),
        ("interrupted", Self::Interrupted),
        ("close", Self::ConnectionTerminate),
        ("query", Self::Query),
    ];

    pub fn of(name: &str) -> Self {
        match name {
            Self::REQUEST_NAME => Self::Request,
            "compilationCode" => Self::Final(Outcome::Code),
            "compilationFailure" => Self::Final(Outcome::Failure),
            "AOTCache_serializedAOTMethod" => Self::Final(Outcome::AotCacheHit),
            "AOTCache_storedAOTMethod" => Self::Final(Outcome::AotStore),
            "AOTCache_failure" => Self::AotCacheFailure,
            "AOTCacheMap_reply" => Self::Reply,
            "compilationInterrupted" => Self::Interrupted,
            "compilationThreadCrashed" => Self::Crashed,
            "connectionTerminate" => Self::ConnectionTerminate,
            "clientSessionTerminate" => Self::SessionTerminate,
            ENCRYPTED_TYPE => Self::Encrypted,
            _ => Self::Query,
        }
    }

    /// The only end that sends it, if there is one.
    pub fn sender(self) -> Option<Sender> {
        match self {
            Self::Query | Self::Crashed | Self::Encrypted => None,
            Self::Final(_) | Self::AotCacheFailure | Self::Reply => Some(Sender::Server),
            _ => Some(Sender::Client),
        }
    }

    /// Whether the server sends it unanswered, to end a compilation.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Final(_) | Self::AotCacheFailure)
    }

    /// How a compilation ends if `sender` sends this.
    pub(crate) fn outcome(self, sender: Sender) -> Option<Outcome> {
        match (self, sender) {
            (Self::Final(outcome), Sender::Server) => Some(outcome),
            (Self::AotCacheFailure, Sender::Server) => Some(Outcome::Failure),
            (Self::Crashed, Sender::Server) => Some(Outcome::Crash),
            (Self::Interrupted, Sender::Client) => Some(Outcome::Interruption),
            _ => None,
        }
    }
}

/// How a compilation ended.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Code,
    #[strum(message = "AOT cache hit")]
    AotCacheHit,
    #[strum(message = "AOT store")]
    AotStore,
    Failure,
    Interruption,
    Crash,
    #[strum(message = "connection lost")]
    ConnectionLost,
}

impl Outcome {
    /// As the alert rules count them. An interruption is the client's own choice.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failure | Self::Crash | Self::ConnectionLost)
    }

    /// For people.
    pub fn name(self) -> &'static str {
        self.get_message().unwrap_or(self.key())
    }

    /// For programs, as in a snapshot.
    pub fn key(self) -> &'static str {
        self.into()
    }
}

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
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureReason {
    #[strum(message = "version mismatch")]
    VersionMismatch,
    #[strum(message = "server low on memory")]
    LowMemory,
    #[strum(message = "AOT cache failure")]
    AotCache,
    #[strum(message = "other status")]
    OtherStatus,
    #[strum(message = "status not recorded")]
    Unknown,
}

impl FailureReason {
    /// For people.
    pub fn name(self) -> &'static str {
        self.get_message().unwrap_or(self.key())
    }

    /// For programs, as in a snapshot.
    pub fn key(self) -> &'static str {
        self.into()
    }
}
