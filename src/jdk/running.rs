//! Finds the OpenJ9 process at either end of a connection, and with it the JDK that names its types.
//!
//! A server is known by the address on which it listens, since its connection may be waiting to be
//! accepted, or be over by the time that its packets are read.

use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jitstat_core::formats::jit_library::{self, FILE_NAME};
use jitstat_core::observation::Sender;
use jitstat_core::time::{Micros, Timestamp};
use parking_lot::Mutex;
use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{FDTarget, MMapPath, Process};
use rustix::fs::OFlags;

use super::{Library, Owner};
use crate::clock;

/// Looking through the processes may take one part in so many of the time.
const TIME_SHARE: u64 = 100;
/// It may use the share of this much time in advance, for a burst of connections.
const BURST: Micros = Micros(60_000_000);

/// The OpenJ9 processes on this host that we may read, or could when they were first seen.
pub struct RunningJdks(Mutex<Processes>);

#[derive(Default)]
struct Processes {
    jvms: Vec<Jvm>,
    /// When the latest look began.
    looked: Timestamp,
    time: TimeShare,
}

/// Keeps the looks through the host's processes to their share of time.
#[derive(Default)]
pub(super) struct TimeShare {
    /// When the looks so far will have been paid for.
    paid_until: Timestamp,
}

impl TimeShare {
    pub fn is_affordable(&self) -> bool {
        self.paid_until < clock::now() + BURST
    }

    pub fn spend_since(&mut self, began: Timestamp) {
        let cost = Micros(clock::now().since(began).0 * TIME_SHARE);
        self.paid_until = self.paid_until.max(began) + cost;
    }
}

/// A JVM or a JITServer.
struct Jvm {
    pid: i32,
    /// Tells it from a later process with the same pid.
    started: u64,
    file: FileId,
    library: Arc<Library>,
    shares_our_loopback: bool,
    /// Those of its network namespace.
    addresses: Vec<IpAddr>,
    listeners: Vec<SocketAddr>,
    /// The local and the remote end of each of its other sockets.
    connections: HashSet<(SocketAddr, SocketAddr)>,
}

/// Device, inode, and the time of the last change in seconds and nanoseconds.
type FileId = (u64, u64, i64, i64);

impl RunningJdks {
    /// Call it before privileges are dropped.
    pub fn look() -> Arc<Self> {
        let mut processes = Processes::default();
        processes.look();
        Arc::new(Self(Mutex::new(processes)))
    }

    /// The process of a connection that was open at `time`: its server's, or else its client's.
    pub fn owner(&self, client: SocketAddr, server: SocketAddr, time: Timestamp) -> Option<Owner> {
        let (client, server) = (canonical(client), canonical(server));
        let mut processes = self.0.lock();
        processes.owner(client, server).or_else(|| {
            (processes.looked <= time && processes.time.is_affordable())
                .then(|| processes.look())?;
            processes.owner(client, server)
        })
    }
}

impl Processes {
    fn owner(&self, client: SocketAddr, server: SocketAddr) -> Option<Owner> {
        let reachable = |jvm: &&Jvm| jvm.shares_our_loopback || !server.ip().is_loopback();
        let jvms = || self.jvms.iter().filter(reachable);
        let holding = |ends| jvms().find(|jvm| jvm.connections.contains(&ends) && jvm.is_running());
        let listening =
            Vec::from_iter(jvms().filter(|it| it.listens_on(server) && it.is_running()));
        // Separate networks may use one address, and then only the connection tells.
        let at_server = match listening[..] {
            [only] => Some(only),
            _ => holding((server, client)),
        };
        let owner = |side, jvm: &Jvm| Owner { side, pid: jvm.pid, library: jvm.library.clone() };
        let at_server = at_server.map(|jvm| owner(Sender::Server, jvm));
        let at_client = || holding((client, server)).map(|jvm| owner(Sender::Client, jvm));
        at_server.or_else(at_client)
    }

    /// A process that can no longer be read stays as it was last seen, for as long as it runs.
    fn look(&mut self) {
        self.looked = clock::now();
        let mut libraries =
            HashMap::from_iter(self.jvms.iter().map(|it| (it.file, it.library.clone())));
        let mut sockets = HashMap::default();
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        let read =
            Vec::from_iter(processes.filter_map(|it| Jvm::read(&it, &mut libraries, &mut sockets)));
        self.jvms.retain(|old| read.iter().all(|new| new.pid != old.pid) && old.is_running());
        self.jvms.extend(read);
        self.time.spend_since(self.looked);
    }
}

