//! What a capture held, to tell its user what was missed or why nothing was found.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use foldhash::{HashMap, HashSet};
use jitstat_core::fmt::{bytes, counted};
use jitstat_core::observation::Sender;
use jitstat_core::recorder::Recorder;
use jitstat_core::wire::{Foreign, HEADER_BYTES};
use pcap_parser::Linktype;

use super::CaptureError;
use super::packet::{Segment, SocketEnd, link_name};
use super::tcp::{Flow, Transport};
use crate::log::tracepoint;

const LISTED: usize = 5;
const REMEMBERED_SERVERS: usize = 256;
/// The ends take turns, so this many from one alone show that the other is not captured.
const ONE_WAY_MESSAGES: u64 = 10;

#[derive(Default)]
pub struct Survey {
    pub is_live: bool,
    pub packets: u64,
    pub unreadable: u64,
    pub unknown_link: Option<Linktype>,
    pub damage: Option<String>,
    /// Payloads of which not even a frame's header was captured.
    headless: u64,
    /// By the server's port, or where that is not known the lower one.
    ports: HashMap<u16, PortTraffic>,
    /// Those that were sent messages, and whether each has been announced.
    servers: BTreeMap<SocketEnd, bool>,
    /// Theirs, and those that they have beyond NAT or a proxy.
    addresses: HashSet<SocketEnd>,
    has_listed_servers: bool,
    /// Whether any request had the number by which the two legs of a proxy are matched.
    pub has_numbered_requests: bool,
    /// Their legs are matched by their turns instead.
    has_encrypted_flows: bool,
    has_skewed_flows: bool,
    /// On any one connection.
    most_messages: u64,
    /// By sender: whether any packet was seen.
    heard: [bool; 2],
}

#[derive(Default)]
struct PortTraffic {
    bytes: u64,
    foreign: Option<Foreign>,
}

impl Survey {
    /// Called until the first message is found.
    pub fn segment(&mut self, segment: &Segment, captured: &[u8]) {
        let (to, from) = (segment.to.port, segment.from.port);
        let port = if segment.opens() || self.ports.contains_key(&to) {
            to
        } else if self.ports.contains_key(&from) {
            from
        } else {
            to.min(from)
        };
        let traffic = self.ports.entry(port).or_default();
        traffic.bytes += u64::from(segment.length);
        let foreign = Some(Foreign::recognise(captured)).filter(|&it| it != Foreign::Other);
        traffic.foreign = traffic.foreign.or(foreign);
        self.headless += u64::from(captured.len() < HEADER_BYTES.min(segment.length as usize));
    }

    pub fn connection(&mut self, flow: &Flow) {
        self.most_messages = self.most_messages.max(flow.messages());
        self.has_skewed_flows |= flow.is_skewed();
        self.has_encrypted_flows |= flow.counted_as() == Some(Transport::Encrypted);
        if flow.messages() > 0 {
            for sender in Sender::BOTH {
                self.heard[sender] |= flow.has_heard(sender);
            }
            if self.addresses.len() < REMEMBERED_SERVERS {
                let addresses = flow.routes.iter().map(|route| route.server);
                if !addresses.clone().any(|address| self.addresses.contains(&address)) {
                    self.servers.insert(flow.routes[0].server, false);
                }
                self.addresses.extend(addresses);
            }
        }
    }

    /// Logs a live capture's new servers, and notes what the reader of the figures should know.
    pub fn report(&mut self, recorder: &Recorder, has_ended: bool) {
        for (&server, announced) in &mut self.servers {
            if self.is_live && !std::mem::replace(announced, true) {
                tracepoint!(server_found(SocketAddr::from(server)));
            }
        }
        if let Some(link) = self.unknown_link {
            recorder.note(format!("packets of link type {} were not read", link_name(link)));
        }
        if self.has_skewed_flows {
            recorder.note("warning: times are unknown on the connections where an answer is dated before its query, as when a tap delays one direction; capture on the JVM's or the server's own host");
        }
        let is_unheard = |it: &Sender| !self.heard[*it] && self.heard[it.peer()];
        if let Some(sender) = Sender::BOTH.into_iter().find(is_unheard)
            && (has_ended || self.most_messages > ONE_WAY_MESSAGES)
        {
            recorder.unobserved(sender);
            recorder.note(format!(
                "the capture has no packet from a {sender}, so its messages, outcomes and times are unknown; filter by `port`, not `src port` or `dst port`"
            ));
        }
        if self.servers.len() > 1 && !std::mem::replace(&mut self.has_listed_servers, true) {
            recorder.note(self.describe_servers());
        }
    }

