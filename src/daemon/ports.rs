//! The gRPC port and the relay as parts of the daemon, and how any port is opened.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use jitstat_core::observation::Source;
use socket2::{Domain, Socket, Type};
use tokio_rustls::TlsAcceptor;

use super::flags::{DaemonFlags, GrpcFlags, RelayFlags};
use super::host;
use super::start::{Context, Task};
use crate::flags::NameFlags;
use crate::grpc::{self, GrpcConfig};
use crate::jdk::RunningJdks;
use crate::log::tracepoint;
use crate::relay::{Relay, RelaySettings, RelayTimeouts, Upstream, UpstreamTls};
use crate::tap::Tap;
use crate::tls;

pub fn open(flags: &DaemonFlags) -> anyhow::Result<(Option<GrpcPort>, Option<RelayPort>)> {
    let address = flags.grpc_address();
    // A relayed connection has two sockets.
    let sockets = u64::from(address.is_some()) + 2 * u64::from(flags.relay.relay.is_some());
    let connections = host::make_room_for(flags.limits.limits().connections, sockets);
    let grpc = address.map(|address| GrpcPort::open(address, &flags.grpc, connections));
    Ok((grpc.transpose()?, RelayPort::open(&flags.relay, &flags.names, connections)?))
}

/// Checked and bound, but not yet at work.
pub struct GrpcPort {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    max_request_bytes: usize,
    max_connections: usize,
}

impl GrpcPort {
    fn open(address: &str, flags: &GrpcFlags, max_connections: usize) -> anyhow::Result<Self> {
        let mut tls = None;
        if let (Some(cert), Some(key)) = (&flags.grpc_tls_cert, &flags.grpc_tls_key) {
            let mut config = tls::server_config(cert, key, flags.grpc_client_ca.as_deref())?;
            config.alpn_protocols = vec![b"h2".to_vec()];
            tls = Some(TlsAcceptor::from(Arc::new(config)));
        }
        let listener = bind(address, "--listen")?;
        let max_request_bytes = usize::try_from(flags.max_request_size).unwrap_or(usize::MAX);
        Ok(Self { listener, tls, max_request_bytes, max_connections })
    }

    pub fn waiting_for(&self) -> String {
        let address = self.listener.local_addr();
        address.map_or_else(|_| "gRPC calls".into(), |address| format!("gRPC calls on {address}"))
    }

    pub fn start(self, context: &Context) -> anyhow::Result<Task> {
        let address = self.listener.local_addr()?;
        tracepoint!(listening("gRPC", address));
        if self.tls.is_none() && !address.ip().to_canonical().is_loopback() {
            tracepoint!(grpc_exposed(address));
        }
        let statistics = context.statistics.clone();
        let config = GrpcConfig {
            recorder: context.recorder.clone(),
            naming: context.naming.clone(),
            read: Box::new(move |asked| statistics.read_since(asked)),
            max_request_bytes: self.max_request_bytes,
            max_connections: self.max_connections,
            timeouts: grpc::GrpcTimeouts::default(),
            stop: context.stop.clone(),
            deadline: context.deadline.clone(),
        };
        Ok(Box::pin(grpc::serve(self.listener.try_into()?, self.tls, config)))
    }
}

/// Checked and bound, but not yet at work.
pub struct RelayPort {
    listener: TcpListener,
    address: SocketAddr,
    settings: RelaySettings,
    jdks: Option<Arc<RunningJdks>>,
}

impl RelayPort {
    /// `None` without `--relay`.
    fn open(
        flags: &RelayFlags,
        names: &NameFlags,
        max_connections: usize,
    ) -> anyhow::Result<Option<Self>> {
        let (Some(address), Some(upstream)) = (&flags.relay, &flags.upstream) else {
            return Ok(None);
        };
        if upstream.ends_with(":0") {
            bail!("--upstream needs the port that the JITServer listens on, usually 38400");
        }
        let settings = RelaySettings {
            upstream: Upstream { address: upstream.clone(), tls: tls_to_upstream(flags)? },
            tls: tls_from_jvms(flags)?,
            spin: Duration::from_micros(flags.spin.unwrap_or(0)),
            timeouts: RelayTimeouts::default(),
            max_connections,
        };
        let listener = bind(address, "--relay")?;
        let address = listener.local_addr()?;
        if settings.upstream.is_relay_at(address) {
            bail!(
                "--upstream {upstream} is the relay's own address; give the JITServer's, and --relay another port"
            );
        }
        Ok(Some(Self { listener, address, settings, jdks: names.running_jdks() }))
    }

    /// Whether live packets on these ports, or with none on any, would show its traffic again.
    pub fn is_seen_on(&self, ports: &[u16]) -> bool {
        let is_ours = |port: &u16| {
            *port == self.address.port()
                || self.settings.upstream.address.ends_with(&format!(":{port}"))
        };
        ports.is_empty() || ports.iter().any(is_ours)
    }

    pub fn waiting_for(&self) -> String {
        format!("JVMs on {}, to relay to {}", self.address, self.settings.upstream)
    }

    pub fn start(self, context: &Context) -> anyhow::Result<Task> {
        let (recorder, stop) = (context.recorder.clone(), context.stop.clone());
        let tap = Tap::new(&recorder, &context.naming, Source::Relay).with_jdks(self.jdks);
        let tap = tap.with_processes().named(&self.settings.upstream, self.address.port());
        let relay = Relay::start(self.listener, self.settings, recorder, tap, stop)
            .context("cannot start the relay")?;
        let deadline = context.deadline.clone();
        Ok(Box::pin(async move {
            relay.finish(deadline.cancelled()).await;
            Ok(())
        }))
    }
}

fn tls_from_jvms(flags: &RelayFlags) -> anyhow::Result<Option<rustls::ServerConfig>> {
    let (Some(cert), Some(key)) = (&flags.relay_tls_cert, &flags.relay_tls_key) else {
        return Ok(None);
    };
    tls::server_config(cert, key, None).map(Some).context("--relay-tls-cert and --relay-tls-key")
}

fn tls_to_upstream(flags: &RelayFlags) -> anyhow::Result<Option<UpstreamTls>> {
    let Some(roots) = &flags.upstream_root_certs else { return Ok(None) };
    let name = flags.upstream_host_name.as_deref();
    let host_name = name.map(tls::server_name).transpose().context("--upstream-host-name")?;
    let mut config = tls::client_config(roots, name, None).context("--upstream-root-certs")?;
    // So that every connection checks the certificate, which may have expired or changed.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Some(UpstreamTls { config: Arc::new(config), host_name }))
}

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 4096;

/// A non-blocking listener. `flag` is the one that gave the address.
pub fn bind(address: &str, flag: &str) -> anyhow::Result<TcpListener> {
    let bind_first = || {
        let mut resolved: Vec<SocketAddr> = address.to_socket_addrs()?.collect();
        // OpenJ9 speaks IPv4 only, so `localhost` had better mean that.
        resolved.sort_by_key(SocketAddr::is_ipv6);
        listen(*resolved.first().ok_or(io::ErrorKind::AddrNotAvailable)?)
    };
    bind_first().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what listens there, or choose another address with {flag}")
        }
        _ => anyhow!("cannot listen on {address} ({flag}): {error}"),
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
