//! Checks the batches of one `Record` stream and counts them.
//!
//! A batch is read field by field, straight into observations. Decoding it into generated structs
//! would copy every payload and name, and turn 64 MiB of empty messages into gigabytes.

use std::num::NonZeroU64;
use std::sync::Arc;

use prost::Message as _;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;

use super::proto::{self, header};
use crate::catalog::{Edition, MAX_NAME_BYTES, MAX_TYPE_ID, Name, Naming, Numbering};
use crate::observation::{Level, Observation, Sender, Source};
use crate::printable::quoted;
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
        let feed = match self.feed.take() {
            Some(feed) => feed,
            None => {
                let numbering =
                    numbering(header, &self.naming).map_err(|problem| self.invalid(&problem))?;
                self.recorder.feed(Origin {
                    source: Source::Grpc,
                    numbering,
                    address: self.address.take(),
                })
            }
        };
        let feed = self.feed.insert(feed);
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
            match next_field(&mut request).map_err(|problem| self.invalid(&problem))? {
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

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Skipped,
}

#[inline]
fn next_field<'a>(input: &mut &'a [u8]) -> Result<(u32, Field<'a>), String> {
    let malformed = |error: prost::DecodeError| error.to_string();
    let (tag, wire_type) = decode_key(input).map_err(malformed)?;
    let field = match wire_type {
        WireType::Varint => Field::Number(decode_varint(input).map_err(malformed)?),
        WireType::LengthDelimited => {
            let length =
                usize::try_from(decode_varint(input).map_err(malformed)?).unwrap_or(usize::MAX);
            Field::Bytes(
                input
                    .split_off(..length)
                    .ok_or("it is not valid protobuf: a field is cut short")?,
            )
        }
        _ => {
            skip_field(wire_type, tag, input, DecodeContext::default()).map_err(malformed)?;
            Field::Skipped
        }
    };
    Ok((tag, field))
}

/// Reads a `jitstat.v1.Message`. A test holds these field numbers to the generated code.
#[inline]
fn read_message(mut input: &[u8]) -> Result<(Observation, Option<&str>), String> {
    let mut message = Observation::new(Sender::Client, 0, 0);
    let (mut sender, mut id, mut name, mut size, mut level) = (0, None, None, None, 0);
    while !input.is_empty() {
        match next_field(&mut input)? {
            (1, Field::Number(value)) => sender = value,
            (2, Field::Number(value)) => (id, name) = (Some(value), None),
            (3, Field::Bytes(value)) => (id, name) = (Some(0), Some(value)),
            (4, Field::Bytes(payload)) => size = Some(payload.len() as u64),
            (5, Field::Number(value)) => size = Some(value),
            (6, Field::Number(value)) => message.client = NonZeroU64::new(value),
            (7, Field::Number(value)) => message.connection = NonZeroU64::new(value),
            (8, Field::Number(value)) => message.time_us = Some(value),
            (9, Field::Number(value)) => level = value,
            (10, Field::Number(value)) => message.status = Some(value as u32),
            (tag @ 1..=10, _) => return Err(format!("field {tag} has the wrong wire type")),
            _ => {}
        }
    }
    message.sender = match sender {
        1 => Sender::Client,
        2 => Sender::Server,
        other => {
            return Err(format!(
                "sender is {}, but must be SENDER_CLIENT or SENDER_SERVER",
                other as i64
            ));
        }
    };
    message.type_id = match id.ok_or("it has no type; set type_id or type_name")? {
        id if id <= MAX_TYPE_ID.into() => id as u32,
        id => return Err(format!("type_id is {id}, but can be at most {MAX_TYPE_ID}")),
    };
    let size = size.ok_or("it has no size; set payload or declared_size")?;
    message.bytes = u32::try_from(size)
        .map_err(|_| format!("declared_size is {size}, but can be at most {}", u32::MAX))?;
    message.level = match level {
        0 => None,
        1..=7 => Some(Level::ALL[level as usize - 1]),
        other => return Err(format!("level is {}, which is not a Level", other as i64)),
    };
    let name = name.map(|name| {
        str::from_utf8(name).or(Err("type_name is not UTF-8".to_owned())).and_then(valid_name)
    });
    Ok((message, name.transpose()?))
}

fn valid_name(name: &str) -> Result<&str, String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name),
        _ => {
            Err(format!("the type name {} must be 1 to {MAX_NAME_BYTES} bytes long", quoted(name)))
        }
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::source::grpc::proto::message::{Size, Type};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn reads_what_the_generated_code_writes(
            (server, id, name, bytes, as_payload) in any::<(bool, u16, Option<u8>, u16, bool)>(),
            (client, connection, time_us, status) in any::<(u64, u64, Option<u64>, Option<u32>)>(),
            level in 0..8_i32,
        ) {
            let (sender, name) = (if server { Sender::Server } else { Sender::Client }, name.map(|n| format!("é{n}")));
            let payload = Size::Payload(vec![7; bytes.into()].into());
            let encoded = proto::Message {
                sender: proto::Sender::from(sender).into(),
                r#type: Some(name.clone().map_or(Type::TypeId(id.into()), Type::TypeName)),
                size: Some(if as_payload { payload } else { Size::DeclaredSize(bytes.into()) }),
                client, connection, time_us, level, status,
            }.encode_to_vec();

            let (read, read_name) = read_message(&encoded).unwrap();
            prop_assert_eq!(read_name, name.as_deref());
            prop_assert!(name.is_some() || read.type_id == u32::from(id));
            prop_assert_eq!((read.sender, read.bytes, read.time_us, read.status), (sender, bytes.into(), time_us, status));
            prop_assert_eq!((read.client, read.connection), (NonZeroU64::new(client), NonZeroU64::new(connection)));
            let declared = proto::Level::try_from(level).unwrap().as_str_name().replace('_', "");
            prop_assert_eq!(declared, format!("LEVEL{}", read.level.map_or("unspecified", Level::name)).to_uppercase());
        }
    }
}
