//! Intervals of a daemon's run: how they subtract and add up, and clock times.

use std::fs;

use jitstat_core::snapshot::Snapshot;
use tempfile::TempDir;

use crate::support::{Daemon, Finished, Signal, data, jitstat, run};
use crate::traces::text_of;

const TINY: &str = "tiny/trace.tsv.gz";
const TINY_MESSAGES: u64 = 3181;

/// Runs `jitstat` in a folder of its own.
struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn run(&self, arguments: &str) -> Finished {
        let zone = "EST5EDT,M3.2.0,M11.1.0";
        run(jitstat().current_dir(&self.0).env("TZ", zone).args(arguments.split(' ')))
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(file), contents).unwrap();
    }

    fn save(&self, file: &str, report: &str) -> Snapshot {
        let json = self.run(&format!("report --format json {report}")).success();
        self.write(file, &json);
        serde_json::from_str(&json).unwrap()
    }

    fn merge(&self, file: &str, inputs: &str) -> Snapshot {
        self.run(&format!("merge --output {file} {inputs}")).success();
        self.save(file, file)
    }

    /// Saves a reading after more traffic.
    fn read(&self, file: &str, daemon: &Daemon) -> Snapshot {
        daemon.replay(data(TINY));
        self.save(file, &format!("grpc://{}", daemon.grpc()))
    }
}

#[test]
fn intervals_add_up_unless_they_overlap() {
    let (files, daemon) = (Workspace::new(), Daemon::start(&[]));
    let [.., whole] = ["0", "1", "2", "3"].map(|file| files.read(file, &daemon));
    files.save("monday", "--since 0 1");
    files.save("tuesday", "--since 1 2");
    files.save("wednesday", "--since 2 3");

    let with_hole = files.merge("hole", "wednesday monday");
    assert_eq!(with_hole.total.messages(), 2 * TINY_MESSAGES);
    assert!(with_hole.why_partial()[0].contains("no merged interval holds the time from"));
    let sum = files.merge("sum", "hole 0 tuesday");
    assert_eq!(sum.total.messages(), 4 * TINY_MESSAGES);
    assert_eq!((sum.span, &sum.runs, sum.why_partial()), (whole.span, &whole.runs, vec![]));

    for overlapping in ["monday monday", "monday 1", "hole 2", "sum tuesday"] {
        files.run(&format!("merge --output - {overlapping}")).refused("count twice");
    }
    for unrelated in ["monday tuesday", "monday 3", "0 tuesday"] {
        files.run(&format!("report --since {unrelated}")).refused("not how the later one begins");
    }
}

#[test]
fn a_fleet_s_interval_holds_only_what_happened_in_it() {
    let (files, a, b) = (Workspace::new(), Daemon::start(&[]), Daemon::start(&[]));
    let run_of_b = files.read("b1", &b).runs.pop_first().unwrap();
    files.read("a1", &a);
    files.merge("earlier", "a1 b1");
    let newcomer = Daemon::start(&[]);
    for (file, daemon) in [("a2", &a), ("b2", &b), ("c", &newcomer)] {
        files.read(file, daemon);
    }
    files.merge("later", "a2 b2 c");
    assert_eq!(files.save("interval", "--since earlier later").total.messages(), 3 * TINY_MESSAGES);
    assert_eq!(files.merge("sum", "earlier interval").total.messages(), 5 * TINY_MESSAGES);

    files.run("report --since a1 later").refused(&run_of_b);
    files.run("report --since earlier a2").refused(&run_of_b);
}

#[test]
fn a_killed_daemon_s_successor_names_what_nobody_saw_and_keeps_to_its_limit() {
    let files = Workspace::new();
    let path = files.0.path().join("state").display().to_string();
    let first = Daemon::start(&["--snapshot", &path, "--resume", "--every", "50ms"]);
    first.replay(data(TINY));
    crate::support::eventually("a write", || {
        (files.save("kept", "state").total.messages() == TINY_MESSAGES).then_some(())
    });
    first.process.signal(Signal::KILL);
    first.process.wait();

    let second = Daemon::start(&["--snapshot", &path, "--resume", "--max-types", "10"]);
    let resumed = files.read("resumed", &second);
    assert_eq!(resumed.total.messages(), 2 * TINY_MESSAGES);
    assert!(resumed.total.tables().all(|(_, table)| table.types.len() <= 11));
    let summary = files.run("report resumed").success();
    assert!(
        summary
            .replace("\n   ", "")
            .lines()
            .take(4)
            .any(|line| line.contains("no daemon was watching")),
        "{summary}"
    );
}

#[test]
fn a_compilation_in_flight_gives_no_share_above_the_whole() {
    let files = Workspace::new();
    let row = |time, sender, name| format!("{time},1,1,{sender},{name},16\n");
    let request = |time| row(time, "client", "compilationRequest");
    let rest = |time| {
        let queries = (0..6).map(|n| row(time + n, ["server", "client"][n % 2], "VM_isStable"));
        queries.collect::<String>() + &row(time + 6, "server", "compilationCode")
    };
    let heading = "time_us,client,connection,sender,type,bytes\n";
    files.write("trace", [heading, &request(0), &rest(10), &request(20), &rest(30)].concat());
    files.save("earlier", "trace --to 5us");
    let summary = files.run("report --full --since earlier trace").success();
    assert!(summary.contains("asked by") && !summary.contains("200.0%"), "{summary}");
}

#[test]
fn from_and_to_take_clock_times() {
    let (files, trace) = (Workspace::new(), text_of(data(TINY)));
    // When the capture's first message was complete.
    files.write("dated", trace.replacen('\n', " start=2026-12-25T11:13:17.532121Z\n", 1));
    files.write("undated", &trace);
    files.write("capture", fs::read(data("tiny/capture.pcap.gz")).unwrap());
    let times = trace.lines().filter_map(|row| row.split('\t').next()?.parse::<u64>().ok());
    let inside = times.filter(|time| (467_879..1_467_879).contains(time)).count() as u64;
    assert!((100..TINY_MESSAGES - 100).contains(&inside), "{inside}");
    for bounds in [
        "--from 2026-12-25T11:13:18Z --to 2026-12-25T12:13:19+01:00",
        "--from 2026-12-25T06:13:18 --to 1467879us",
        "--from 6:13:18 --to 11:13:19Z",
    ] {
        for input in ["dated", "capture"] {
            let part = files.save("part", &format!("{input} {bounds}"));
            assert_eq!(part.total.messages(), inside, "{input} {bounds}");
        }
    }
    files.run("report undated --from 10:05").refused("does not state its start");
    files.run("report dated --from 2026-11-01T01:30").refused("twice or never");
    files.run("report dated --from 1005").refused("like 10:05");
    assert!(files.run("report dated --from 11:13").exited(0).stderr.contains("is local"));
}

#[test]
fn the_metrics_port_is_an_input() {
    let (files, daemon) = (Workspace::new(), Daemon::start(&["--metrics", "127.0.0.1:0"]));
    let (by_grpc, port) = (files.read("grpc", &daemon), daemon.address("metrics"));
    for url in ["", "/", "/metrics"].map(|path| format!("http://{port}{path}")) {
        assert!(files.save("http", &url).total == by_grpc.total, "{url}");
    }
    files.run(&format!("report http://{port}/other")).refused("no /snapshot");
    files.run(&format!("report http://{port} --max-snapshot-size 1KiB")).refused("larger than");
    files.run(&format!("report http://{}", daemon.grpc())).refused("grpc://ADDR");
}
