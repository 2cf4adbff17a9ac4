//! The gRPC port as a part of the daemon.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use super::context::{Context, Task};
use super::flags::GrpcFlags;
use super::listener;
use crate::grpc::{self, GrpcConfig};
use crate::log::tracepoint;
use crate::tls;

/// Checked and bound, but not yet at work.
pub struct GrpcPort {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    max_request_bytes: usize,
    max_connections: usize,
}

impl GrpcPort {
    pub fn open(address: &str, flags: &GrpcFlags, max_connections: usize) -> anyhow::Result<Self> {
        let mut tls = None;
        if let (Some(cert), Some(key)) = (&flags.grpc_tls_cert, &flags.grpc_tls_key) {
            let mut config = tls::server_config(cert, key, flags.grpc_client_ca.as_deref())?;
            config.alpn_protocols = vec![b"h2".to_vec()];
            tls = Some(TlsAcceptor::from(Arc::new(config)));
        }
        let listener = listener::bind(address, "--listen")?;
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
