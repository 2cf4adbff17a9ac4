//! `jitstat top`, in a pseudo-terminal and without one.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use jitstat_core::snapshot::{SIZES_MEASURED, Snapshot};
use jitstatd::grpc::proto::Message;
use parking_lot::Mutex;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use tempfile::NamedTempFile;

use crate::caller::{batch, message, record};
use crate::html::busy::{BusyRun, CHEAP_METHODS, LARGEST_METHOD};
use crate::support::{
    Daemon, Process, Signal, client_sim, data, eventually, jitstat, jitstatd, run,
};

const RIGHT: &str = "\x1b[C";
const ESCAPE: &str = "\x1b";

/// `jitstat top`, and the screen that it draws.
struct Top {
    process: Process,
    terminal: File,
    screen: Arc<Mutex<vt100::Parser>>,
}

impl Top {
    fn start(arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::on_terminal_of(size(80, 24), arguments, variables)
    }

    fn on_terminal_of(size: Winsize, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let (terminal, device) = pseudo_terminal();
        let mut command = jitstat();
        command.arg("top").args(arguments).stdin(device()).stdout(device());
        command.env("TERM", "xterm").env_remove("NO_COLOR").envs(variables.iter().copied());
        #[allow(unsafe_code)]
        // SAFETY: between fork and exec this makes two system calls, and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(std::os::fd::BorrowedFd::borrow_raw(0))?)
            });
        }
        tcsetwinsize(&terminal, size).unwrap();
        let screen = Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0)));
        let (mut output, parser) = (terminal.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                parser.lock().process(&bytes[..length]);
            }
        });
        let top = Self { process: Process::spawn(&mut command), terminal, screen };
        top.shows("q quit");
        top
    }

    fn watching(daemon: &Daemon) -> Self {
        Self::start(&["--interval", "500ms", &format!("grpc://{}", daemon.grpc())], &[])
    }

    fn press(&self, keys: &str) {
        (&self.terminal).write_all(keys.as_bytes()).unwrap();
    }

    fn lines(&self) -> Vec<String> {
        self.screen.lock().screen().rows(0, u16::MAX).collect()
    }

    /// The first line that holds `words`, once there is one.
    #[track_caller]
    fn shows(&self, words: &str) -> String {
        eventually(words, || self.lines().into_iter().find(|line| line.contains(words)))
    }

    #[track_caller]
    fn hides(&self, words: &str) {
        eventually(words, || self.lines().iter().all(|line| !line.contains(words)).then_some(()));
    }

    /// The numbers on the line that starts with `label`.
    fn numbers(&self, label: &str) -> Vec<f64> {
        self.lines()
            .iter()
            .find_map(|line| line.strip_prefix(label))
            .map(numbers)
            .unwrap_or_default()
    }

    fn has_colour(&self) -> bool {
        let parser = self.screen.lock();
        let mut cells = (0..24 * 80).filter_map(|at| parser.screen().cell(at / 80, at % 80));
        cells.any(|cell| cell.fgcolor() != vt100::Color::Default)
    }

    /// Waits for the end, and checks that the terminal is as it was.
    fn ended(mut self) -> std::process::ExitStatus {
        let status = eventually("the end", || self.process.child.try_wait().unwrap());
        eventually("the shell's screen", || {
            let parser = self.screen.lock();
            (!parser.screen().alternate_screen() && !parser.screen().hide_cursor()).then_some(())
        });
        let modes = tcgetattr(&self.terminal).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        status
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        if thread::panicking() {
            let _ = writeln!(std::io::stderr(), "{}", self.lines().join("\n"));
        }
    }
}

/// The terminal's own end, and what opens the device that a program gets.
fn pseudo_terminal() -> (File, impl Fn() -> OwnedFd) {
    let terminal = File::from(
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
    );
    pty::grantpt(&terminal).and_then(|()| pty::unlockpt(&terminal)).unwrap();
    let name = pty::ptsname(&terminal, Vec::new()).unwrap();
    let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
    (terminal, move || rustix::fs::open(&name, flags, rustix::fs::Mode::empty()).unwrap())
}

fn size(ws_col: u16, ws_row: u16) -> Winsize {
    Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 }
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().filter_map(|word| word.replace(',', "").parse().ok()).collect()
}

pub const PACED_RATE: f64 = 500.0;

