//! The relay as a part of the daemon.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};

use super::{Context, Service, listener};
use crate::cli::values;
use crate::source::relay::{Relay, Settings, Upstream, UpstreamTls};
use crate::tls;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Relay")]
pub struct RelayOptions {
    /// Stand between JVMs, which connect to this address, and their JITServer
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "upstream")]
    relay: Option<String>,

    /// The JITServer; a name is looked up afresh for each connection
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "relay")]
    upstream: Option<String>,

    /// Take TLS from JVMs, showing this certificate (as in -XX:JITServerSSLCert)
    #[arg(long, value_name = "PEM", requires_all = ["relay", "relay_tls_key"])]
    relay_tls_cert: Option<PathBuf>,

    /// The key of --relay-tls-cert (as in -XX:JITServerSSLKey)
    #[arg(long, value_name = "PEM", requires = "relay_tls_cert")]
    relay_tls_key: Option<PathBuf>,

    /// Speak TLS to the JITServer, trusting these certificates (as in -XX:JITServerSSLRootCerts)
    #[arg(long, value_name = "PEM", requires = "relay")]
    upstream_root_certs: Option<PathBuf>,

    /// Require the JITServer's certificate to be for this host [default: any, as in OpenJ9]
    #[arg(long, value_name = "NAME", requires = "upstream_root_certs")]
    upstream_host_name: Option<String>,

    /// Poll this long after each message before sleeping: less delay for more CPU [default: 0]
    #[arg(long, value_name = "MICROS", value_parser = clap::value_parser!(u64).range(..=1_000_000), requires = "relay")]
    spin: Option<u64>,
}

/// Checked and bound, but not yet at work.
pub struct Prepared {
    listener: TcpListener,
    settings: Settings,
}

pub fn prepare(options: &RelayOptions) -> anyhow::Result<Option<Prepared>> {
    let (Some(address), Some(upstream)) = (&options.relay, &options.upstream) else {
        return Ok(None);
    };
    if upstream.ends_with(":0") {
        bail!("--upstream needs the port that the JITServer listens on, usually 38400");
    }
    let settings = Settings {
        upstream: Upstream { address: upstream.clone(), tls: options.upstream_tls()? },
        tls: options.client_tls()?,
        spin: Duration::from_micros(options.spin.unwrap_or(0)),
        patience: Settings::PATIENCE,
    };
    let listener = listener::bind(address, "--relay")?;
    if settings.upstream.is_relay_at(listener.local_addr()?) {
        bail!(
            "--upstream {} is the relay's own address; give the JITServer's, and --relay another port",
            settings.upstream
        );
    }
    Ok(Some(Prepared { listener, settings }))
}

impl RelayOptions {
    fn client_tls(&self) -> anyhow::Result<Option<Arc<rustls::ServerConfig>>> {
        let (Some(cert), Some(key)) = (&self.relay_tls_cert, &self.relay_tls_key) else {
            return Ok(None);
        };
        let mut config =
            tls::server_config(cert, key, None).context("--relay-tls-cert and --relay-tls-key")?;
        // OpenJ9 never resumes a session, and a ticket left unread would turn its close into a reset.
        config.send_tls13_tickets = 0;
        Ok(Some(Arc::new(config)))
    }

    fn upstream_tls(&self) -> anyhow::Result<Option<UpstreamTls>> {
        let Some(roots) = &self.upstream_root_certs else { return Ok(None) };
        let name = self.upstream_host_name.as_deref();
        let host_name = name.map(tls::server_name).transpose().context("--upstream-host-name")?;
        let mut config = tls::client_config(roots, name, None).context("--upstream-root-certs")?;
        // So that every connection checks the certificate, which may have expired or changed.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Some(UpstreamTls { config: Arc::new(config), host_name }))
    }
}

impl Prepared {
    pub fn start(self, context: &Context) -> anyhow::Result<Box<dyn Service>> {
        let relay = Relay::start(self.listener, self.settings, &context.recorder, &context.naming)
            .context("cannot start the relay")?;
        // Its turn to drain may come late, and its compilations should finish meanwhile.
        let (stop, stopper) = (context.stop.clone(), relay.stopper());
        context.runtime.spawn(async move {
            stop.cancelled().await;
            stopper.stop();
        });
        Ok(Box::new(relay))
    }
}

impl Service for Relay {
    fn drain(self: Box<Self>, deadline: Instant) -> anyhow::Result<()> {
        Relay::drain(*self, deadline).context("the relay failed")
    }
}
