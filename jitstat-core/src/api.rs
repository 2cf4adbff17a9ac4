//! The Rust API. Programs depend on it, so it is small and shows nothing of the inside.

use std::fmt;
use std::io::Read;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use crate::catalog::{Edition, MAX_NAME_BYTES, Naming, Outcome};
use crate::observation::{Method, Observation, Source};
use crate::report::RenderOptions;
use crate::time::Timestamp;
use crate::{catalog, formats, observation, recorder, report, snapshot};

/// Counts messages exactly, from any number of threads.
#[derive(Clone)]
pub struct Recorder(Arc<recorder::Recorder>);

/// One thread's way into a [`Recorder`]. Dropping it closes its connections.
pub struct Feed(recorder::Feed);

/// The end of a connection that sent a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sender {
    /// The JVM.
    Client,
    /// The compiler.
    Server,
}

/// A message and what is known about it, for [`Feed::record_message`].
#[derive(Clone, Debug)]
pub struct Message<'a> {
    type_name: &'a str,
    observation: Observation,
}

/// What a type of your own means for a compilation. Any other type is a query, or its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// The client asks for a compilation.
    Request,
    /// The compiler ends it with a result.
    Code,
    /// The compiler ends it without one.
    Failure,
    /// The client gives it up.
    Interrupted,
}

/// The formats of `--format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// The table that an OpenJ9 server prints.
    Openj9,
    /// For people: shares, percentiles, outcomes and time.
    Summary,
    /// Time by phase across connections.
    Phases,
    /// One row for each sender and type.
    Csv,
    /// A lossless snapshot.
    Json,
    /// One self-contained page.
    Html,
}

/// Everything that is known about a run at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot(snapshot::Snapshot);

/// What one sender sent of one type. A figure that was not measured is `None`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TypeStatistics {
    /// `None` for a pasted table whose side is unknown.
    pub sender: Option<Sender>,
    /// The type's name.
    pub name: String,
    /// The number of messages.
    pub count: u64,
    /// The sum of their sizes.
    pub bytes: Option<u64>,
    /// The smallest size.
    pub min: Option<u64>,
    /// The median size, within 1%.
    pub p50: Option<u64>,
    /// The 99th percentile of size, within 1%.
    pub p99: Option<u64>,
    /// The largest size.
    pub max: Option<u64>,
}

/// Why a snapshot could not be read, merged or printed. Its text names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Recorder {
    /// An empty recorder. Types past the first 4,096 are counted in one row, `(overflow)`.
    pub fn new() -> Self {
        Self(recorder::Recorder::new(recorder::Limits::default()))
    }

    /// Opens a feed. Keep it: it remembers the types that it has seen.
    pub fn feed(&self) -> Feed {
        self.feed_with_roles([])
    }

    /// Opens a feed for a compiler whose types are not named like OpenJ9's.
    pub fn feed_with_roles<'a>(&self, roles: impl IntoIterator<Item = (&'a str, Role)>) -> Feed {
        let role_of = |role| match role {
            Role::Request => catalog::Role::Request,
            Role::Code => catalog::Role::Final(Outcome::Code),
            Role::Failure => catalog::Role::Final(Outcome::Failure),
            Role::Interrupted => catalog::Role::Interrupted,
        };
        let roles = roles.into_iter().map(|(name, role)| (shortened(name).into(), role_of(role)));
        let numbering = Arc::new(Naming::default().declared(&Edition::default()).with_roles(roles));
        Feed(self.0.feed(recorder::Origin { source: Source::Library, numbering, address: None }))
    }

    /// The figures of every message recorded so far.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.0.snapshot())
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl Feed {
    /// Counts one message. A name is cut to 256 bytes.
    pub fn record(&mut self, sender: Sender, type_name: &str, bytes: u32) {
        self.record_message(Message::new(sender, type_name, bytes));
    }

    /// Counts one message, with all that is known about it.
    pub fn record_message(&mut self, message: Message<'_>) {
        let type_id = self.0.type_named(message.type_name);
        self.0.record(&[Observation { type_id, ..message.observation }]);
    }
}