/// 500 messages a second for three minutes: 400 `often` and 100 `seldom`.
pub fn paced_traffic(daemon: &Daemon) -> (Process, NamedTempFile) {
    let mut trace = NamedTempFile::new().unwrap();
    let name = |index: u32| if index.is_multiple_of(5) { "seldom" } else { "often" };
    let rows =
        (0..90_000).map(|index| format!("{}\t1\tclient\t{}\t64\n", index * 2000, name(index)));
    write!(trace, "time_us\tconnection\tsender\ttype\tbytes\n{}", String::from_iter(rows)).unwrap();
    let mut load = client_sim();
    load.args(["--server", &daemon.grpc(), "--paced", "--batch", "5", "--replay"])
        .arg(trace.path());
    (Process::spawn(&mut load), trace)
}

fn is_near(figure: Option<&f64>, expected: f64) -> bool {
    figure.is_some_and(|figure| (figure / expected - 1.0).abs() < 0.05)
}

#[test]
fn the_screen_shows_the_rate_of_paced_traffic() {
    let daemon = Daemon::start(&[]);
    let top = Top::watching(&daemon);
    top.shows("No message has been seen yet");
    let _traffic = paced_traffic(&daemon);
    eventually("the rates", || {
        let expected = [("Messages", 500.0), ("often", 400.0), ("seldom", 100.0)];
        expected
            .iter()
            .all(|&(label, rate)| is_near(top.numbers(label).first(), rate))
            .then_some(())
    });

    top.press("p");
    top.shows("PAUSED");
    let total = top.numbers("Messages")[1];
    daemon.snapshot_when(|now| now.total.messages() as f64 > total + 1000.0);
    assert_eq!(top.numbers("Messages")[1], total);
    top.press("p");
    eventually("new figures", || (top.numbers("Messages").get(1) > Some(&total)).then_some(()));
    top.press("q");
    assert!(top.ended().success());
}

#[test]
fn keys_filter_sort_and_open_rows_and_the_layout_follows_a_resize() {
    let daemon = Daemon::start(&[]);
    daemon.replay(data("tiny/trace.tsv.gz"));
    let top = Top::watching(&daemon);
    assert!(top.has_colour());
    top.shows("msg/s▼");
    top.press("S");
    top.shows("type▲");
    top.press("r");
    top.shows("type▼");

    // The count is that in tiny/server.log.
    top.press("/COMPILATIONreq\r");
    top.hides("VM_");
    assert!(numbers(&top.shows("compilationRequest")).contains(&93.0));
    top.press("\r");
    top.shows("compilationRequest ›");
    if SIZES_MEASURED {
        top.shows("cumulative");
        top.press(RIGHT);
    }
    top.shows("Who sends it: 1 client");
    top.press(ESCAPE);
    top.shows("Filter: COMPILATIONreq");
    top.press(ESCAPE);
    top.hides("Filter");

    top.press("3");
    top.shows("comp/s");
    top.press("\r");
    top.shows("Client 1 › Sent by clients");
    top.shows("VM_");

    top.screen.lock().screen_mut().set_size(40, 160);
    tcsetwinsize(&top.terminal, size(160, 40)).unwrap();
    eventually("a taller screen", || top.lines()[39].contains("q quit").then_some(()));
    if SIZES_MEASURED {
        top.shows("mean");
    }
    // Reversed, the histogram in the cursor's row would hang from its top.
    eventually("a cursor that leaves the histogram out", || {
        let parser = top.screen.lock();
        let cells = (0..40 * 160).filter_map(|at| parser.screen().cell(at / 160, at % 160));
        let reversed = String::from_iter(cells.filter(|it| it.inverse()).map(|it| it.contents()));
        (reversed.contains('%') && !reversed.contains('█')).then_some(())
    });
    top.press("\x03");
    assert!(top.ended().success());
}

#[test]
fn losses_are_in_view_no_color_is_honoured_and_a_signal_gives_the_terminal_back() {
    let daemon = Daemon::start(&["--max-types", "3"]);
    daemon.replay(data("tiny/trace.tsv.gz"));
    let top = Top::start(&[&daemon.grpc()], &[("NO_COLOR", "1")]);
    top.shows("overflow row");
    assert!(!top.has_colour());
    top.process.signal(Signal::TERM);
    assert_eq!(top.ended().signal(), Some(Signal::TERM.as_raw()));
}

