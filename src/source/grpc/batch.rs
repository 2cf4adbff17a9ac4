//! Checks the batches of one `Record` stream and counts them.
//!
//! A batch is read field by field, straight into observations. Decoding it into generated structs
//! would copy every payload and name, and turn 64 MiB of empty messages into gigabytes.

use std::sync::Arc;

use prost::Message as _;
use tonic::Status;

use super::fields::{Field, MALFORMED, next_field};
use super::message::{read_message, valid_name};
use super::proto::{self, header};
use crate::catalog::{Edition, MAX_TYPE_ID, Name, Naming, Numbering};
use crate::observation::{Observation, Source};
use crate::stats::{Feed, Origin, Recorder};

const MAX_MESSAGES: usize = 1 << 20;
const MAX_HEADER_BYTES: usize = 4 << 20;
/// An idle stream keeps a buffer of at most this many observations.
const RETAINED_MESSAGES: usize = 1024;
/// What a numbering needs for each name, beside its text.
const BYTES_PER_NAME: usize = 96;

pub struct Session {
    recorder: Arc<Recorder>,
    naming: Arc<Naming>,
    address: Option<String>,
    /// Opened by the first batch.
    feed: Option<Feed>,
    observations: Vec<Observation>,
    batches: u64,
}

/// A request that has been checked, but not yet counted.
struct Checked<'a> {
    header: Option<proto::Header>,
    /// The observations whose type is given by name.
    names: Vec<(usize, &'a str)>,
}

impl Session {
    pub fn new(recorder: Arc<Recorder>, naming: Arc<Naming>, address: Option<String>) -> Self {
        Self { recorder, naming, address, feed: None, observations: Vec::new(), batches: 0 }
    }

    /// Counts an encoded `RecordRequest` whole or not at all, and returns its number of messages.
    pub fn record(&mut self, request: &[u8], now_us: u64) -> Result<usize, Status> {
        self.batches += 1;
        self.observations.clear();
        let Checked { header, names } = self.check(request)?;
        let feed = match &mut self.feed {
            Some(feed) => feed,
            None => {
                let numbering =
                    numbering(header, &self.naming).map_err(|problem| self.invalid(&problem))?;
                let origin =
                    Origin { source: Source::Grpc, numbering, address: self.address.take() };
                self.feed.insert(self.recorder.feed(origin))
            }
        };
        for (index, name) in names {
            self.observations[index].type_id = feed.type_named(name);
        }
        feed.record_received(&self.observations, now_us);
        let messages = self.observations.len();
        self.observations.clear();
        self.observations.shrink_to(RETAINED_MESSAGES);
        Ok(messages)
    }

    /// An upper bound on the memory that the stream's own type names take.
    pub(super) fn names_bytes(&self) -> usize {
        let Some(numbering) = self.feed.as_ref().map(Feed::numbering) else { return 0 };
        (0..=numbering.last_id())
            .map(|id| BYTES_PER_NAME + numbering.name(id).map_or(0, |name| name.len()))
            .sum()
    }

    fn check<'a>(&mut self, mut request: &'a [u8]) -> Result<Checked<'a>, Status> {
        let mut checked = Checked { header: None, names: Vec::new() };
        while !request.is_empty() {
            match next_field(&mut request).ok_or_else(|| self.invalid(MALFORMED))? {
                (1, Field::Bytes(header)) => checked.header = Some(self.header(header)?),
                (2, Field::Bytes(message)) => {
                    let index = self.observations.len();
                    if index == MAX_MESSAGES {
                        let problem = format!(
                            "it has more than {MAX_MESSAGES} messages; send smaller batches"
                        );
                        return Err(Status::resource_exhausted(self.refusal(&problem)));
                    }
                    let (observation, name) = read_message(message).map_err(|problem| {
                        self.invalid(&format!("message {}: {problem}", index + 1))
                    })?;
                    self.observations.push(observation);
                    checked.names.extend(name.map(|name| (index, name)));
                }
                (1 | 2, _) => return Err(self.invalid("it is not a jitstat.v1.RecordRequest")),
                _ => {}
            }
        }
        Ok(checked)
    }

    fn header(&self, encoded: &[u8]) -> Result<proto::Header, Status> {
        if self.feed.is_some() {
            return Err(self
                .invalid("only a stream's first request may have a header; open another stream"));
        }
        if encoded.len() > MAX_HEADER_BYTES {
            let problem =
                "its header is over the limit of 4 MiB; give each message a type_name instead";
            return Err(Status::resource_exhausted(self.refusal(problem)));
        }
        proto::Header::decode(encoded).map_err(|error| self.invalid(&format!("header: {error}")))
    }

    #[cold]
    fn invalid(&self, problem: &str) -> Status {
        Status::invalid_argument(self.refusal(problem))
    }

    fn refusal(&self, problem: &str) -> String {
        format!("batch {} was not counted: {problem}", self.batches)
    }
}

fn numbering(header: Option<proto::Header>, naming: &Naming) -> Result<Arc<Numbering>, String> {
    let mut edition = Edition::default();
    match header.and_then(|header| header.numbering) {
        Some(header::Numbering::TypeNames(proto::TypeNames { names })) => {
            if names.len() > MAX_TYPE_ID as usize + 1 {
                return Err(format!(
                    "header: {} names are more than type_id can number",
                    names.len()
                ));
            }
            let name = |name: &String| {
                (!name.is_empty()).then(|| valid_name(name).map(Name::from)).transpose()
            };
            let names = names
                .iter()
                .map(name)
                .collect::<Result<_, _>>()
                .map_err(|problem| format!("header: {problem}"))?;
            return Ok(Arc::new(Numbering::of(edition, names)));
        }
        Some(header::Numbering::Openj9(proto::OpenJ9 { protocol, release, java })) => {
            let java = if java == 0 { String::new() } else { java.to_string() };
            for (key, value) in [("protocol", protocol), ("release", release), ("java", java)] {
                if !value.is_empty() {
                    edition.set(key, &value).map_err(|problem| format!("header: {problem}"))?;
                }
            }
        }
        None => {}
    }
    Ok(naming.declared(&edition))
}
