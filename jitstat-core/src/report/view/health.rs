//! The findings: whether the servers are well, and where the trouble is.

use std::fmt;

use strum::{Display, VariantArray};

use super::{Finding, Tone};
use crate::catalog::{FailureReason, Name, Outcome, Role};
use crate::fmt::{count, counted, duration, second};
use crate::health::is_failing;
use crate::observation::Sender;
use crate::snapshot::{Client, Incident, RECENT, Snapshot, Tally, TcpCounts, Trouble, total};
use crate::time::{Micros, Span, Timestamp};

const FINDINGS_SHOWN: usize = 6;
/// A running daemon's incident goes on if it was seen this lately. Packets are a second behind.
const ONGOING: Micros = Micros(3_000_000);

/// Its name is the heading of its paragraph in docs/health.md. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FindingKind {
    Stalled,
    Refusing,
    Crashed,
    Failing,
    SlowClient,
    Retransmitting,
}

#[derive(Clone, Debug)]
pub struct HealthFinding {
    pub kind: FindingKind,
    pub server: Option<Name>,
    /// Of the client that is slow, or whose path is lossy.
    pub address: Option<String>,
    sentence: String,
}

/// `kind: sentence`
impl fmt::Display for HealthFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{kind}: {}; see docs/health.md#{kind}", self.sentence, kind = self.kind)
    }
}

impl FindingKind {
    /// Whether compilations are lost, or only slower.
    fn tone(self) -> Tone {
        if self < Self::SlowClient { Tone::Bad } else { Tone::Caution }
    }

    fn of(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Stalled { .. } => Self::Stalled,
            Trouble::Refusing { .. } => Self::Refusing,
            Trouble::Crashed { .. } => Self::Crashed,
            Trouble::Failing { .. } | Trouble::VersionRefused { .. } => Self::Failing,
            Trouble::SlowClient { .. } => Self::SlowClient,
            Trouble::Retransmitting { .. } => Self::Retransmitting,
        }
    }
}

/// Of a file, all that happened during it. Of a running daemon, what held lately.
pub fn findings(snapshot: &Snapshot) -> Vec<HealthFinding> {
    let now = now(snapshot);
    let mut incidents = incidents(snapshot).to_vec();
    match now {
        Some(now) => incidents.retain(|incident| is_recent(incident, now)),
        None => incidents.extend(shown_by_totals(snapshot)),
    }
    incidents.sort_by_key(|incident| FindingKind::of(incident.trouble));
    let finding = |incident: Incident| {
        let kind = FindingKind::of(incident.trouble);
        let sentence = describe(&incident, snapshot) + &when(incident.span, now);
        let address = incident.address.filter(|_| kind != FindingKind::Failing);
        HealthFinding { kind, server: incident.server, address, sentence }
    };
    incidents.into_iter().map(finding).collect()
}

/// The findings as they head a report, or one line that says that there are none.
pub fn heading(snapshot: &Snapshot) -> Vec<Finding> {
    let all = findings(snapshot);
    let shown = all.iter().take(FINDINGS_SHOWN);
    let mut lines = Vec::from_iter(shown.map(|it| Finding::new(it.kind.tone(), it.to_string())));
    if all.is_empty() {
        lines.push(Finding::plain(format!("Health: {}", all_clear(snapshot))));
    } else if let more @ 1.. = all.len() - lines.len() {
        lines.push(Finding::caution(format!("and {more} more, which `jitstat health` lists")));
    }
    lines
}

/// What to say where there is no finding.
pub fn all_clear(snapshot: &Snapshot) -> String {
    match now(snapshot) {
        _ if snapshot.health.is_none() => {
            "no crash or failure, which is all that this input can show".to_owned()
        }
        _ if snapshot.total.messages() == 0 => "unknown, since no message was seen".to_owned(),
        None => "no findings".to_owned(),
        Some(_) => {
            let last = incidents(snapshot).iter().filter_map(|it| Some((it.span?.end, it.trouble)));
            let last = last.max().map(|(end, trouble)| {
                format!("; the last was {}, at {}", FindingKind::of(trouble), second(end))
            });
            format!("no findings in the last {} minutes", RECENT.0 / 60_000_000)
                + &last.unwrap_or_default()
        }
    }
}

/// `TCP: 3 refused connections, 4 retransmissions`. A few are ordinary.
pub fn tcp(snapshot: &Snapshot) -> Option<String> {
    let TcpCounts { refused_connections, reset_connections, retransmissions } =
        snapshot.health.as_ref()?.tcp;
    let counts = [
        (refused_connections, "refused connection"),
        (reset_connections, "reset connection"),
        (retransmissions, "retransmission"),
    ];
    let seen = counts.into_iter().filter(|&(count, _)| count > 0);
    let seen = Vec::from_iter(seen.map(|(count, noun)| counted(count, noun)));
    (!seen.is_empty()).then(|| format!("TCP: {}", seen.join(", ")))
}

fn incidents(snapshot: &Snapshot) -> &[Incident] {
    snapshot.health.as_ref().map_or(&[], |health| &health.incidents)
}

/// When a running daemon was read.
fn now(snapshot: &Snapshot) -> Option<Timestamp> {
    snapshot.health.as_ref()?.read_at
}

fn is_recent(incident: &Incident, now: Timestamp) -> bool {
    incident.span.is_none_or(|span| now.since(span.end) <= RECENT)
}