impl<'a> Message<'a> {
    /// A name is cut to 256 bytes. As in reports, `#0123` stands for an id that has no name, and
    /// `(overflow)` for the types past the limit.
    pub fn new(sender: Sender, type_name: &'a str, bytes: u32) -> Self {
        let sender = match sender {
            Sender::Client => observation::Sender::Client,
            Sender::Server => observation::Sender::Server,
        };
        Self { type_name: shortened(type_name), observation: Observation::new(sender, 0, bytes) }
    }

    /// Gives the client figures of its own. 0 means unknown.
    pub fn client(mut self, uid: u64) -> Self {
        self.observation.client = NonZeroU64::new(uid);
        self
    }

    /// Has compilations followed from request to outcome. Each feed has its own connections, and
    /// 0 means unknown.
    pub fn connection(mut self, id: u64) -> Self {
        self.observation.connection = NonZeroU64::new(id);
        self
    }

    /// With a connection, gives latencies and phases. It counts from the Unix epoch, or from any
    /// other instant that all messages share.
    pub fn time(mut self, since_origin: Duration) -> Self {
        self.observation.time = Some(Timestamp::default() + since_origin.into());
        self
    }

    /// The method that a request asks to have compiled.
    pub fn method(mut self, name: &str) -> Self {
        self.observation.method = Some(Arc::new(Method::named(name)));
        self
    }
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

impl Snapshot {
    /// Reads what `--format json` or `--snapshot` wrote, of up to 256 MiB.
    pub fn from_json(input: impl Read) -> Result<Self, Error> {
        formats::snapshot::read(input, formats::snapshot::MAX_BYTES)
            .map(Self)
            .map_err(|error| Error(error.to_string()))
    }

    /// The snapshot as a file that `jitstat` opens.
    pub fn to_json(&self) -> String {
        formats::snapshot::to_json(&self.0)
    }

    /// Adds snapshots exactly. Two that hold the same messages are refused, since those would count
    /// twice.
    pub fn merge(snapshots: impl IntoIterator<Item = Self>) -> Result<Self, Error> {
        let merged = snapshot::Snapshot::merge(snapshots.into_iter().map(|snapshot| snapshot.0));
        merged.map(Self).map_err(|error| Error(error.to_string()))
    }

    /// The snapshot as `jitstat report --format` prints it.
    pub fn render(&self, format: Format) -> Result<String, Error> {
        let format = match format {
            Format::Openj9 => report::Format::Openj9,
            Format::Summary => report::Format::Summary,
            Format::Phases => report::Format::Phases,
            Format::Csv => report::Format::Csv,
            Format::Json => report::Format::Json,
            Format::Html => report::Format::Html,
        };
        let rendered =
            RenderOptions { formats: vec![format], ..Default::default() }.render(&self.0, None);
        rendered.map(|rendered| rendered.text).map_err(|error| Error(error.to_string()))
    }

    /// The totals, by sender and then by name.
    pub fn types(&self) -> impl Iterator<Item = TypeStatistics> {
        self.0.total.tables().flat_map(|(sender, table)| {
            let sender = sender.map(|sender| match sender {
                observation::Sender::Client => Sender::Client,
                observation::Sender::Server => Sender::Server,
            });
            table.types.iter().map(move |(name, row)| TypeStatistics {
                sender,
                name: name.to_string(),
                count: row.count,
                bytes: row.bytes(),
                min: row.sizes().and_then(|sizes| sizes.min),
                p50: row.sizes().and_then(|sizes| sizes.percentile(50)),
                p99: row.sizes().and_then(|sizes| sizes.percentile(99)),
                max: row.sizes().and_then(|sizes| sizes.max),
            })
        })
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}
