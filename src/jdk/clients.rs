//! Finds the process of a client that runs on this host, on a thread that holds no traffic up.

use std::cell::LazyCell;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use foldhash::HashMap;
use hashlink::LruCache;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::ClientProcess;
use procfs::process::Process;

use super::running::{
    TimeShare, canonical, local_addresses, network_namespace, socket_inodes, tcp_sockets,
};
use crate::clock;

const MAX_QUEUED: usize = 1024;
const REMEMBERED_CLIENTS: usize = 4096;
/// A client that so many connections did not show is on another host.
const MAX_MISSES: u8 = 8;

/// The launcher's options whose value is the next argument.
const WITH_VALUE: [&str; 14] = [
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--upgrade-module-path",
    "--add-modules",
    "--limit-modules",
    "--add-exports",
    "--add-opens",
    "--add-reads",
    "--patch-module",
    "--enable-native-access",
    "--source",
];

#[derive(Clone)]
pub struct ClientProcesses(SyncSender<Connection>);

#[derive(Clone, Copy)]
struct Connection {
    client: NonZeroU64,
    /// Under TLS a client is an address, so each of its connections may be another process's.
    is_address: bool,
    from: SocketAddr,
    to_port: u16,
}

impl ClientProcesses {
    /// The thread ends with the last clone.
    pub fn start(recorder: &Arc<Recorder>) -> Option<Self> {
        let (recorder, (sender, asked)) = (recorder.clone(), mpsc::sync_channel(MAX_QUEUED));
        let thread = thread::Builder::new().name("processes".into());
        thread.spawn(move || serve(&asked, &recorder)).ok().map(|_| Self(sender))
    }

    /// Tells the recorder whose connection this is, if it is still open when its turn comes.
    pub fn find(&self, client: NonZeroU64, is_address: bool, from: SocketAddr, to_port: u16) {
        let _ = self.0.try_send(Connection { client, is_address, from: canonical(from), to_port });
    }
}

fn serve(asked: &Receiver<Connection>, recorder: &Recorder) {
    let (mut misses, mut time) = (LruCache::new(REMEMBERED_CLIENTS), TimeShare::default());
    while let Ok(first) = asked.recv() {
        let mut connections = Vec::from_iter(asked.try_iter().take(MAX_QUEUED).chain([first]));
        connections.retain(|it| misses.get(&it.client).is_none_or(|&count| count < MAX_MISSES));
        if connections.is_empty() || !time.is_affordable() {
            continue;
        }
        let began = clock::now();
        for (connection, owner) in connections.iter().zip(owners(&connections)) {
            let count = misses.remove(&connection.client).unwrap_or(0);
            let count = match owner {
                Some(_) if connection.is_address => 0,
                Some(_) => MAX_MISSES,
                None => count.saturating_add(1),
            };
            misses.insert(connection.client, count);
            if let Some(process) = owner {
                recorder.set_process(connection.client, process);
            }
        }
        time.spend_since(began);
    }
}

/// Of each connection, the process that holds the client's end, if we may read it.
fn owners(connections: &[Connection]) -> Vec<Option<ClientProcess>> {
    let our_network = network_namespace(Path::new("/proc/self"));
    let mut owners = vec![None; connections.len()];
    // By network namespace: each connection's place, and the inode of its socket there.
    let mut sockets = HashMap::<u64, Vec<(usize, u64)>>::default();
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        let folder = PathBuf::from(format!("/proc/{}", process.pid));
        let Some(network) = network_namespace(&folder) else { continue };
        let is_ours = Some(network) == our_network;
        let wanted = sockets.entry(network).or_insert_with(|| {
            let addresses = local_addresses(&folder);
            let may_be_here = |ip: IpAddr| match ip.is_loopback() {
                true => is_ours,
                false => ip.is_ipv6() || addresses.contains(&ip),
            };
            // The kernel takes milliseconds to list sockets, and a node has many namespaces.
            let all = LazyCell::new(|| tcp_sockets(&process));
            let socket_of = |(place, it): (usize, &Connection)| {
                let socket = may_be_here(it.from.ip()).then(|| all.iter())?.find(|socket| {
                    canonical(socket.local_address) == it.from
                        && socket.remote_address.port() == it.to_port
                });
                Some((place, socket?.inode))
            };
            connections.iter().enumerate().filter_map(socket_of).collect()
        });
        if !wanted.is_empty() {
            let held = socket_inodes(&process).unwrap_or_default();
            for &(place, _) in wanted.iter().filter(|(_, inode)| held.contains(inode)) {
                // A JVM's parent or child may hold its socket too.
                if owners[place].is_none() || java_arguments(&process).is_some() {
                    owners[place] = describe(&process);
                }
            }
        }
    }
    owners
}

fn describe(process: &Process) -> Option<ClientProcess> {
    let main = java_arguments(process).and_then(|it| main_of(&it).map(str::to_owned));
    let main = main.or_else(|| Some(process.stat().ok()?.comm))?;
    Some(ClientProcess::new(process.pid.try_into().ok()?, &main))
}

/// `None` for another program.
fn java_arguments(process: &Process) -> Option<Vec<String>> {
    let mut words = process.cmdline().ok()?.into_iter();
    Path::new(&words.next()?).ends_with("java").then(|| words.collect())
}

/// The main class, jar or module among the arguments of `java`. Any other may be a secret, so where
/// the launcher's reading is in doubt there is none.
fn main_of(arguments: &[String]) -> Option<&str> {
    let mut arguments = arguments.iter().map(String::as_str);
    let (mut is_jar, mut is_in_doubt) = (false, false);
    while let Some(argument) = arguments.next() {
        match argument {
            "-jar" => is_jar = true,
            "-m" | "--module" if !is_in_doubt => return arguments.next(),
            "--enable-preview" => {}
            _ if argument.starts_with("--module=") && !is_in_doubt => {
                return argument.strip_prefix("--module=");
            }
            _ if WITH_VALUE.contains(&argument) => _ = arguments.next(),
            // A file of options may hold the main class, and an unknown option may take a value.
            _ if argument.starts_with('@') => is_in_doubt = true,
            _ if argument.starts_with("--") && !argument.contains('=') => is_in_doubt = true,
            _ if argument.starts_with('-') => {}
            _ if is_jar || argument.ends_with(".java") && !is_in_doubt => {
                return argument.rsplit('/').next();
            }
            _ => return Some(argument).filter(|_| !is_in_doubt),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_main_class_or_jar_is_taken_from_a_command_line() {
        for (line, main) in [
            ("-Xmx1g -Dpassword=secret com.example.Main secret", Some("com.example.Main")),
            ("-cp /secret/a.jar --add-opens a/b=c --enable-preview Main -jar x", Some("Main")),
            ("-jar -Xss1m /home/secret/app.jar --token secret", Some("app.jar")),
            ("@options -jar app.jar secret", Some("app.jar")),
            ("-p mods -m app/app.Main secret", Some("app/app.Main")),
            ("--module=app/app.Main secret", Some("app/app.Main")),
            ("/home/secret/Hello.java secret", Some("Hello.java")),
            ("@options secret", None),
            ("@options -m secret", None),
            ("--new-option secret Main", None),
            ("-version", None),
        ] {
            assert_eq!(
                main_of(&Vec::from_iter(line.split(' ').map(str::to_owned))),
                main,
                "{line}"
            );
        }
    }
}
