//! Compilers other than OpenJ9, which have names of their own.

use jitstat_core::catalog::{FailureReason, Outcome};
use jitstat_core::snapshot::Snapshot;
use jitstat_core::time::Micros;
use jitstatd::grpc::proto::header::Numbering;
use jitstatd::grpc::proto::message::Type;
use jitstatd::grpc::proto::{Header, Message, RecordRequest, Role, Sender, TypeNames};
use tonic::Code;

use super::raw::assert_status;
use crate::caller::{Stream, batch, block_on, message, record};
use crate::support::{Daemon, jitstat, run};

const ROLES: [(&str, Role); 5] = [
    ("CompileRequest", Role::Request),
    ("Binary", Role::Code),
    ("Error", Role::Failure),
    ("Cancel", Role::Interruption),
    ("Bye", Role::Close),
];

fn from_client(name: &str, time_us: u64) -> Message {
    Message { client: 7, connection: 1, time_us: Some(time_us), ..message(name, 100) }
}

fn from_server(name: &str, time_us: u64) -> Message {
    Message { sender: Sender::Server.into(), ..from_client(name, time_us) }
}

fn header() -> Header {
    let roles = ROLES.map(|(name, role)| (name.to_owned(), role.into()));
    Header { numbering: None, roles: roles.into() }
}

fn with_roles(messages: impl IntoIterator<Item = Message>) -> RecordRequest {
    RecordRequest { header: Some(header()), ..batch(messages) }
}

/// Sends each request on a stream of its own, to its end.
fn recorded(requests: impl IntoIterator<Item = RecordRequest>) -> (Daemon, Snapshot) {
    let daemon = Daemon::start(&[]);
    for request in requests {
        record(&daemon, request).unwrap();
    }
    let snapshot = daemon.snapshot_when(|snapshot| snapshot.open_connections == 0);
    (daemon, snapshot)
}

fn ended(snapshot: &Snapshot, wanted: Outcome) -> u64 {
    snapshot.total.compilations.as_ref().unwrap().ended_where(|outcome, _| outcome == wanted).count
}

#[track_caller]
fn assert_note(snapshot: &Snapshot, words: &str) {
    assert!(snapshot.notes.iter().any(|note| note.contains(words)), "{:?}", snapshot.notes);
}

#[test]
fn the_clients_next_message_answers_a_query_whatever_its_type() {
    let (_, snapshot) = recorded([with_roles([
        from_client("CompileRequest", 0),
        from_server("FetchSource", 10),
        from_client("SourceBlob", 310),
        from_server("Binary", 400),
    ])]);
    let waits = &snapshot.total.timing.as_ref().unwrap().queries["FetchSource"].wait_us;
    assert_eq!((waits.count, waits.sum), (1, 300));
    assert!(snapshot.notes.is_empty(), "{:?}", snapshot.notes);
}

#[test]
fn declared_roles_hold_for_types_given_by_name_and_by_id() {
    let names = ROLES.map(|(name, _)| name.to_owned());
    let messages = [
        from_client("CompileRequest", 0),
        from_server("Binary", 1),
        from_client("CompileRequest", 2),
        from_server("Error", 3),
        from_client("CompileRequest", 4),
        from_client("Cancel", 5),
        from_client("CompileRequest", 6),
        from_client("Bye", 7),
    ];
    let numbered = messages.clone().map(|message| {
        let named = |name: &String| Some(Type::TypeName(name.clone())) == message.r#type;
        let id = names.iter().position(named).unwrap() as u32;
        Message { r#type: Some(Type::TypeId(id)), ..message }
    });
    let numbering = Some(Numbering::TypeNames(TypeNames { names: names.into() }));
    let by_id = RecordRequest { header: Some(Header { numbering, ..header() }), ..batch(numbered) };
    for request in [with_roles(messages), by_id] {
        let daemon = Daemon::start(&[]);
        let snapshot = block_on(async {
            let mut stream = Stream::to(&daemon.grpc()).await;
            stream.send(request).await.unwrap();
            std::thread::scope(|scope| scope.spawn(|| daemon.snapshot()).join().unwrap())
        });
        let outcomes =
            [Outcome::Code, Outcome::Failure, Outcome::Interruption, Outcome::ConnectionLost];
        assert_eq!(outcomes.map(|outcome| ended(&snapshot, outcome)), [1; 4]);
        assert_eq!(snapshot.total.compilations.unwrap().requests(), 4);
    }
}

#[test]
fn every_role_survives_a_trace_and_its_replay() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("run.tsv").display().to_string();
    let mut request = with_roles([
        from_client("CompileRequest", 0),
        from_server("compilationCode", 1),
        from_client("SourceBlob", 2),
        Message { status: Some(33), ..from_server("Error", 3) },
        from_client("CompileRequest", 4),
        from_client("Cancel", 5),
        from_client("CompileRequest", 6),
        from_client("Bye", 7),
        from_server("Binary", 8),
    ]);
    let roles = &mut request.header.as_mut().unwrap().roles;
    roles.insert("compilationCode".to_owned(), Role::Query.into());
    let daemon = Daemon::start(&["--record", &trace]);
    record(&daemon, request).unwrap();
    daemon.stop().success();

    let daemon = Daemon::start(&[]);
    daemon.replay(&trace);
    for snapshot in
        [crate::traces::read(crate::traces::text_of(&trace)).unwrap(), daemon.snapshot()]
    {
        let outcomes =
            [Outcome::Code, Outcome::Failure, Outcome::Interruption, Outcome::ConnectionLost];
        assert_eq!(outcomes.map(|outcome| ended(&snapshot, outcome)), [1; 4]);
        assert_eq!(snapshot.total.timing.unwrap().queries["compilationCode"].wait_us.sum, 1);
        let failures = snapshot.total.compilations.unwrap().failures;
        assert_eq!(failures, [(FailureReason::OtherStatus, 1)].into());
    }
}

