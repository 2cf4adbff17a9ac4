//! Spools lines that hold a serial number into files and pipes that misbehave.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::*;
use crate::catalog::Naming;
use crate::files::unpack;
use crate::observation::{Observation, Sender};
use crate::stats::{Limits, Origin};

/// Far more than a pipe and the smallest quota hold together.
const MANY: u64 = 100_000;

struct Serials(u64);

impl Collector for Serials {
    type Entry = u64;
    const LOSS: Loss = Loss::TraceRecords;

    fn message(&mut self, _event: &Event<'_>, queue: &mut Queue<u64>) {
        self.0 += 1;
        queue.push(self.0, 1, 0);
    }

    fn closed(&mut self, _connection: u64, _queue: &mut Queue<u64>) {}
}

struct Lines;

impl Layout<u64> for Lines {
    fn write(&mut self, slot: Slot<u64>, sink: &mut Sink) {
        match slot {
            Slot::Entry(serial) => sink.append(1, |text| writeln!(text, "{serial:07}")),
            Slot::Exhausted { .. } => sink.append(0, |text| writeln!(text, "gap")),
            Slot::Restored { lost, .. } => sink.append(0, |text| writeln!(text, "lost {lost}")),
        }
    }

    fn finish(&mut self, _sink: &mut Sink) {}

    fn ending(&self, Counts { produced, written, lost }: Counts) -> String {
        format!("end {produced} {written} {lost}\n")
    }
}

struct Run {
    recorder: Arc<Recorder>,
    writer: Arc<dyn Writer>,
}

impl Run {
    fn start(path: &Path, limit: u64, patience: Duration) -> Self {
        let recorder = Recorder::new(Limits::default());
        let sink = Sink::new(Output::create(path).unwrap(), limit);
        let quota = Quota { bytes: 0, patience, live_since_us: Some(clock::now_us()) };
        Self { writer: start(&recorder, Serials(0), Lines, sink, quota).unwrap(), recorder }
    }

    fn send(&self, source: Source, time_us: u64, count: u64) {
        let numbering = Naming::default().unstated(None);
        let mut feed = self.recorder.feed(Origin { source, numbering, address: None });
        let message =
            Observation { time_us: Some(time_us), ..Observation::new(Sender::Client, 0, 1) };
        feed.record(&vec![message; count as usize]);
    }

    fn finish(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.writer.close(deadline);
        self.writer.wait(None)
    }

    fn lost(&self) -> u64 {
        self.recorder.losses().get(Loss::TraceRecords)
    }
}

fn fifo(folder: &Path) -> PathBuf {
    let path = folder.join("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

fn read(mut input: impl Read) -> String {
    let mut text = String::new();
    input.read_to_string(&mut text).unwrap();
    text
}

/// Checks that each marked gap is as long as it says, and returns the number of serials.
fn serials_in(text: &str) -> u64 {
    assert!(text.ends_with('\n'));
    let (mut last, mut count) = (0, 0);
    for line in text.lines().filter(|line| *line != "gap" && !line.starts_with("end")) {
        if let Some(lost) = line.strip_prefix("lost ") {
            last += lost.parse::<u64>().unwrap();
        } else {
            (last, count) = (last + 1, count + 1);
            assert_eq!(line, format!("{last:07}"));
        }
    }
    count
}

#[test]
fn live_traffic_never_waits_for_a_pipe_and_each_gap_is_exact() {
    for source in [Source::Relay, Source::Capture] {
        let folder = tempfile::tempdir().unwrap();
        let path = fifo(folder.path());
        let run = Run::start(&path, u64::MAX, Duration::MAX);
        run.send(source, clock::now_us(), MANY);
        let reader = thread::spawn(|| read(File::open(path).unwrap()));
        run.send(source, clock::now_us(), MANY);
        run.finish(None).unwrap();

        let (text, lost) = (reader.join().unwrap(), run.lost());
        assert!(lost > 0);
        assert_eq!(text.matches("gap").count(), text.matches("lost").count());
        assert_eq!(serials_in(&text) + lost, 2 * MANY);
        assert!(text.ends_with(&format!("end {} {} {lost}\n", 2 * MANY, 2 * MANY - lost)));
    }
}

#[test]
fn a_pipe_that_stays_unread_ends_at_the_deadline_with_whole_records() {
    let folder = tempfile::tempdir().unwrap();
    let path = fifo(folder.path());
    let run = Run::start(&path, u64::MAX, Duration::from_millis(200));
    let unread = File::open(&path).unwrap();
    run.send(Source::Capture, 0, MANY);
    let error = run.finish(Some(Instant::now() + Duration::from_millis(200))).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert_eq!(serials_in(&read(unread)) + run.lost(), MANY);
}

#[test]
fn a_pipe_that_never_gets_a_reader_loses_everything() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::start(&fifo(folder.path()), u64::MAX, Duration::MAX);
    run.send(Source::Relay, 0, 10);
    assert!(run.finish(Some(Instant::now())).unwrap_err().to_string().contains("nobody read it"));
    assert_eq!(run.lost(), 10);
}

#[test]
fn the_limit_stops_at_a_whole_record_and_a_recording_loses_nothing_below_it() {
    let folder = tempfile::tempdir().unwrap();
    let fits = MANY * 8 + 1024;
    for (name, limit, complete) in [
        ("plain", fits, true),
        ("plain", fits - 1, false),
        ("plain", 4096, false),
        ("packed.gz", fits / 2, true),
        ("packed.gz", 4096, false),
    ] {
        let path = folder.path().join(name);
        let run = Run::start(&path, limit, Duration::MAX);
        run.send(Source::Capture, 0, MANY);
        run.finish(None).unwrap();
        let text = read(unpack::open(&path).unwrap());
        assert!(fs::metadata(&path).unwrap().len() <= limit);
        assert_eq!(run.lost() == 0, complete, "{name} {limit}");
        assert_eq!(serials_in(&text) + run.lost(), MANY);
        assert!(text.ends_with(&format!(" {}\n", run.lost())));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_loses_every_record() {
    let run = Run::start(Path::new("/dev/full"), u64::MAX, Duration::MAX);
    run.send(Source::Capture, 0, MANY);
    assert_eq!(run.finish(None).unwrap_err().kind(), io::ErrorKind::StorageFull);
    assert_eq!(run.lost(), MANY);
}

#[test]
fn a_partly_filled_buffer_is_written_without_further_traffic() {
    let folder = tempfile::tempdir().unwrap();
    let path = fifo(folder.path());
    let run = Run::start(&path, u64::MAX, Duration::MAX);
    let (mut reader, mut line) = (File::open(&path).unwrap(), [0; 8]);
    run.send(Source::Relay, 0, 1);
    reader.read_exact(&mut line).unwrap();
    assert_eq!(&line, b"0000001\n");
    run.finish(None).unwrap();
}
