//! The code generated from `proto/`, its conversions and its codec.

use std::marker::PhantomData;

use bytes::Buf;
use jitstat_core::{catalog, observation, snapshot};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

tonic::include_proto!("jitstat.v1");

pub(super) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

impl From<observation::Sender> for Sender {
    fn from(sender: observation::Sender) -> Self {
        match sender {
            observation::Sender::Client => Self::Client,
            observation::Sender::Server => Self::Server,
        }
    }
}

impl GetSnapshotRequest {
    pub(super) fn for_json(scope: snapshot::Scope) -> Self {
        let (scope, client) = match scope {
            snapshot::Scope::All => (Scope::Unspecified, 0),
            snapshot::Scope::Totals => (Scope::Totals, 0),
            snapshot::Scope::ClientTotals => (Scope::ClientTotals, 0),
            snapshot::Scope::Client(number) => (Scope::OneClient, number),
        };
        Self { lossless: true, scope: scope.into(), client }
    }

    /// `None` if no JSON is asked for.
    pub(super) fn json_scope(&self) -> Option<snapshot::Scope> {
        self.lossless.then(|| match self.scope() {
            Scope::Unspecified => snapshot::Scope::All,
            Scope::Totals => snapshot::Scope::Totals,
            Scope::ClientTotals => snapshot::Scope::ClientTotals,
            Scope::OneClient => snapshot::Scope::Client(self.client),
        })
    }
}

/// What each role of the API means.
pub const ROLES: [(Role, catalog::Role); 6] = [
    (Role::Query, catalog::Role::Query),
    (Role::Request, catalog::Role::Request),
    (Role::Code, catalog::Role::Final(catalog::Outcome::Code)),
    (Role::Failure, catalog::Role::Final(catalog::Outcome::Failure)),
    (Role::Interruption, catalog::Role::Interrupted),
    (Role::Close, catalog::Role::ConnectionTerminate),
];

/// prost's codec, with a check before it decodes. tonic limits only a request's bytes, and 60 MiB
/// of empty messages would take 5 GiB once decoded.
pub struct CheckedCodec<T, U>(PhantomData<fn(T) -> U>);

pub trait Checked: prost::Message + Default + 'static {
    fn check(_encoded: &[u8]) -> Result<(), Status> {
        Ok(())
    }

    /// An empty one, with room for what so many bytes usually hold.
    fn with_room(_bytes: usize) -> Self {
        Self::default()
    }
}

impl Checked for RecordResponse {}
impl Checked for GetSnapshotRequest {}
impl Checked for GetSnapshotResponse {}

impl Checked for RecordRequest {
    fn with_room(bytes: usize) -> Self {
        Self { header: None, messages: Vec::with_capacity((bytes / 16).min(1024)) }
    }

    fn check(mut encoded: &[u8]) -> Result<(), Status> {
        const HEADER_FIELD: u32 = 1;
        const MESSAGES_FIELD: u32 = 2;
        const MAX_HEADER_BYTES: usize = 4 << 20;
        const MAX_MESSAGES: usize = 1 << 20;

        // A message takes two bytes or more, so an ordinary request cannot pass either limit.
        if encoded.len() <= 2 * MAX_MESSAGES {
            return Ok(());
        }
        let (mut header_bytes, mut messages) = (0, 0);
        while !encoded.is_empty() {
            let (field, wire_type) = decode_key(&mut encoded).map_err(malformed)?;
            let before = encoded.len();
            skip_field(wire_type, field, &mut encoded, DecodeContext::default())
                .map_err(malformed)?;
            match field {
                HEADER_FIELD => header_bytes += before - encoded.len(),
                MESSAGES_FIELD => messages += 1,
                _ => {}
            }
            if header_bytes > MAX_HEADER_BYTES {
                let cause =
                    "its header is over the limit of 4 MiB; give each message a type_name instead";
                return Err(Status::resource_exhausted(cause));
            }
            if messages > MAX_MESSAGES {
                let cause =
                    format!("it has more than {MAX_MESSAGES} messages; send smaller batches");
                return Err(Status::resource_exhausted(cause));
            }
        }
        Ok(())
    }
}

impl<T, U> Default for CheckedCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Checked, U: Checked> Codec for CheckedCodec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Checked> Decoder for CheckedCodec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        // tonic holds a request in one piece, and prost is fastest on a slice.
        let encoded = buffer.chunk();
        U::check(encoded)?;
        let mut decoded = U::with_room(encoded.len());
        decoded.merge(encoded).map_err(malformed)?;
        buffer.advance(buffer.remaining());
        Ok(Some(decoded))
    }
}

fn malformed(error: prost::DecodeError) -> Status {
    Status::invalid_argument(format!("it is not valid protobuf, or is cut short ({error})"))
}