#[test]
fn without_roles_a_note_says_how_to_declare_them() {
    let report = |request| {
        let (daemon, _) = recorded([request]);
        run(jitstat().args(["report", &format!("grpc://{}", daemon.grpc())])).success()
    };
    let messages = [from_client("CompileRequest", 0), from_server("Binary", 9)];
    assert!(report(batch(messages.clone())).contains("roles"));
    assert!(!report(with_roles(messages)).contains("roles"));
}

#[test]
fn a_role_that_is_none_is_refused() {
    let header = Header { numbering: None, roles: [("Compile".to_owned(), 0)].into() };
    let status = record(&Daemon::start(&[]), RecordRequest { header: Some(header), ..batch([]) });
    assert_status(&status.unwrap_err(), Code::InvalidArgument, "the role of \"Compile\" is 0");
}

#[test]
fn compilations_that_overlap_on_a_connection_are_not_lost() {
    let requests = (0..4).map(|time| from_client("CompileRequest", time));
    let results = (4..8).map(|time| from_server("Binary", time));
    let (_, snapshot) = recorded([with_roles(requests.chain(results))]);
    assert_eq!(
        (ended(&snapshot, Outcome::Code), ended(&snapshot, Outcome::ConnectionLost)),
        (4, 0)
    );
    assert_note(&snapshot, "overlap");
}

#[test]
fn a_request_and_its_result_in_separate_calls_get_a_note() {
    let (_, snapshot) = recorded([
        with_roles([from_client("CompileRequest", 0)]),
        with_roles([from_server("Binary", 5)]),
    ]);
    assert_note(&snapshot, "in one call");
}

#[test]
fn statuses_and_versions_of_openj9_are_not_assumed() {
    let failing = |request: &str, failure: &str| {
        [33, 52].map(|status| {
            [from_client(request, 0), Message { status: Some(status), ..from_server(failure, 0) }]
        })
    };
    let no_header = batch(failing("compilationRequest", "compilationFailure").concat());
    for request in [no_header, with_roles(failing("CompileRequest", "Error").concat())] {
        let (daemon, snapshot) = recorded([request]);
        let compilations = snapshot.total.compilations.unwrap();
        assert_eq!(compilations.failures, [(FailureReason::OtherStatus, 2)].into());
        let report =
            run(jitstat().args(["report", &format!("grpc://{}", daemon.grpc())])).success();
        for assumed in ["mismatch", "memory", "Java 17", "1.105"] {
            assert!(!report.contains(assumed), "{assumed}: {report}");
        }
    }
}

#[test]
fn spans_and_starts_follow_the_reporters_times() {
    const MINUTE: u64 = 60_000_000;
    let compilation = |minute: u64| {
        let start = minute * MINUTE;
        [from_client("CompileRequest", start), from_server("Binary", start + 1000 * (minute + 1))]
    };
    let (_, snapshot) = recorded([with_roles((0..=60).flat_map(compilation))]);
    assert_eq!(snapshot.clients[0].seen.unwrap().duration(), Micros(60 * MINUTE + 61_000));
    let slowest = snapshot.total.timing.unwrap().slowest;
    assert_eq!(slowest[0].start.since(slowest[1].start), Micros(MINUTE));
}

#[test]
fn a_compilation_in_flight_at_shutdown_stays_in_flight() {
    let daemon = Daemon::start(&["--format", "json"]);
    block_on(async {
        let mut stream = Stream::to(&daemon.grpc()).await;
        stream.send(with_roles([from_client("CompileRequest", 0)])).await.unwrap();
        daemon.process.signal(crate::support::Signal::TERM);
        assert_eq!(stream.acknowledgements.message().await.unwrap_err().code(), Code::Unavailable);
    });
    let snapshot: Snapshot = serde_json::from_str(&daemon.process.wait().success()).unwrap();
    assert_eq!(ended(&snapshot, Outcome::ConnectionLost), 0);
    assert_eq!(snapshot.total.compilations.unwrap().in_flight, 1);
}
