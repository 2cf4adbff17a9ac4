//! The programs under measurement.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use jitstat_core::snapshot::Snapshot;
use jitstatd::grpc::client::fetch_snapshot_json;
use jitstatd::tls::TlsFlags;
use rustix::process::{Pid, Signal, kill_process};

pub fn ours(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_jitstatd")).with_file_name(name)
}

pub fn free_address() -> anyhow::Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// Runs a program to its end, and returns its stderr.
pub fn finish(command: &mut Command) -> anyhow::Result<String> {
    let output = command
        .stdout(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(output.status.success(), "{command:?} failed: {stderr}");
    Ok(stderr)
}

/// Runs `client-sim` to its end, and returns how many messages it sent.
pub fn simulate(server: SocketAddr, flags: &[&str]) -> anyhow::Result<u64> {
    let mut command = Command::new(ours("client-sim"));
    let line = finish(command.args(["--server", &server.to_string()]).args(flags))?;
    let count = line.split_once("sent ").and_then(|(_, rest)| rest.split(' ').next());
    Ok(count.context("no count")?.replace(',', "").parse()?)
}

pub fn joined<T>(thread: ScopedJoinHandle<'_, anyhow::Result<T>>) -> anyhow::Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}

/// Killed when dropped.
pub struct Server {
    child: Child,
    pub address: SocketAddr,
}

impl Server {
    /// Waits until it listens on `address`.
    pub fn start(command: &mut Command, address: SocketAddr) -> anyhow::Result<Self> {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let server =
            Self { child: child.with_context(|| format!("cannot run {command:?}"))?, address };
        for _ in 0..500 {
            if TcpStream::connect(address).is_ok() {
                return Ok(server);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("{command:?} does not listen on {address}")
    }

    fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    pub fn dump(&self) -> anyhow::Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::QUIT)?)
    }

    /// Its `address` must be that of gRPC.
    pub fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let json = fetch_snapshot_json(&self.address.to_string(), &TlsFlags::default(), u64::MAX)?;
        Ok(serde_json::from_str(&json)?)
    }

    pub fn open_files(&self) -> anyhow::Result<usize> {
        Ok(std::fs::read_dir(self.proc_path("fd"))?.count())
    }

    /// `VmRSS` is the memory now, and `VmHWM` its peak.
    pub fn memory_mib(&self, field: &str) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(self.proc_path("status"))?;
        let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().nth(1));
        Ok(kib.context("no such field")?.parse::<f64>()? / 1024.0)
    }

    /// Of all its threads.
    pub fn cpu_ms(&self) -> anyhow::Result<f64> {
        let mut nanos = 0.0;
        for thread in std::fs::read_dir(self.proc_path("task"))? {
            let times = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += times.split(' ').next().context("no schedstat")?.parse::<f64>()?;
        }
        Ok(nanos / 1e6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