/// The address stays the same because a forwarder holds it.
#[test]
fn a_restart_is_a_gap_and_no_spike() {
    let [first, second] = [(); 2].map(|()| Daemon::start(&[]));
    second.replay(data("tiny/trace.tsv.gz"));
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, target) = (port.local_addr().unwrap(), Arc::new(Mutex::new(Some(first.grpc()))));
    let current = target.clone();
    thread::spawn(move || {
        for near in port.incoming().flatten() {
            let Some(Ok(far)) = current.lock().clone().map(std::net::TcpStream::connect) else {
                continue;
            };
            let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut from, mut to) in [(near, far), back] {
                thread::spawn(move || {
                    let _ = std::io::copy(&mut from, &mut to);
                    to.shutdown(std::net::Shutdown::Both)
                });
            }
        }
    });
    let top =
        Process::spawn(jitstat().args(["top", "--interval", "50ms", &format!("grpc://{address}")]));
    let printed = |words: &str| eventually(words, || top.stdout().contains(words).then_some(()));
    printed("Messages");
    *target.lock() = None;
    drop(first);
    printed("No reading, so these figures are old");
    *target.lock() = Some(second.grpc());
    let rows = eventually("rates of the new daemon", || {
        let text = top.stdout();
        let rows = Vec::from_iter(
            text.lines().filter_map(|line| line.strip_prefix("Messages")).map(numbers),
        );
        rows.contains(&vec![0.0, 3181.0]).then_some(rows)
    });
    assert!(rows.iter().all(|row| row.len() < 2 || row[0] == 0.0), "{rows:?}");
}

#[test]
fn a_stopped_daemon_is_soon_missed_and_its_backlog_is_no_spike() {
    let daemon = Daemon::start(&[]);
    let _traffic = paced_traffic(&daemon);
    let screen = Top::watching(&daemon);
    let blocks = Process::spawn(jitstat().args(["top", "--interval", "500ms", &daemon.grpc()]));
    let rates = |text: &str| {
        let rows = text.lines().filter_map(|line| line.strip_prefix("Messages")).map(numbers);
        Vec::from_iter(rows.filter(|row| row.len() == 2).map(|row| row[0]))
    };
    eventually("a rate", || rates(&blocks.stdout()).pop().filter(|&rate| rate > 0.0));

    daemon.process.signal(Signal::STOP);
    let stopped = Instant::now();
    screen.shows("these figures are old");
    let before = eventually("the warning", || {
        Some(blocks.stdout()).filter(|text| text.contains("these figures are old"))
    });
    assert!(stopped.elapsed().as_secs() < 10, "{:?}", stopped.elapsed());
    daemon.process.signal(Signal::CONT);
    screen.hides("these figures are old");
    let after = eventually("rates again", || {
        Some(rates(&blocks.stdout()[before.len()..])).filter(|rates| rates.len() > 2)
    });
    assert!(after.iter().all(|&rate| rate < 2.0 * PACED_RATE), "{after:?}");
}

#[test]
fn methods_are_cut_only_after_the_order_the_filter_and_the_client() {
    let run = BusyRun::start();
    for address in [run.daemon.grpc(), format!("http://{}", run.daemon.address("metrics"))] {
        let top = Top::start(&[&address], &[]);
        top.press("5/java.util.TreeMap\r");
        top.shows(LARGEST_METHOD);
        top.press("3/");
        top.press(&"\x7f".repeat("java.util.TreeMap".len()));
        top.press("client 2\r");
        top.shows("Filter: client 2 ");
        let numbers = top.lines().into_iter().filter(|it| it.starts_with(char::is_numeric));
        assert_eq!(Vec::from_iter(numbers.map(|line| line[..2].to_owned())), ["2 "]);
        top.press("\r");
        top.shows("Client 2 › Sent by clients");
        top.shows("VM_isInstanceOf");
        top.press("5");
        top.shows(&format!("Methods: {CHEAP_METHODS},"));
    }
}

#[test]
fn the_metrics_port_is_enough_and_tls_has_its_median_round_trip() {
    let capture = data("tls-1.2/capture.pcap.gz");
    // The command keeps the daemon up after the capture has ended.
    let flags = ["--capture", &capture, "--metrics", "127.0.0.1:0", "--", "cat"];
    let daemon = Daemon::spawn(jitstatd().args(flags).stdin(Stdio::piped()));
    let url = format!("http://{}", daemon.address("metrics"));
    let top = Top::start(&["--interval", "100ms", &url], &[]);
    // The JVMs' own tables count 1,183 and 1,178 messages.
    eventually("all messages", || (top.numbers("Messages") == [0.0, 2361.0]).then_some(()));
    let block = run(jitstat().args(["top", "--count", "1", "--interval", "1ms", &url])).success();
    let summary = run(jitstat().args(["report", &capture])).success();
    let median = summary.lines().find_map(|line| line.strip_prefix("Time: "));
    assert_eq!(block.contains("median"), SIZES_MEASURED, "{block}");
    if SIZES_MEASURED {
        assert!(block.contains(median.unwrap()), "{block}");
        top.shows(median.unwrap());
    }

    let small = ["top", "--max-snapshot-size", "100", &url];
    run(jitstat().args(small)).refused("--max-snapshot-size");
    drop(daemon);
    top.shows("these figures are old");
    run(jitstat().args(["top", &url])).refused("give the address of --metrics");
}

