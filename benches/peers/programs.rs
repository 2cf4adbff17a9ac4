//! The programs under measurement.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};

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

/// Killed when dropped.
pub struct Server {
    pub child: Child,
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

    pub fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    pub fn peak_mib(&self) -> anyhow::Result<f64> {
        let mut lines = BufReader::new(std::fs::File::open(self.proc_path("status"))?)
            .lines()
            .map_while(Result::ok);
        let kib = lines.find_map(|line| {
            line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok()
        });
        Ok(kib.context("no VmHWM")? / 1024.0)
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
