//! What a capture held, to tell its user what was missed or why nothing was found.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use foldhash::HashMap;
use pcap_parser::Linktype;

use super::CaptureError;
use super::segment::{Endpoint, Segment, link_name};
use crate::observation::Sender;
use crate::report::units::{bytes, counted};
use crate::wire::{Foreign, HEADER_BYTES};

const LISTED: usize = 5;

#[derive(Default)]
pub struct Census {
    pub packets: u64,
    pub unreadable: u64,
    pub unknown_link: Option<Linktype>,
    pub damage: Option<String>,
    /// Payloads of which not even a frame's header was captured.
    headless: u64,
    /// By the server's port, or where that is not known the lower one.
    ports: HashMap<u16, Traffic>,
    /// Those that were sent messages, up to one more than are listed.
    servers: BTreeSet<Endpoint>,
    /// By sender: whether any packet was seen.
    heard: [bool; 2],
}

#[derive(Default)]
struct Traffic {
    bytes: u64,
    foreign: Option<Foreign>,
}

impl Census {
    /// Called until the first message is found.
    pub fn segment(&mut self, segment: &Segment, captured: &[u8]) {
        let known =
            [segment.to.port, segment.from.port].into_iter().find(|it| self.ports.contains_key(it));
        let port = match known {
            _ if segment.opens() => segment.to.port,
            Some(port) => port,
            None => segment.to.port.min(segment.from.port),
        };
        let traffic = self.ports.entry(port).or_default();
        traffic.bytes += u64::from(segment.length);
        let foreign = Some(Foreign::recognise(captured)).filter(|&it| it != Foreign::Other);
        traffic.foreign = traffic.foreign.or(foreign);
        self.headless += u64::from(captured.len() < HEADER_BYTES.min(segment.length as usize));
    }

    /// For one that had messages.
    pub fn connection(&mut self, server: Endpoint, heard: [bool; 2]) {
        self.heard = [0, 1].map(|sender| self.heard[sender] || heard[sender]);
        if self.servers.len() <= LISTED {
            self.servers.insert(server);
        }
    }

    /// What the reader of the figures should know.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let unread = |link| format!("packets of link type {} were not read", link_name(link));
        let unheard = Sender::BOTH
            .into_iter()
            .find(|&sender| !self.heard[sender as usize] && self.heard[sender.peer() as usize]);
        let one_way = |sender| {
            format!(
                "the capture has no packet from a {sender}, so its messages, outcomes and times are unknown; filter by `port`, not `src port` or `dst port`"
            )
        };
        [self.unknown_link.map(unread), unheard.map(one_way), self.several_servers()]
            .into_iter()
            .flatten()
    }

    /// A capture of both legs of a proxy shows each message twice, which only its user can tell.
    fn several_servers(&self) -> Option<String> {
        let names = self.servers.iter().map(|&server| SocketAddr::from(server).to_string());
        (self.servers.len() > 1).then(|| {
            format!(
                "the figures add up several servers ({}); if one is a proxy for another, choose with --capture-port or tcpdump's filter",
                list(names.collect())
            )
        })
    }

    /// `watched` are the ports on which a server was assumed.
    pub fn nothing_found(&self, watched: &[u16]) -> CaptureError {
        if let Some(link) = self.unknown_link.filter(|_| self.ports.is_empty()) {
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
        let describe = |(port, traffic): (&u16, &Traffic)| match traffic.foreign {
            _ if traffic.bytes == 0 => format!("{port} (no data)"),
            Some(Foreign::Tls) => format!("{port} ({} of TLS)", bytes(traffic.bytes)),
            Some(_) => format!("{port} ({} of HTTP)", bytes(traffic.bytes)),
            None => format!("{port} ({})", bytes(traffic.bytes)),
        };
        let packets = counted(self.packets, "packet");
        let (several, ports) = (ports.len() > 1, list(ports.into_iter().map(describe).collect()));
        match (self.packets, ports.is_empty()) {
            (0, _) => "it has no packets".to_owned(),
            (_, true) => format!("it has {packets}, but no TCP that can be read"),
            _ => format!(
                "it has {packets}, with TCP on port{} {ports}",
                if several { "s" } else { "" }
            ),
        }
    }

    fn advice(&self, watched: &[u16]) -> Vec<String> {
        let on_watched = || watched.iter().filter_map(|port| self.ports.get(port));
        let is_tls = |traffic: &Traffic| traffic.foreign == Some(Foreign::Tls);
        let elsewhere = on_watched().all(|traffic| traffic.bytes == 0);
        let mut advice = Vec::new();
        if self.headless > 0 || self.unreadable > self.packets / 2 {
            advice.push("packets are cut too short: capture with -s 256 or more".to_owned());
        }
        if on_watched().any(is_tls) || (elsewhere && self.ports.values().any(is_tls)) {
            advice
                .push("TLS cannot be read from a capture, only by --relay with the key".to_owned());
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
