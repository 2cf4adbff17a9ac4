//! Decodes the batches of one `Record` stream, checks them and counts them.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use jitstat_core::catalog::MAX_TYPE_ID;
use jitstat_core::observation::{Level, Method, Observation, Sender, Source};
use jitstat_core::recorder::{Feed, Origin, Recorder};
use jitstat_core::time::Timestamp;
use jitstat_core::wire::digest;
use prost::Message as _;
use prost::encoding::{DecodeContext, decode_key, message};
use strum::VariantArray;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use super::header::{HeaderCache, check_type_name};
use super::proto::message::{Size, Type};
use super::proto::{self, GetSnapshotRequest, RecordRequest};

const MAX_MESSAGES: usize = 1 << 20;
const MAX_HEADER_BYTES: usize = 4 << 20;
const HEADER_FIELD: u32 = 1;
const MESSAGES_FIELD: u32 = 2;
/// The length of an encoded message that has a client, a connection and a time.
const USUAL_MESSAGE_BYTES: usize = 16;
/// What a method takes beside its text.
const METHOD_OVERHEAD: usize = 80;
/// The most that a batch takes once decoded.
pub(super) const MAX_DECODED_BYTES: usize = MAX_MESSAGES * size_of::<Observation>() + (8 << 20);

/// An encoded `RecordRequest`. Decoded at once, 60 MiB of empty messages would take gigabytes.
pub struct Batch(pub Bytes);

/// prost's codec, except that it leaves a [`Batch`] to be decoded one message at a time.
pub(super) struct BatchCodec<T, U>(PhantomData<fn(T) -> U>);

impl<T, U> Default for BatchCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: prost::Message + 'static, U: Send + 'static> Codec for BatchCodec<T, U>
where
    Self: Decoder<Item = U, Error = Status>,
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    /// With small buffers, which each of a thousand streams may fill.
    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(1 << 10, 4 << 10))
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T> Decoder for BatchCodec<T, Batch> {
    type Item = Batch;
    type Error = Status;

    fn decode(&mut self, request: &mut DecodeBuf<'_>) -> Result<Option<Batch>, Status> {
        Ok(Some(Batch(request.copy_to_bytes(request.remaining()))))
    }
}

impl<T> Decoder for BatchCodec<T, GetSnapshotRequest> {
    type Item = GetSnapshotRequest;
    type Error = Status;

    fn decode(&mut self, request: &mut DecodeBuf<'_>) -> Result<Option<Self::Item>, Status> {
        GetSnapshotRequest::decode(request).map(Some).map_err(malformed)
    }
}

impl Batch {
    /// Hands over each message as prost decodes it, and returns the header.
    fn decode(
        &self,
        mut each: impl FnMut(&proto::Message) -> Result<(), Status>,
    ) -> Result<Option<proto::Header>, Status> {
        let (mut rest, mut request) = (&self.0[..], RecordRequest::default());
        let mut header_bytes = 0_usize;
        while !rest.is_empty() {
            let (field, wire_type) = decode_key(&mut rest).map_err(malformed)?;
            if field == HEADER_FIELD {
                let length = prost::decode_length_delimiter(rest).map_err(malformed)?;
                header_bytes = header_bytes.saturating_add(length);
                if header_bytes > MAX_HEADER_BYTES {
                    return Err(Status::resource_exhausted(
                        "its header is over the limit of 4 MiB; give each message a type_name instead",
                    ));
                }
            }
            let context = DecodeContext::default();
            if field == MESSAGES_FIELD {
                let mut message = proto::Message::default();
                message::merge(wire_type, &mut message, &mut rest, context).map_err(malformed)?;
                each(&message)?;
            } else {
                request.merge_field(field, wire_type, &mut rest, context).map_err(malformed)?;
            }
        }
        Ok(request.header)
    }
}

fn malformed(error: prost::DecodeError) -> Status {
    Status::invalid_argument(format!("it is not valid protobuf, or is cut short ({error})"))
}

/// What one `Record` stream has told the recorder. Dropping it closes the stream's connections.
pub struct RecordSession {
    recorder: Arc<Recorder>,
    headers: Arc<HeaderCache>,
    address: Option<String>,
    /// Opened by the first batch.
    feed: Option<Feed>,
}

impl RecordSession {
    pub fn new(
        recorder: Arc<Recorder>,
        headers: Arc<HeaderCache>,
        address: Option<String>,
    ) -> Self {
        Self { recorder, headers, address, feed: None }
    }

