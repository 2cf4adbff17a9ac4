//! Writes lines that hold a serial number into files and pipes that misbehave.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jitstat_core::catalog::Naming;
use jitstat_core::conversation::Event;
use jitstat_core::formats::encoder::{Encoder, FileMark, RecordCounts, RecordSink};
use jitstat_core::observation::{Observation, Sender, Source};
use jitstat_core::recorder::{
    Limits, Origin, RecordedConnection, RecordedMessage, Recorder, TypeTable,
};
use jitstat_core::snapshot::Loss;
use jitstat_core::time::Timestamp;

use super::{Destination, RecordWriter, WriterLimits};
use crate::{clock, unpack};

/// Far more than a pipe and the smallest quota hold together.
const MANY: u64 = 100_000;

struct Serials(u64);

impl Encoder for Serials {
    fn message(&mut self, _: &RecordedMessage<'_>, sink: &mut dyn RecordSink) {
        self.0 += 1;
        sink.records(1, &format!("{:07}\n", self.0));
    }

    fn event(
        &mut self,
        _: &RecordedConnection,
        _: Event<'_>,
        _: Option<Timestamp>,
        _: &TypeTable,
        _: &mut dyn RecordSink,
    ) {
    }

    fn stop(&mut self, _: Option<Timestamp>, _: &mut dyn RecordSink) {}

    fn mark(&self, mark: FileMark<'_>) -> String {
        match mark {
            FileMark::GapBegins => "gap\n".to_owned(),
            FileMark::GapEnds { lost } => format!("lost {lost}\n"),
            FileMark::Missed | FileMark::Cut(_) => String::new(),
            FileMark::End(RecordCounts { produced, written, lost }) => {
                format!("end {produced} {written} {lost}\n")
            }
        }
    }
}

struct Writing {
    recorder: Arc<Recorder>,
    writer: Arc<RecordWriter>,
}

impl Writing {
    fn start(path: &Path, file_size: u64, stall_timeout: Duration) -> Self {
        let (recorder, destination) =
            (Recorder::new(Limits::default()), Destination::create(path).unwrap());
        let limits =
            WriterLimits { quota: 0, file_size, stall_timeout, live_since: Some(clock::now()) };
        let writer = RecordWriter::start(
            &recorder,
            Box::new(Serials(0)),
            Loss::TraceRecords,
            destination,
            limits,
        );
        Self { writer: writer.unwrap(), recorder }
    }

    fn send(&self, source: Source, time_us: u64, count: u64) {
        let numbering = Naming::default().unstated(None);
        let mut feed = self.recorder.feed(Origin { source, numbering, address: None });
        let message = Observation {
            time: Some(Timestamp(time_us)),
            ..Observation::new(Sender::Client, 0, 1)
        };
        (0..count).for_each(|_| feed.hand_over(&message));
    }

    fn finish(&self, abandon_after: Option<Duration>) -> io::Result<()> {
        self.writer.close();
        if !self.writer.wait(abandon_after.unwrap_or(Duration::MAX)) {
            self.writer.abandon();
            self.writer.wait(Duration::MAX);
        }
        self.writer.result()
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
        let run = Writing::start(&path, u64::MAX, Duration::MAX);
        run.send(source, clock::now().0, MANY);
        let reader = thread::spawn(|| read(File::open(path).unwrap()));
        run.send(source, clock::now().0, MANY);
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
    let run = Writing::start(&path, u64::MAX, Duration::from_millis(20));
    let unread = File::open(&path).unwrap();
    run.send(Source::Capture, 0, MANY);
    let error = run.finish(Some(Duration::from_millis(20))).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert_eq!(serials_in(&read(unread)) + run.lost(), MANY);
}

#[test]
fn a_pipe_that_never_gets_a_reader_loses_everything() {
    let folder = tempfile::tempdir().unwrap();
    let run = Writing::start(&fifo(folder.path()), u64::MAX, Duration::MAX);
    run.send(Source::Relay, 0, 10);
    assert!(run.finish(Some(Duration::ZERO)).unwrap_err().to_string().contains("nobody read it"));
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
        let run = Writing::start(&path, limit, Duration::MAX);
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
    let run = Writing::start(Path::new("/dev/full"), u64::MAX, Duration::MAX);
    run.send(Source::Capture, 0, MANY);
    assert_eq!(run.finish(None).unwrap_err().kind(), io::ErrorKind::StorageFull);
    assert_eq!(run.lost(), MANY);
}

#[test]
fn a_partly_filled_buffer_is_written_without_further_traffic() {
    let folder = tempfile::tempdir().unwrap();
    let path = fifo(folder.path());
    let run = Writing::start(&path, u64::MAX, Duration::MAX);
    let (mut reader, mut line) = (File::open(&path).unwrap(), [0; 8]);
    run.send(Source::Relay, 0, 1);
    reader.read_exact(&mut line).unwrap();
    assert_eq!(&line, b"0000001\n");
    run.finish(None).unwrap();
}
