//! Connects to a daemon.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use hyper_util::rt::TokioIo;
use jitstat_core::snapshot::Scope;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::proto::GetSnapshotRequest;
use super::proto::statistics_client::StatisticsClient;
use crate::tls::{self, TlsFlags};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub type GrpcClient = StatisticsClient<Channel>;

/// Waits up to `wait` for a daemon that is still starting.
pub async fn connect(
    address: &str,
    flags: &TlsFlags,
    wait: Duration,
) -> anyhow::Result<GrpcClient> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let name = flags.tls_name.as_deref().unwrap_or(host);
    let tls = match flags.config(Some(name))? {
        Some(mut config) => {
            config.alpn_protocols = vec![b"h2".to_vec()];
            Some((TlsConnector::from(Arc::new(config)), tls::server_name(name)?))
        }
        None => None,
    };
    let tcp = dial(address, wait).await?;
    let stream = match tls {
        Some((connector, name)) => {
            match timeout(CONNECT_TIMEOUT, connector.connect(name, tcp)).await {
                Ok(Ok(stream)) => Either::Left(stream),
                Ok(Err(error)) => {
                    bail!("TLS with {address} failed: {}", tls::explain_io(&error))
                }
                Err(_) => bail!("{address} did not answer the TLS handshake"),
            }
        }
        None => Either::Right(tcp),
    };
    // One connection only: a silent reconnect could reach another run of the daemon.
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .with_context(|| format!("{address} is not an address"))?;
    let endpoint =
        endpoint.http2_keep_alive_interval(CONNECT_TIMEOUT).keep_alive_timeout(CONNECT_TIMEOUT * 2);
    let channel = endpoint.connect_with_connector(once).await;
    Ok(GrpcClient::new(
        channel.map_err(|error| explain(address, &Status::from_error(error.into())))?,
    ))
}

async fn dial(address: &str, wait: Duration) -> anyhow::Result<TcpStream> {
    let deadline = Instant::now() + wait;
    loop {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
            Ok(Err(error)) if error.kind() != io::ErrorKind::ConnectionRefused => {
                bail!("cannot connect to {address}: {error}")
            }
            Ok(Err(_)) if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
            Ok(Err(_)) => bail!(
                "no daemon is listening on {address}; start jitstatd, or give the address of its --listen"
            ),
            Err(_) => {
                bail!("cannot connect to {address}: no answer for {} s", CONNECT_TIMEOUT.as_secs())
            }
        }
    }
}

/// The daemon's snapshot as JSON of at most `max_bytes`.
pub async fn snapshot_json(
    client: &GrpcClient,
    address: &str,
    scope: Scope,
    max_bytes: u64,
) -> anyhow::Result<String> {
    let mut client =
        client.clone().max_decoding_message_size(usize::try_from(max_bytes).unwrap_or(usize::MAX));
    let request = GetSnapshotRequest::for_json(scope);
    let call = timeout(SNAPSHOT_TIMEOUT, client.get_snapshot(request));
    match call.await.map_err(|_| {
        anyhow!("{address} did not send a snapshot within {} s", SNAPSHOT_TIMEOUT.as_secs())
    })? {
        Ok(response) => Ok(response.into_inner().snapshot_json),
        Err(status) if status.code() == Code::OutOfRange => {
            bail!("the snapshot of {address} is over {max_bytes} bytes; raise --max-snapshot-size")
        }
        Err(status) => Err(explain(address, &status)),
    }
}

/// Reads a daemon again and again over one connection, for a program that has no runtime.
pub struct SnapshotClient {
    address: String,
    tls: TlsFlags,
    max_bytes: u64,
    client: Option<GrpcClient>,
    runtime: tokio::runtime::Runtime,
}

impl SnapshotClient {
    pub fn new(address: &str, tls: &TlsFlags, max_bytes: u64) -> anyhow::Result<Self> {
        // A thread of its own keeps the connection alive between calls.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (address, tls) = (address.to_owned(), tls.clone());
        Ok(Self { address, tls, max_bytes, client: None, runtime })
    }

    /// After an error, the next call connects anew, and may reach another run of the daemon.
    pub fn fetch_json(&mut self, scope: Scope) -> anyhow::Result<String> {
        self.runtime.block_on(async {
            let client = match self.client.take() {
                Some(client) => client,
                None => connect(&self.address, &self.tls, Duration::ZERO).await?,
            };
            let json = snapshot_json(&client, &self.address, scope, self.max_bytes).await?;
            self.client = Some(client);
            Ok(json)
        })
    }
}

/// Reads all that a daemon knows, once.
pub fn fetch_snapshot_json(
    address: &str,
    tls: &TlsFlags,
    max_bytes: u64,
) -> anyhow::Result<String> {
    SnapshotClient::new(address, tls, max_bytes)?.fetch_json(Scope::All)
}

/// A failed call, in an operator's words.
pub fn explain(address: &str, status: &Status) -> anyhow::Error {
    if let Some(problem) = tls::explain_within(status) {
        return anyhow!("TLS with {address} failed: {problem}");
    }
    // Only a status that was made here, from a transport error, has a source.
    match std::error::Error::source(status) {
        Some(_) => anyhow!(
            "the connection to {address} broke ({}); did the daemon stop, or does it need --tls-ca or --tls-cert?",
            status.message()
        ),
        None if status.code() == Code::Unimplemented => {
            anyhow!("{address} speaks gRPC, but is not a jitstatd")
        }
        None => anyhow!("{address} answered {:?}: {}", status.code(), status.message()),
    }
}