    /// Counts a batch whole or not at all, and returns its number of messages.
    pub fn record(&mut self, batch: &Batch, now: Timestamp) -> Result<usize, Status> {
        let mut observations = Vec::with_capacity((batch.0.len() / USUAL_MESSAGE_BYTES).min(1024));
        let (mut decoded_bytes, mut has_names) = (0, false);
        let header = batch.decode(|message| {
            decoded_bytes += size_of::<Observation>();
            if !message.method.is_empty() {
                decoded_bytes += METHOD_OVERHEAD + message.method.len();
            }
            if observations.len() == MAX_MESSAGES || decoded_bytes > MAX_DECODED_BYTES {
                return Err(Status::resource_exhausted(format!(
                    "it has more than {MAX_MESSAGES} messages, or methods that take as much room; send smaller batches"
                )));
            }
            has_names |= matches!(message.r#type, Some(Type::TypeName(_)));
            observations.push(observation(message).map_err(|problem| {
                Status::invalid_argument(format!("message {}: {problem}", observations.len() + 1))
            })?);
            Ok(())
        })?;

        let feed = match &mut self.feed {
            Some(_) if header.is_some() => {
                return Err(Status::invalid_argument(
                    "only a stream's first request may have a header; open another stream",
                ));
            }
            Some(feed) => feed,
            None => self.feed.insert(self.recorder.feed(Origin {
                source: Source::Grpc,
                numbering: self.headers.numbering(header.unwrap_or_default())?,
                address: self.address.clone(),
            })),
        };
        // Names become types only now that the batch is good. Reading them again saves keeping them.
        if has_names {
            let (mut observations, mut type_named) = (observations.iter_mut(), feed.type_namer());
            batch.decode(|message| {
                if let (Some(observation), Some(Type::TypeName(name))) =
                    (observations.next(), &message.r#type)
                {
                    observation.type_id = type_named(name);
                }
                Ok(())
            })?;
        }
        feed.record_received(&observations, now);
        Ok(observations.len())
    }

    /// Closes the stream's connections, or leaves their compilations in flight.
    pub(super) fn end(self, leave_open: bool) {
        if let Some(feed) = self.feed.filter(|_| leave_open) {
            feed.leave_open();
        }
    }
}

/// A type that is given by name gets its id later.
fn observation(message: &proto::Message) -> Result<Observation, String> {
    let sender = match proto::Sender::try_from(message.sender) {
        Ok(proto::Sender::Client) => Sender::Client,
        Ok(proto::Sender::Server) => Sender::Server,
        _ => {
            let sender = message.sender;
            return Err(format!("sender is {sender}, but must be SENDER_CLIENT or SENDER_SERVER"));
        }
    };
    let type_id = match message.r#type.as_ref().ok_or("it has no type; set type_id or type_name")? {
        &Type::TypeId(id @ ..=MAX_TYPE_ID) => id,
        Type::TypeId(id) => {
            return Err(format!("type_id is {id}, but can be at most {MAX_TYPE_ID}"));
        }
        Type::TypeName(name) => check_type_name(name).map(|()| 0)?,
    };
    let size = match message.size.as_ref().ok_or("it has no size; set payload or declared_size")? {
        Size::Payload(payload) => payload.len() as u64,
        Size::DeclaredSize(size) => *size,
    };
    let bytes = u32::try_from(size)
        .map_err(|_| format!("declared_size is {size}, but can be at most {}", u32::MAX))?;
    Ok(Observation {
        client: NonZeroU64::new(message.client),
        connection: NonZeroU64::new(message.connection),
        time: message.time_us.map(Timestamp),
        level: match message.level {
            0 => None,
            level @ 1..=7 => Some(Level::VARIANTS[level as usize - 1]),
            _ => Some(Level::Unknown),
        },
        status: message.status,
        method: (!message.method.is_empty()).then(|| Method::named(&message.method).into()),
        digest: message.key.as_deref().map(digest),
        ..Observation::new(sender, type_id, bytes)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> proto::Message {
        let (r#type, size) = (Some(Type::TypeId(1)), Some(Size::DeclaredSize(16)));
        proto::Message { sender: proto::Sender::Client.into(), r#type, size, ..Default::default() }
    }

    #[test]
    fn each_level_of_the_api_keeps_its_name() {
        for level in 0..8 {
            let read = observation(&proto::Message { level, ..message() }).unwrap().level;
            let declared = proto::Level::try_from(level).unwrap().as_str_name().replace('_', "");
            let read = format!("LEVEL{}", read.map_or("unspecified", Level::name));
            assert_eq!(read.to_uppercase(), declared);
        }
    }

    #[test]
    fn a_method_is_kept_and_only_equal_keys_have_equal_digests() {
        let read = |key: Option<&'static str>| {
            let (method, key) = ("A.b()V".into(), key.map(Bytes::from));
            observation(&proto::Message { method, key, ..message() }).unwrap()
        };
        assert_eq!(read(None).method.as_deref(), Some(&Method::named("A.b()V")));
        assert_eq!(observation(&message()).unwrap().method, None);
        let [none, empty, a, again, b] =
            [None, Some(""), Some("a"), Some("a"), Some("b")].map(|key| read(key).digest);
        assert!(none.is_none() && empty.is_some() && a == again && a != b && a != empty);
    }
}
