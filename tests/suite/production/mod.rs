//! The daemon as operators run it: scraped, restarted, and started by a service manager.

mod environment;
mod failures;
mod files;
mod host;
mod prometheus;
mod restarts;
mod scrapes;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use jitstat_core::formats::snapshot;
use jitstat_core::snapshot::Snapshot;

use crate::support::{DEADLINE, Daemon, data, program_path};

const FREE_PORT: &str = "127.0.0.1:0";
/// The rows of its trace.
const TINY_MESSAGES: u64 = 3181;

fn replay_tiny(daemon: &Daemon) {
    daemon.replay(data("tiny/trace.tsv.gz"));
}

#[track_caller]
fn read_snapshot(path: impl AsRef<Path>) -> Snapshot {
    snapshot::read(fs::File::open(path).unwrap(), snapshot::MAX_BYTES).unwrap()
}

fn contents(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

/// Another program, with its output collected.
fn tool(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `jitstatd`, started by the program that `words` name.
fn jitstatd_under(words: &[&str]) -> Command {
    let mut command = tool(words);
    command.arg(program_path("jitstatd")).args(["--listen", FREE_PORT]);
    command
}

pub struct Reply {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    /// The sum of the series that start with `prefix`, in a text format.
    #[track_caller]
    fn sum(&self, prefix: &str) -> f64 {
        let series = self.text().lines().filter(|line| line.starts_with(prefix));
        let values = series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {prefix} in\n{}", self.text()))
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

/// In HTTP/1.0, so that no server sends chunks. Each of `headers` ends with its line break.
fn request(address: SocketAddr, method: &str, path: &str, headers: &str) -> Reply {
    let (mut stream, mut bytes) = (connect(address), Vec::new());
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
    stream.read_to_end(&mut bytes).unwrap();
    let body = bytes.split_off(memchr::memmem::find(&bytes, b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(bytes).unwrap();
    Reply { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head, body }
}

pub fn get(daemon: &Daemon, path: &str) -> Reply {
    request(daemon.address("metrics"), "GET", path, "")
}
