//! What `top` reads, asked on a thread of its own so that silence is soon noticed.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use jitstat_core::fmt::printable;
use jitstat_core::snapshot::{Scope, Snapshot};

/// A reply that takes longer is reported as missing, but is still waited for.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Watched {
    /// As the user called it.
    pub name: String,
    pub interval: Duration,
    requests: Sender<Scope>,
    replies: Receiver<anyhow::Result<Snapshot>>,
    /// When the request that has no reply yet was made.
    asked: Option<Instant>,
}

impl Watched {
    pub fn new(
        name: String,
        interval: Duration,
        read: impl FnMut(Scope) -> anyhow::Result<Snapshot> + Send + 'static,
    ) -> io::Result<Self> {
        let (requests, scopes) = mpsc::channel();
        let (sender, replies) = mpsc::channel();
        thread::Builder::new()
            .spawn(move || scopes.iter().map(read).all(|reply| sender.send(reply).is_ok()))?;
        Ok(Self { name, interval, requests, replies, asked: None })
    }

    /// There is nothing to show without it, so it may take as long as any input.
    pub(super) fn first_reading(&mut self) -> anyhow::Result<Snapshot> {
        match self.read(Scope::ClientTotals) {
            Err(silence) if self.asked.take().is_some() => {
                let silence = silence.to_string();
                let _ = writeln!(io::stderr(), "jitstat: {}; still waiting", printable(&silence));
                self.replies.recv()?
            }
            reply => reply,
        }
    }

    /// While an earlier request has no reply, it stands in for this one.
    pub(super) fn read(&mut self, scope: Scope) -> anyhow::Result<Snapshot> {
        let asked = *self.asked.get_or_insert_with(|| {
            let _ = self.requests.send(scope);
            Instant::now()
        });
        let reply = self.replies.recv_timeout(PATIENCE.saturating_sub(asked.elapsed())).ok();
        let reply = reply.with_context(|| {
            format!("{} has not answered for {} s", self.name, asked.elapsed().as_secs())
        })?;
        self.asked = None;
        reply
    }

    /// The reading after one that was `due`. Those that a slow reply or a stop missed are skipped.
    pub(super) fn next_due(&self, due: Instant) -> Instant {
        (due + self.interval).max(Instant::now() + self.interval / 2)
    }
}
