//! Opens a packet socket on an interface, and keeps it there as the interface comes and goes.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, anyhow, bail};
use jitstat_core::fmt::{printable, quoted};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::netdevice::name_to_index;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use socket2::{Domain, Socket, Type};

use super::ring;
use crate::log::tracepoint;

const ANY: &str = "any";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkState {
    /// With the interface's index.
    Up(u32),
    Down(u32),
    Gone,
}

pub struct Device {
    pub name: String,
    pub socket: Socket,
    /// Readable when any interface has changed. Without it, changes are noticed a little later.
    changes: Option<Socket>,
}

impl Device {
    /// The socket takes no packet before [`Self::bind`].
    pub fn open(name: &str) -> anyhow::Result<Self> {
        // Any socket can ask, so that a wrong name shows before a missing capability does.
        if name != ANY && name_to_index(UnixDatagram::unbound()?, name).is_err() {
            let devices = procfs::process::Process::myself().and_then(|it| it.dev_status());
            let mut names = Vec::from_iter(devices.unwrap_or_default().into_keys());
            names.sort();
            names.push(ANY.to_owned());
            let names = names.join(", ");
            bail!("there is no interface {}; choose from {}", quoted(name), printable(&names));
        }
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None).map_err(explain)?;
        drop_capabilities().context("cannot give up CAP_NET_RAW and CAP_SYS_NICE")?;
        let changes = if name == ANY { None } else { subscribe_to_changes().ok() };
        Ok(Self { name: name.to_owned(), socket, changes })
    }

    pub fn bind(&self) -> io::Result<LinkState> {
        let is_loopback = |flags| flags & libc::IFF_LOOPBACK != 0;
        if ring::interface_flags(&self.socket, &self.name).is_ok_and(is_loopback) {
            // The filter does the same where this fails.
            let _ = ring::ignore_outgoing(&self.socket);
        }
        let state = self.state();
        if let LinkState::Up(index) | LinkState::Down(index) = state {
            ring::bind(&self.socket, index)?;
        }
        Ok(state)
    }

    /// Sleeps until there are packets, `other` is readable, or the time is up. Returns whether an
    /// interface has changed.
    pub fn wait(&self, other: BorrowedFd<'_>, timeout: std::time::Duration) -> bool {
        let files =
            [self.socket.as_fd(), other].into_iter().chain(self.changes.as_ref().map(AsFd::as_fd));
        let mut polled =
            Vec::from_iter(files.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        polled[0].revents().contains(PollFlags::ERR)
            || polled.get(2).is_some_and(|changes| !changes.revents().is_empty())
    }

    /// The kernel carries on by itself when an interface comes back up, but a new one of the same
    /// name has another index.
    pub fn follow(&self, known: LinkState) -> LinkState {
        let _ = self.socket.take_error();
        if let Some(mut changes) = self.changes.as_ref() {
            while changes.read(&mut [0]).is_ok() {}
        }
        if self.state() == known {
            return known;
        }
        let state = self.bind().unwrap_or(LinkState::Gone);
        self.log_state(state);
        state
    }

    pub fn log_state(&self, state: LinkState) {
        let change = match state {
            LinkState::Up(_) => "is up",
            LinkState::Down(_) => "is down, and is read once it is up",
            LinkState::Gone => "is gone, and is read again if it comes back",
        };
        tracepoint!(interface_changed(self.name, change));
    }

    fn state(&self) -> LinkState {
        if self.name == ANY {
            return LinkState::Up(0);
        }
        let flags = ring::interface_flags(&self.socket, &self.name);
        match name_to_index(&self.socket, &self.name) {
            Ok(index) if flags.is_ok_and(|flags| flags & libc::IFF_UP == 0) => {
                LinkState::Down(index)
            }
            Ok(index) => LinkState::Up(index),
            Err(_) => LinkState::Gone,
        }
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    let program = std::env::current_exe().unwrap_or_else(|_| "jitstatd".into());
    match error.kind() {
        ErrorKind::PermissionDenied => anyhow!(
            "--interface needs the capability CAP_NET_RAW; use sudo, or grant it with `sudo setcap cap_net_raw,cap_sys_nice=ep {}`, with AmbientCapabilities=CAP_NET_RAW under systemd, or by adding NET_RAW to the container",
            program.display()
        ),
        _ => anyhow!(
            "cannot open a packet socket: {error}; the kernel or the sandbox must allow AF_PACKET (RestrictAddressFamilies under systemd)"
        ),
    }
}

/// Capabilities belong to a thread, and those that it starts later inherit them. The ambient set
/// follows the others by itself.
fn drop_capabilities() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(CapabilitySet::NET_RAW | CapabilitySet::SYS_NICE);
    }
    Ok(set_capabilities(None, sets)?)
}

fn subscribe_to_changes() -> io::Result<Socket> {
    let socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM.nonblocking(), None)?;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, libc::RTMGRP_LINK as u32))?;
    Ok(socket)
}