    /// A server has one port, but may have several addresses.
    fn describe_servers(&self) -> String {
        let ports = HashSet::from_iter(self.servers.keys().map(|server| server.port));
        let what =
            if ports.len() > 1 { "several servers" } else { "the traffic to several addresses" };
        let names = self.servers.keys().map(|&server| SocketAddr::from(server).to_string());
        let sum = format!("the figures add up {what} ({})", list(names.collect()));
        if !self.has_numbered_requests && !self.has_encrypted_flows {
            format!(
                "warning: {sum}; if one is a proxy for another, choose with --capture-port or tcpdump's filter"
            )
        } else if ports.len() > 1 {
            format!("warning: {sum}; --capture-port picks one")
        } else {
            sum
        }
    }

    /// What an interface has shown instead of messages. It has no figures, so that it seldom changes.
    #[cfg(target_os = "linux")]
    pub fn live_finding(&self, watched: &[u16]) -> String {
        let on_watched = || watched.iter().filter_map(|port| self.ports.get(port));
        let ports = list(watched.iter().map(u16::to_string).collect());
        if on_watched().any(|traffic| traffic.foreign == Some(Foreign::Tls)) {
            format!("only TLS on port {ports}, without a message whose size it shows")
        } else if on_watched().any(|traffic| traffic.bytes > 0) {
            format!("only another protocol on port {ports}; give JITServer's with --capture-port")
        } else {
            format!(
                "nothing on port {ports}; check that a JVM is compiling, and give another port with --capture-port"
            )
        }
    }

    /// `watched` are the ports on which a server was assumed.
    pub fn nothing_found(&self, watched: &[u16]) -> CaptureError {
        if let Some(link) = self.unknown_link
            && self.ports.is_empty()
        {
            return CaptureError::LinkType(link_name(link));
        }
        let mut findings = vec![self.contents()];
        findings.extend(self.damage.clone());
        findings.extend(self.advice(watched));
        CaptureError::NothingFound(findings.join("; "))
    }

    fn contents(&self) -> String {
        let mut ports: Vec<_> = self.ports.iter().collect();
        ports.sort_by_key(|&(port, traffic)| (std::cmp::Reverse(traffic.bytes), port));
        let describe = |(port, traffic): (&u16, &PortTraffic)| match traffic.foreign {
            _ if traffic.bytes == 0 => format!("{port} (no data)"),
            Some(Foreign::Tls) => format!("{port} ({} of TLS)", bytes(traffic.bytes)),
            Some(_) => format!("{port} ({} of HTTP)", bytes(traffic.bytes)),
            None => format!("{port} ({})", bytes(traffic.bytes)),
        };
        let packets = counted(self.packets, "packet");
        if self.packets == 0 {
            "it has no packets".to_owned()
        } else if ports.is_empty() {
            format!(
                "it has {packets}, but no TCP that can be read (an encrypted or unknown tunnel must be captured from inside)"
            )
        } else {
            let noun = if ports.len() > 1 { "ports" } else { "port" };
            let ports = list(ports.into_iter().map(describe).collect());
            format!("it has {packets}, with TCP on {noun} {ports}")
        }
    }

    fn advice(&self, watched: &[u16]) -> Vec<String> {
        let on_watched = || watched.iter().filter_map(|port| self.ports.get(port));
        let is_tls = |traffic: &PortTraffic| traffic.foreign == Some(Foreign::Tls);
        let elsewhere = on_watched().all(|traffic| traffic.bytes == 0);
        let mut advice = Vec::new();
        if self.headless > 0 || self.unreadable > self.packets / 2 {
            advice.push("packets are cut too short: capture with -s 256 or more".to_owned());
        }
        if on_watched().any(is_tls) {
            advice.push("its TLS has no records of the sizes of JITServer's messages; with a CBC cipher, use --relay".to_owned());
        }
        if elsewhere && self.ports.values().any(|traffic| traffic.bytes > 0) {
            let watched = list(watched.iter().map(u16::to_string).collect());
            advice
                .push(format!("if JITServer's port is not {watched}, give it with --capture-port"));
        } else if elsewhere && self.damage.is_none() {
            advice
                .push("check the interface and the filter, and that a JVM is compiling".to_owned());
        }
        advice
    }
}

fn list(mut items: Vec<String>) -> String {
    if items.len() > LISTED {
        items.truncate(LISTED);
        items.push("and more".to_owned());
    }
    items.join(", ")
}
