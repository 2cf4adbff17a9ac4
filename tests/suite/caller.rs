//! A gRPC client for tests.

use std::time::Duration;

use futures_util::stream;
use jitstat_core::snapshot::{Row, Snapshot};
use jitstatd::grpc::client;
use jitstatd::grpc::client::GrpcClient;
use jitstatd::grpc::proto::message::{Size, Type};
use jitstatd::grpc::proto::{Message, RecordRequest, RecordResponse, Sender};
use jitstatd::tls::TlsFlags;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use crate::support::{DEADLINE, Daemon};

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await.expect("the calls hang") })
}

pub async fn connect(address: &str) -> GrpcClient {
    client::connect(address, &TlsFlags::default(), Duration::ZERO).await.unwrap()
}

/// From a client, with a declared size.
pub fn message(name: &str, bytes: u64) -> Message {
    Message {
        sender: Sender::Client.into(),
        r#type: Some(Type::TypeName(name.to_owned())),
        size: Some(Size::DeclaredSize(bytes)),
        ..Message::default()
    }
}

pub fn batch(messages: impl IntoIterator<Item = Message>) -> RecordRequest {
    RecordRequest { header: None, messages: messages.into_iter().collect() }
}

/// What clients sent of one type.
pub fn row<'a>(snapshot: &'a Snapshot, name: &str) -> &'a Row {
    &snapshot.total.from_client.as_ref().unwrap().types[name]
}

/// An open `Record` stream.
pub struct Stream {
    requests: mpsc::UnboundedSender<RecordRequest>,
    pub acknowledgements: Streaming<RecordResponse>,
}

impl Stream {
    pub async fn open(client: &GrpcClient) -> Result<Self, Status> {
        let (requests, mut outgoing) = mpsc::unbounded_channel();
        let outgoing = stream::poll_fn(move |context| outgoing.poll_recv(context));
        Ok(Self { requests, acknowledgements: client.clone().record(outgoing).await?.into_inner() })
    }

    pub async fn to(address: &str) -> Self {
        Self::open(&connect(address).await).await.unwrap()
    }

    pub async fn send(&mut self, request: RecordRequest) -> Result<RecordResponse, Status> {
        let _ = self.requests.send(request);
        Ok(self.acknowledgements.message().await?.expect("the stream ended without a status"))
    }
}

/// Sends one request on a stream of its own.
pub fn record(daemon: &Daemon, request: RecordRequest) -> Result<RecordResponse, Status> {
    block_on(async { Stream::to(&daemon.grpc()).await.send(request).await })
}
