//! Google's Python client, through the example reporter.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};

use jitstat_core::catalog::Outcome;

use crate::caller::row;
use crate::support::{Daemon, run};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
const VENV: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/grpcio");

fn python(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    run(command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped())).success()
}

/// Forwards one connection to the daemon, and returns how many bytes its requests had.
fn metered(daemon: &Daemon) -> (String, JoinHandle<usize>) {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), daemon.grpc());
    let address = listener.local_addr().unwrap().to_string();
    let forward = move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(target).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let mut sent = Vec::new();
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = io::Read::read(&mut &client, &mut buffer) {
                io::Write::write_all(&mut &server, &buffer[..length]).unwrap();
                sent.extend(&buffer[..length]);
            }
            let _ = server.shutdown(Shutdown::Both);
            data_bytes(&sent)
        })
    };
    (address, thread::spawn(forward))
}

/// Those in HTTP/2's DATA frames. How many pings and window updates there are depends on timing.
fn data_bytes(sent: &[u8]) -> usize {
    const DATA: u8 = 0;
    let mut frames = sent.strip_prefix(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    let mut bytes = 0;
    while let Some((&[a, b, c, kind, ..], rest)) = frames.split_first_chunk::<9>() {
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        if kind == DATA {
            bytes += length;
        }
        frames = &rest[length..];
    }
    bytes
}

#[test]
#[ignore = "needs python3-venv, and pip's access to grpcio"]
fn the_example_reporter_records_with_and_without_gzip() {
    let interpreter = format!("{VENV}/bin/python");
    python("python3", &["-m", "venv", VENV]);
    let requirements = format!("{EXAMPLES}/requirements.txt");
    python(&interpreter, &["-m", "pip", "install", "--quiet", "-r", &requirements]);

    let [plain, compressed] = [&[][..], &["--gzip"]].map(|flags| {
        let daemon = Daemon::start(&[]);
        let (reporter, (address, sent)) = (format!("{EXAMPLES}/reporter.py"), metered(&daemon));
        let output = python(&interpreter, &[&[&*reporter, &address], flags].concat());
        assert_eq!(output, "800 messages were counted\n");

        let snapshot = daemon.snapshot();
        assert_eq!((row(&snapshot, "SourceBlob").count, snapshot.losses.len()), (300, 0));
        let compilations = snapshot.total.compilations.unwrap();
        let ended = |wanted| compilations.ended_where(|outcome, _| outcome == wanted).count;
        assert_eq!((ended(Outcome::Code), ended(Outcome::Failure)), (95, 5));
        assert_eq!(snapshot.total.timing.unwrap().queries["FetchSource"].wait_us.sum, 300 * 250);
        sent.join().unwrap()
    });
    assert!(compressed < plain * 3 / 4, "gzip sent {compressed} bytes, against {plain}");
}
