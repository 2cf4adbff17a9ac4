//! Runs the real programs. Every wait has a deadline, and no process outlives its test.

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jitstat_core::snapshot::{SIZES_MEASURED, Snapshot};
use jitstatd::grpc::client;
use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// Generous, since a failure is all that it bounds.
pub const DEADLINE: Duration = Duration::from_secs(180);

const TABLE_TITLE: &str = "JITServer Message Type Statistics:";

pub fn jitstatd() -> Command {
    program("jitstatd")
}

pub fn jitstat() -> Command {
    program("jitstat")
}

pub fn client_sim() -> Command {
    program("client-sim")
}

pub fn program_path(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_jitstatd")).with_file_name(name);
    // `cargo test -p jitstatd` builds only that package's programs.
    static BUILT: Once = Once::new();
    if !path.exists() {
        BUILT.call_once(|| {
            let mut build = Command::new(env!("CARGO"));
            build.args(["build", "--quiet", "--locked", "-p", name, "--target-dir"]);
            build
                .arg(path.ancestors().nth(2).unwrap())
                .args((!cfg!(debug_assertions)).then_some("--release"));
            assert!(build.status().unwrap().success(), "cannot build {name}");
        });
    }
    path
}

fn program(name: &str) -> Command {
    let mut command = Command::new(program_path(name));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A file of `tests/data`.
pub fn data(path: &str) -> String {
    format!("{}/tests/data/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A file of the full set of recordings, which is kept beside the checkout.
pub fn shared(path: &str) -> String {
    let path = format!("{}/../shared/{path}", env!("CARGO_MANIFEST_DIR"));
    assert!(Path::new(&path).exists(), "{path} is missing");
    path
}

/// The folder of each full recording, in order of name.
pub fn shared_recordings() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(shared("recordings")).unwrap();
    let mut folders: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|p| p.is_dir()).collect();
    folders.sort();
    assert!(folders.len() >= 10, "recordings are missing: {folders:?}");
    folders
}

/// Those that have a trace and OpenJ9's logs beside their capture.
pub fn traced_recordings() -> Vec<PathBuf> {
    let mut folders = shared_recordings();
    folders.retain(|folder| folder.join("trace.tsv.gz").exists());
    assert!(folders.len() >= 10, "traces are missing: {folders:?}");
    folders
}

/// Each of OpenJ9's tables in a log or a dump, from its title to its footer.
pub fn tables(text: &str) -> Vec<String> {
    let belongs =
        |line: &&str| ["Type#", "#", "Total ", "Average "].iter().any(|s| line.starts_with(s));
    let table = |rest: &str| {
        let lines = rest.lines().skip(1).take_while(belongs);
        lines.fold(format!("{TABLE_TITLE}\n"), |table, line| table + line + "\n")
    };
    text.split(TABLE_TITLE).skip(1).map(table).collect()
}

/// The last table of a log, as this build prints it: without the feature, in the stock form.
pub fn expected_table(log: impl AsRef<Path>) -> String {
    let text = String::from_utf8_lossy(&std::fs::read(log).unwrap()).into_owned();
    let table = tables(&text).pop().expect("the log has no table");
    let stock = |line: &str| match (line.split_once('\t'), line.rsplit_once('\t')) {
        (Some((id_and_count, _)), Some((_, name))) => format!("{id_and_count}\t\t{name}\n"),
        _ => format!("{line}\n"),
    };
    if SIZES_MEASURED { table } else { table.lines().map(stock).collect() }
}

/// Polls until `ready` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its stdout, if it succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        self.exited(0).stdout
    }

    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}\n{}", self.status, self.stderr);
        self
    }

    /// Asserts exit status 2, and an error that holds `words`.
    #[track_caller]
    pub fn refused(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in:\n{}", self.stderr);
        self.exited(2)
    }
}

pub fn run(command: &mut Command) -> Finished {
    Process::spawn(command).wait()
}

/// Collects whichever of its stdout and stderr are piped. Dropping it kills it.
pub struct Process {
    pub child: Child,
    stdout: Collected,
    stderr: Collected,
}

struct Collected(Arc<Mutex<Vec<u8>>>, Option<JoinHandle<()>>);

impl Collected {
    fn from(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let (sink, mut buffer) = (bytes.clone(), vec![0; 65_536]);
        let reader = pipe.map(|mut pipe| {
            thread::spawn(move || {
                while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                    sink.lock().extend_from_slice(&buffer[..length]);
                }
            })
        });
        Self(bytes, reader)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }

    fn whole(&self) -> String {
        eventually("the end of the output", || {
            self.1.iter().all(JoinHandle::is_finished).then(|| self.text())
        })
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, stderr) =
            (Collected::from(child.stdout.take()), Collected::from(child.stderr.take()));
        Self { child, stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The first line of stderr that holds `words`.
    #[track_caller]
    pub fn logged(&self, words: &str) -> String {
        eventually(words, || {
            let ended = self.stderr.1.iter().all(JoinHandle::is_finished);
            let log = self.stderr();
            let line =
                log.split_inclusive('\n').find(|line| line.contains(words) && line.ends_with('\n'));
            assert!(line.is_some() || !ended, "it ended without logging {words:?}:\n{log}");
            line.map(|line| line.trim_end().to_owned())
        })
    }

    pub fn wait(mut self) -> Finished {
        let status = eventually("the process to end", || self.child.try_wait().unwrap());
        Finished { status, stdout: self.stdout.whole(), stderr: self.stderr.whole() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A `jitstatd` that is ready.
pub struct Daemon {
    pub process: Process,
}

impl Daemon {
    /// Serves gRPC on a free port, unless the arguments have `--listen`.
    pub fn start(arguments: &[&str]) -> Self {
        let mut command = jitstatd();
        if !arguments.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        Self::spawn(command.args(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        process.logged("is ready");
        Self { process }
    }

    /// Where `gRPC`, `relay` or `metrics` listens.
    pub fn address(&self, service: &str) -> SocketAddr {
        let words = format!("{service} listening on ");
        let line = self.process.logged(&words);
        line.split_once(&words).unwrap().1.split([',', ' ', '"']).next().unwrap().parse().unwrap()
    }

    pub fn grpc(&self) -> String {
        self.address("gRPC").to_string()
    }

    pub fn snapshot(&self) -> Snapshot {
        let json = client::fetch_snapshot_json(&self.grpc(), &Default::default(), u64::MAX);
        serde_json::from_str(&json.unwrap()).unwrap()
    }

    /// The first snapshot that `ready` accepts.
    #[track_caller]
    pub fn snapshot_when(&self, ready: impl Fn(&Snapshot) -> bool) -> Snapshot {
        eventually("the daemon's figures", || Some(self.snapshot()).filter(&ready))
    }

    /// Replays a trace over gRPC.
    pub fn replay(&self, trace: impl AsRef<Path>) {
        run(client_sim().args(["--server", &self.grpc(), "--replay"]).arg(trace.as_ref()))
            .success();
    }

    /// Sends SIGQUIT, and returns what it prints, up to the line that holds `last_words`.
    pub fn dump_until(&self, last_words: &str) -> String {
        let before = self.process.stdout().len();
        self.process.signal(Signal::QUIT);
        eventually("a dump", || {
            let dump = self.process.stdout().split_off(before);
            (dump.contains(last_words) && dump.ends_with('\n')).then_some(dump)
        })
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn stop(self) -> Finished {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }
}