impl Jvm {
    /// `None` unless it has a JIT library that we may open. Processes share the two tables, whose
    /// `sockets` are by network namespace.
    fn read(
        process: &Process,
        libraries: &mut HashMap<FileId, Arc<Library>>,
        sockets: &mut HashMap<u64, Vec<TcpNetEntry>>,
    ) -> Option<Self> {
        let (path, mapped) = mapped_library(process)?;
        let metadata = mapped.metadata().ok().filter(fs::Metadata::is_file)?;
        let file = (metadata.dev(), metadata.ino(), metadata.mtime(), metadata.mtime_nsec());
        let library = libraries.entry(file);
        let library = library.or_insert_with(|| Library::new(&path, jit_library::parse(mapped)));

        let folder = PathBuf::from(format!("/proc/{}", process.pid));
        let network = network_namespace(&folder)?;
        let inodes = socket_inodes(process)?;
        let own = sockets.entry(network).or_insert_with(|| tcp_sockets(process)).iter();
        let (listeners, connections): (Vec<_>, Vec<_>) = own
            .filter(|it| inodes.contains(&it.inode))
            .partition(|it| it.state == TcpState::Listen);
        let ends = |it: &TcpNetEntry| (canonical(it.local_address), canonical(it.remote_address));
        Some(Self {
            pid: process.pid,
            started: process.stat().ok()?.starttime,
            file,
            library: library.clone(),
            shares_our_loopback: network_namespace(Path::new("/proc/self")) == Some(network),
            addresses: local_addresses(&folder),
            listeners: listeners.into_iter().map(|it| canonical(it.local_address)).collect(),
            connections: connections.into_iter().map(ends).collect(),
        })
    }

    fn listens_on(&self, address: SocketAddr) -> bool {
        let is_local = address.ip().is_loopback() || self.addresses.contains(&address.ip());
        let fits = |it: &SocketAddr| it.ip().is_unspecified() || it.ip() == address.ip();
        is_local && self.listeners.iter().any(|it| it.port() == address.port() && fits(it))
    }

    /// Anyone may read this of a process.
    fn is_running(&self) -> bool {
        let stat = Process::new(self.pid).and_then(|process| process.stat());
        stat.is_ok_and(|stat| stat.starttime == self.started && stat.state != 'Z')
    }
}

/// The path of the process's JIT library, as it sees it, and that file.
fn mapped_library(process: &Process) -> Option<(PathBuf, File)> {
    process.maps().ok()?.into_iter().find_map(|map| {
        let MMapPath::Path(path) = map.pathname else { return None };
        // The name of a file that was rebuilt since has "(deleted)" after it.
        path.file_name()?.to_str().filter(|name| name.starts_with(FILE_NAME))?;
        let open = |path: &Path| process.open_relative_flags(path, OFlags::NONBLOCK).ok();
        // Only root may open the mapping itself, which is the one way to a deleted file.
        let mapping = format!("map_files/{:x}-{:x}", map.address.0, map.address.1);
        let in_its_root = Path::new("root").join(path.strip_prefix("/").ok()?);
        let file = open(Path::new(&mapping)).or_else(|| open(&in_its_root))?;
        Some((path, file))
    })
}

pub(super) fn socket_inodes(process: &Process) -> Option<HashSet<u64>> {
    let inodes = process.fd().ok()?.flatten().filter_map(|fd| match fd.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    });
    Some(inodes.collect())
}

/// All those of its network namespace.
pub(super) fn tcp_sockets(process: &Process) -> Vec<TcpNetEntry> {
    [process.tcp(), process.tcp6()].into_iter().flatten().flatten().collect()
}

pub(super) fn network_namespace(process: &Path) -> Option<u64> {
    Some(fs::metadata(process.join("ns/net")).ok()?.ino())
}

/// OpenJ9 speaks only IPv4. In the routing table, a line `/32 host LOCAL` follows each own address.
pub(super) fn local_addresses(process: &Path) -> Vec<IpAddr> {
    let routes = fs::read_to_string(process.join("net/fib_trie")).unwrap_or_default();
    let leaves = routes.split("|-- ").filter(|leaf| leaf.contains("/32 host LOCAL"));
    leaves.filter_map(|leaf| leaf.lines().next()?.parse().ok()).collect()
}

/// A socket of IPv6 shows its IPv4 peers mapped.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