fn describe(incident: &Incident, snapshot: &Snapshot) -> String {
    let server = match &incident.server {
        Some(name) => format!("the server {name}"),
        None => "the server".to_owned(),
    };
    let client = client_of(incident, snapshot);
    let who = match (client, &incident.address) {
        (Some(client), _) => super::clients::describe(client),
        (None, Some(address)) => address.clone(),
        (None, None) => "a client".to_owned(),
    };
    match incident.trouble {
        Trouble::Stalled { waited_us } => {
            format!("{server} sent nothing for {} while clients waited", duration(waited_us))
        }
        Trouble::Refusing { connections } => {
            format!("{server} refused {}", counted(connections, "connection"))
        }
        Trouble::Crashed { compilations } => {
            format!("{server} crashed in {}", counted(compilations, "compilation"))
        }
        Trouble::Failing { failed, ended } if failed == ended => {
            format!("on {server} no compilation succeeded: {0} of {0} failed", count(failed))
        }
        Trouble::Failing { failed, ended } => format!(
            "{} of {} compilations on {server} failed or lost their connection",
            count(failed),
            count(ended)
        ),
        Trouble::VersionRefused { requests } => {
            let edition =
                client.map(|client| client.edition.describe()).filter(|it| !it.is_empty());
            let edition =
                edition.map(|edition| format!(", which has {edition}")).unwrap_or_default();
            let requests = counted(requests, "request");
            format!("{server} refused {requests} for a version mismatch with {who}{edition}")
        }
        Trouble::SlowClient { median_us, others_us } => format!(
            "{who} took {} for a round trip with {server}, whose other clients took {}",
            duration(median_us),
            duration(others_us)
        ),
        Trouble::Retransmitting { packets, delay_us } => format!(
            "the path between {who} and {server} repeated {}, which cost {}",
            counted(packets, "packet"),
            duration(delay_us)
        ),
    }
}

/// A path is one client's only if no other has its address.
fn client_of<'a>(incident: &Incident, snapshot: &'a Snapshot) -> Option<&'a Client> {
    let mut fitting = snapshot.clients.iter().filter(|client| incident.is_about(client));
    fitting.next().filter(|_| fitting.next().is_none())
}

fn when(span: Option<Span>, now: Option<Timestamp>) -> String {
    let Some(span) = span else { return String::new() };
    let (start, end) = (second(span.start), second(span.end));
    if start == end {
        format!(", at {start}")
    } else if now.is_some_and(|now| now.since(span.end) <= ONGOING) {
        format!(", since {start}")
    } else {
        let day = start.split_inclusive('T').next().unwrap_or_default();
        format!(", from {start} to {}", end.strip_prefix(day).unwrap_or(&end))
    }
}

/// What shows that a run did not do its work, as sentences.
pub fn breakdowns(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    broken_by_totals(snapshot).into_iter().map(|incident| describe(&incident, snapshot))
}

/// The trouble that no incident tells: that of a log, of a snapshot that an earlier release wrote,
/// or of a run too short for its failures to make one.
fn shown_by_totals(snapshot: &Snapshot) -> Vec<Incident> {
    let mut found = broken_by_totals(snapshot);
    let (failed, ended) = failures(&snapshot.total);
    if found.is_empty() && snapshot.health.is_none() && is_failing(failed, ended) {
        found.push(undated(None, Trouble::Failing { failed, ended }));
    }
    found.retain(|new| incidents(snapshot).iter().all(|old| !old.trouble.is_like(&new.trouble)));
    found
}

fn broken_by_totals(snapshot: &Snapshot) -> Vec<Incident> {
    let tally = &snapshot.total;
    let mut found = Vec::new();
    if let compilations @ 1.. = crashes(tally) {
        found.push(undated(None, Trouble::Crashed { compilations }));
    }
    let succeeded = ended(tally, |it| !it.is_failure() && it != Outcome::Interruption);
    if let requests @ 1.. = refusals(tally) {
        let mut refused = snapshot.clients.iter().filter(|client| refusals(&client.tally) > 0);
        let only = refused.next().filter(|_| refused.next().is_none());
        found.push(undated(only.map(|it| it.number), Trouble::VersionRefused { requests }));
    } else if succeeded == 0 && ended(tally, |it| it == Outcome::Failure) > 0 {
        let (failed, ended) = failures(tally);
        found.push(undated(None, Trouble::Failing { failed, ended }));
    }
    found
}

fn undated(client: Option<u64>, trouble: Trouble) -> Incident {
    Incident { span: None, server: None, client, address: None, trouble }
}

/// How many compilations failed, and how many ended.
fn failures(tally: &Tally) -> (u64, u64) {
    (ended(tally, Outcome::is_failure), ended(tally, |_| true))
}

fn refusals(tally: &Tally) -> u64 {
    let all = tally.compilations.as_ref();
    all.and_then(|all| all.failures.get(&FailureReason::VersionMismatch)).copied().unwrap_or(0)
}

fn crashes(tally: &Tally) -> u64 {
    // The client answers the message, so either end's table tells.
    let in_tables = tally.tables().map(|(_, table)| {
        let rows = table.types.iter().filter(|(name, _)| Role::of(name) == Role::Crashed);
        total(rows.map(|(_, row)| row.count))
    });
    let in_servers_log = tally.from_client.as_ref().map(|table| table.crashes);
    in_tables.chain(in_servers_log).fold(ended(tally, |it| it == Outcome::Crash), u64::max)
}

/// Where compilations were not followed, a whole table of the server's messages tells.
fn ended(tally: &Tally, is_wanted: fn(Outcome) -> bool) -> u64 {
    if let Some(compilations) = &tally.compilations {
        return compilations.ended_where(|outcome, _| is_wanted(outcome)).count;
    }
    let rows = tally.from_server.iter().filter(|table| !table.partial).flat_map(|t| &t.types);
    let rows =
        rows.filter(|(name, _)| Role::of(name).outcome(Sender::Server).is_some_and(is_wanted));
    total(rows.map(|(_, row)| row.count))
}
