//! Asks a daemon's metrics port for its snapshot.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jitstat_core::formats::snapshot::SnapshotError;
use jitstat_core::snapshot::Scope;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(120);

/// The daemon's snapshot as JSON of at most `max_bytes`.
pub fn fetch_json(url: &str, scope: Scope, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    ensure!(
        url.starts_with("http://"),
        "the metrics port has no TLS; behind a proxy that has, pipe `curl {url}/snapshot` into `jitstat report -`"
    );
    let query = match scope {
        Scope::All => String::new(),
        Scope::Totals | Scope::ClientTotals => "?scope=client-totals".to_owned(),
        Scope::Client(number) => format!("?scope={number}"),
    };
    // Like grpc://, it talks to the address that it was given, and to no other.
    let request = ureq::get(format!("{url}/snapshot{query}")).config().proxy(None).max_redirects(0);
    let request =
        request.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_global(Some(FETCH_TIMEOUT));
    let response = request.http_status_as_error(false).build().call().context(
        "no answer in HTTP; give the address of --metrics, or that of --listen as grpc://ADDR",
    )?;
    match response.status() {
        http::StatusCode::OK => {}
        http::StatusCode::NOT_FOUND => {
            bail!("it has no /snapshot; give the address of a daemon's --metrics")
        }
        status => bail!("it answers /snapshot with {status}"),
    }
    let mut json = Vec::new();
    response.into_body().into_reader().take(max_bytes.saturating_add(1)).read_to_end(&mut json)?;
    ensure!(json.len() as u64 <= max_bytes, SnapshotError::TooLarge(max_bytes));
    Ok(json)
}
