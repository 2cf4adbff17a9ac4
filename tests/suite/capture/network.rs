//! Network namespaces that last as long as a test, and traffic between them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Protocol, Socket, Type};

use super::packets::{FIN, Tcp};
use crate::support::{DEADLINE, Daemon, Process, jitstatd, run};

/// Held by a process that ends with its stdin.
pub struct Namespace(Process);

impl Namespace {
    pub fn new() -> Self {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sh", "-c", "echo inside >&2; exec cat"]);
        let namespace = Self(Process::spawn(holder.stdin(Stdio::piped()).stderr(Stdio::piped())));
        namespace.0.logged("inside");
        namespace.run("ip link set lo up");
        namespace
    }

    /// Sockets and processes that `work` makes stay in the namespace.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let link = File::open(format!("/proc/{}/ns/net", self.0.child.id())).unwrap();
        let enter = || {
            move_into_link_name_space(link.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }

    pub fn run(&self, script: &str) {
        self.within(|| {
            run(Command::new("sh").args(["-ec", script]).stderr(Stdio::piped())).success()
        });
    }

    /// Both ends are called `name`, and are hosts 1 and 2 of the network `prefix`.
    pub fn link(&self, other: &Self, name: &str, prefix: &str) {
        self.run(&format!("ip link add {name} type veth peer {name} netns {}", other.0.child.id()));
        for (namespace, host) in [(self, 1), (other, 2)] {
            namespace
                .run(&format!("ip addr add {prefix}.{host}/24 dev {name}; ip link set {name} up"));
        }
    }

    pub fn watch(&self, interface: &str, flags: &[&str]) -> Daemon {
        let mut command = jitstatd();
        command.args(["--interface", interface, "--format", "openj9"]).args(flags);
        self.within(|| Daemon::spawn(&mut command))
    }

    pub fn listen(&self, port: u16) -> TcpListener {
        self.within(|| TcpListener::bind(("0.0.0.0", port)).unwrap())
    }

    /// Sends the payloads of a recording over connections from here to `address`.
    pub fn play(&self, packets: &[Tcp], address: &str, server: &TcpListener) {
        let address: SocketAddr = address.parse().unwrap();
        let connect = || {
            let client = self.within(|| TcpStream::connect_timeout(&address, DEADLINE).unwrap());
            let ends = [client, server.accept().unwrap().0];
            for end in &ends {
                end.set_nodelay(true).and(end.set_read_timeout(Some(DEADLINE))).unwrap();
            }
            ends
        };
        let mut connections = HashMap::new();
        for packet in packets {
            let ends = connections.entry(packet.client_port()).or_insert_with(connect);
            let sender = usize::from(packet.is_from_server());
            pass(ends, sender, &packet.payload);
            if packet.flags & FIN != 0 {
                ends[sender].shutdown(Shutdown::Write).unwrap();
            }
        }
    }

    /// Sends IPv4 packets over the namespace's loopback, as they are.
    pub fn inject(&self, packets: impl IntoIterator<Item = Vec<u8>>) {
        let raw = Some(Protocol::from(libc::IPPROTO_RAW));
        let socket = self.within(|| Socket::new(Domain::IPV4, Type::RAW, raw).unwrap());
        for packet in packets {
            socket.send_to(&packet, &SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        }
    }
}

/// Writes at one end of a connection, and reads at the other.
pub fn pass(ends: &mut [TcpStream; 2], sender: usize, bytes: &[u8]) {
    for piece in bytes.chunks(16 << 10) {
        ends[sender].write_all(piece).unwrap();
        ends[1 - sender].read_exact(&mut vec![0; piece.len()]).unwrap();
    }
}
