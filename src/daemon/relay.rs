//! The relay as a part of the daemon.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use jitstat_core::observation::Source;

use super::context::{Context, Task};
use super::flags::RelayFlags;
use super::listener;
use crate::relay::{Relay, RelaySettings, RelayTimeouts, Upstream, UpstreamTls};
use crate::tap::Tap;
use crate::tls;

/// Checked and bound, but not yet at work.
pub struct RelayPort {
    listener: TcpListener,
    address: SocketAddr,
    settings: RelaySettings,
}

impl RelayPort {
    /// `None` without `--relay`.
    pub fn open(flags: &RelayFlags, max_connections: usize) -> anyhow::Result<Option<Self>> {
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
        let listener = listener::bind(address, "--relay")?;
        let address = listener.local_addr()?;
        if settings.upstream.is_relay_at(address) {
            bail!(
                "--upstream {upstream} is the relay's own address; give the JITServer's, and --relay another port"
            );
        }
        Ok(Some(Self { listener, address, settings }))
    }

    pub fn waiting_for(&self) -> String {
        format!("JVMs on {}, to relay to {}", self.address, self.settings.upstream)
    }

    pub fn start(self, context: &Context) -> anyhow::Result<Task> {
        let (recorder, stop) = (context.recorder.clone(), context.stop.clone());
        let tap = Tap::new(&recorder, &context.naming, Source::Relay);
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
