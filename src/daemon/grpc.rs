//! The gRPC port as a part of the daemon.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use super::context::{Context, Task};
use super::listener;
use crate::grpc::{self, GrpcConfig};
use crate::log::tracepoint;
use crate::tls;

pub struct GrpcOptions {
    pub address: String,
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub client_ca: Option<PathBuf>,
    pub request_bytes: usize,
}

/// Checked and bound, but not yet at work.
pub struct GrpcPort {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    request_bytes: usize,
}

pub fn prepare(options: &GrpcOptions) -> anyhow::Result<GrpcPort> {
    let mut tls = None;
    if let Some((cert, key)) = &options.tls {
        let mut config = tls::server_config(cert, key, options.client_ca.as_deref())?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        tls = Some(TlsAcceptor::from(Arc::new(config)));
    }
    let &GrpcOptions { request_bytes, .. } = options;
    let listener = listener::bind(&options.address, "--listen")?;
    Ok(GrpcPort { listener, tls, request_bytes })
}

impl GrpcPort {
    pub fn waiting_for(&self) -> String {
        let address = self.listener.local_addr();
        address.map_or_else(|_| "gRPC calls".into(), |address| format!("gRPC calls on {address}"))
    }

    pub fn start(self, context: &Context, max_connections: usize) -> anyhow::Result<Task> {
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
            max_request_bytes: self.request_bytes,
            max_connections,
            timeouts: grpc::GrpcTimeouts::default(),
            stop: context.stop.clone(),
            deadline: context.deadline.clone(),
        };
        Ok(Box::pin(grpc::serve(self.listener.try_into()?, self.tls, config)))
    }
}