#[test]
fn the_metrics_port_sends_only_the_scope_that_is_asked_for() {
    let run = BusyRun::start();
    let url = format!("http://{}/snapshot?scope=", run.daemon.address("metrics"));
    let get = |scope| ureq::get(format!("{url}{scope}")).config().proxy(None).build().call();
    let rows_of_two_clients = ["client-totals", "2"].map(|scope| {
        let json = get(scope).unwrap().into_body().into_reader();
        let snapshot: Snapshot = serde_json::from_reader(BufReader::new(json)).unwrap();
        [0, 1].map(|index| snapshot.clients[index].tally.from_client.as_ref().unwrap().types.len())
    });
    assert_eq!(rows_of_two_clients, [[1, 1], [1, 2]]);
    assert!(matches!(get("other"), Err(ureq::Error::StatusCode(400))));
}

#[test]
fn the_notes_say_why_there_are_no_methods() {
    let daemon = Daemon::start(&[]);
    daemon.replay(data("tiny/trace.tsv.gz"));
    let top = Top::watching(&daemon);
    top.press("h");
    top.shows("--inspect");
}

#[test]
fn without_a_terminal_each_interval_is_a_plain_block() {
    let daemon = Daemon::start(&[]);
    daemon.replay(data("tiny/trace.tsv.gz"));
    let address = format!("grpc://{}", daemon.grpc());
    let text =
        run(jitstat().args(["top", "--interval", "20ms", "--count", "3", &address])).success();
    let blocks = Vec::from_iter(text.split_terminator("\n\n"));
    assert!(blocks.len() == 3 && !text.contains('\x1b'), "{text}");
    for block in blocks {
        let messages = block.lines().find_map(|line| line.strip_prefix("Messages")).unwrap();
        assert_eq!(numbers(messages), [0.0, 3181.0], "{block}");
        assert!(block.contains(&address) && block.contains("Sent by clients"), "{block}");
    }
    run(jitstat().args(["top", "run.json"])).refused("`jitstat report` reads files");
}

#[test]
#[ignore = "needs root, and unshare and ip"]
fn it_watches_an_interface_without_a_daemon() {
    let script = r#"
        ip link set lo up || exit
        "$0" top --interface lo --interval 100ms | {
            read -r line && "$1" --wire --replay "$2" --server 38400 --mock-server 38400 &&
                grep -m 1 '^Messages.* 3,181$'
        }"#;
    let mut command = std::process::Command::new("unshare");
    command
        .args(["--net", "timeout", "150", "sh", "-c", script])
        .args(["jitstat", "client-sim"].map(crate::support::program_path));
    assert!(command.arg(data("tiny/trace.tsv.gz")).output().unwrap().status.success());
}

#[test]
fn a_lost_connection_is_a_failure() {
    let daemon = Daemon::start(&[]);
    let request = Message { client: 1, connection: 1, ..message("compilationRequest", 64) };
    record(&daemon, batch([request])).unwrap();
    daemon.snapshot_when(|snapshot| snapshot.open_connections == 0);
    let flags = ["top", "--count", "1", "--interval", "1ms", &daemon.grpc()];
    let block = run(jitstat().args(flags)).success();
    let failures = block.lines().find_map(|line| line.strip_prefix("Failures")).unwrap();
    assert_eq!(numbers(failures).last(), Some(&1.0), "{block}");
}

#[test]
fn a_terminal_without_a_size_is_taken_for_80_by_24() {
    let daemon = Daemon::start(&[]);
    let top = Top::on_terminal_of(size(0, 0), &[&daemon.grpc()], &[]);
    assert!(top.lines()[23].contains("q quit"));
}

#[test]
fn a_terminal_that_closes_without_a_signal_gives_2() {
    let (daemon, (mut terminal, device)) = (Daemon::start(&[]), pseudo_terminal());
    tcsetwinsize(&terminal, size(80, 24)).unwrap();
    let mut command = jitstat();
    command.args(["top", "--interval", "50ms", &daemon.grpc()]).env("TERM", "xterm");
    #[allow(unsafe_code)]
    // SAFETY: between fork and exec this makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
    let top = Process::spawn(command.stdin(device()).stdout(device()).stderr(device()));
    terminal.read_exact(&mut [0; 200]).unwrap();
    drop(terminal);
    top.wait().exited(2);
}
