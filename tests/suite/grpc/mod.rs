//! The gRPC API.

mod access;
mod compilers;
mod limits;
mod python;
mod raw;
mod specification;
mod stalls;

use jitstat_core::observation::Level;
use jitstat_core::snapshot::{Loss, SIZES_MEASURED, Scope, Snapshot};
use jitstatd::grpc::client::SnapshotClient;
use jitstatd::grpc::proto::header::Numbering;
use jitstatd::grpc::proto::message::{Size, Type};
use jitstatd::grpc::proto::{
    GetSnapshotRequest, Header, Message, OpenJ9, RecordRequest, TypeNames,
};
use jitstatd::tls::TlsFlags;
use tonic::Code;

use crate::caller::{Stream, batch, block_on, connect, message, record, row};
use crate::support::Daemon;

fn by_id(numbering: Numbering, ids: &[u32]) -> RecordRequest {
    let messages =
        ids.iter().map(|&id| Message { r#type: Some(Type::TypeId(id)), ..message("", 16) });
    RecordRequest {
        header: Some(Header { numbering: Some(numbering), ..Header::default() }),
        ..batch(messages)
    }
}

fn openj9(protocol: &str, release: &str, java: u32) -> Numbering {
    Numbering::Openj9(OpenJ9 { protocol: protocol.into(), release: release.into(), java })
}

#[test]
fn batches_are_acknowledged_in_order_and_can_be_read_back() {
    let daemon = Daemon::start(&[]);
    let response = block_on(async {
        let mut client = connect(&daemon.grpc()).await;
        let mut stream = Stream::open(&client).await.unwrap();
        let payload =
            Message { size: Some(Size::Payload(vec![0; 30].into())), ..message("ping", 0) };
        let mut acknowledged = Vec::new();
        for request in
            [batch([message("ping", 10), payload]), batch([]), batch([message("ping", 20)])]
        {
            let acknowledgement = stream.send(request).await.unwrap();
            acknowledged.push((acknowledgement.batches, acknowledgement.messages));
        }
        assert_eq!(acknowledged, [(1, 2), (2, 2), (3, 3)]);
        client.get_snapshot(GetSnapshotRequest::default()).await.unwrap().into_inner()
    });
    let [ping] = &response.types[..] else { panic!("{response:?}") };
    assert_eq!((&*ping.type_name, ping.count), ("ping", 3));
    let sizes = ping.sizes.map(|sizes| (sizes.sum, sizes.min, sizes.p50, sizes.max, sizes.stddev));
    assert_eq!(sizes, SIZES_MEASURED.then_some((60, Some(10), Some(20), Some(30), Some(10.0))));
}

#[test]
fn streams_with_different_numberings_are_added_by_name() {
    let daemon = Daemon::start(&["--format", "openj9"]);
    record(&daemon, by_id(openj9("", "0.20", 8), &[5])).unwrap();
    record(&daemon, by_id(openj9("1.38", "", 11), &[6])).unwrap();
    record(&daemon, by_id(openj9("1.89", "", 17), &[8, 999])).unwrap();
    let own = TypeNames { names: ["hello", "", "compilationRequest"].map(String::from).into() };
    record(&daemon, by_id(Numbering::TypeNames(own), &[0, 1, 2])).unwrap();

    let snapshot = daemon.snapshot();
    let types = &snapshot.total.from_client.as_ref().unwrap().types;
    let counts: Vec<_> = types.iter().map(|(name, row)| (&**name, row.count)).collect();
    assert_eq!(counts, [("#0001", 1), ("#0999", 1), ("compilationRequest", 4), ("hello", 1)]);
    let finished = daemon.stop().exited(0);
    assert!(finished.stdout.contains("\n#0008       4\t"), "{}", finished.stdout);
    assert!(
        finished.stderr.contains("ids are those of the newest, OpenJ9 0.56"),
        "{}",
        finished.stderr
    );
}

#[test]
fn a_bad_batch_is_refused_whole_and_what_was_acknowledged_stays() {
    let good = || message("good", 16);
    let second = |bad| batch([good(), bad]);
    let cases = [
        (second(Message { sender: 0, ..good() }), "message 2: sender is 0"),
        (second(Message { sender: -7, ..good() }), "message 2: sender is -7"),
        (second(message("(overflow)", 16)), "(overflow)"),
        (second(Message { r#type: None, ..good() }), "message 2: it has no type"),
        (second(Message { r#type: Some(Type::TypeId(65_536)), ..good() }), "type_id is 65536"),
        (second(Message { size: None, ..good() }), "message 2: it has no size"),
        (second(message("good", 1 << 32)), "declared_size is 4294967296"),
        (second(message("", 16)), "1 to 256 bytes"),
        (second(message(&"x".repeat(257), 16)), "1 to 256 bytes"),
        (by_id(openj9("1.89", "", 8), &[8]), "only a stream's first request"),
    ];
    let (daemon, count) = (Daemon::start(&[]), cases.len() as u64);
    for (request, expected) in cases {
        let status = block_on(async {
            let mut stream = Stream::to(&daemon.grpc()).await;
            stream.send(batch([good()])).await.unwrap();
            stream.send(request).await.unwrap_err()
        });
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(
            status.message().starts_with("batch 2 was not counted")
                && status.message().contains(expected),
            "{status}"
        );
    }
    let status = record(&daemon, by_id(openj9("new", "", 8), &[8])).unwrap_err();
    assert!(status.message().contains("\"new\" is not a protocol version"), "{status}");

    let snapshot = daemon.snapshot();
    assert_eq!((snapshot.total.messages(), row(&snapshot, "good").count), (count, count));
    assert_eq!(snapshot.lost(Loss::RefusedRequests), count + 1);
}

#[test]
fn a_users_name_stays_a_name_or_is_refused() {
    let daemon = Daemon::start(&[]);
    for name in ["(overflow)", "#0008"] {
        let names = Numbering::TypeNames(TypeNames { names: vec![name.into()] });
        let status = record(&daemon, by_id(names, &[0])).unwrap_err();
        raw::assert_status(&status, Code::InvalidArgument, &format!("the name {name} is kept"));
    }
    record(&daemon, batch(["#8", "#+0"].map(|name| message(name, 16)))).unwrap();
    let types = daemon.snapshot().total.from_client.unwrap().types;
    assert_eq!(types.keys().map(|name| &**name).collect::<Vec<_>>(), ["#+0", "#8"]);
}

#[test]
fn a_level_of_a_later_release_counts_as_unknown() {
    let daemon = Daemon::start(&[]);
    let request = |level| Message { level, ..message("compilationRequest", 16) };
    record(&daemon, batch([3, 99, -1].map(request))).unwrap();
    let requested = daemon.snapshot().total.compilations.unwrap().requested;
    assert_eq!(requested, [(Level::Warm, 1), (Level::Unknown, 2)].into());
}

#[test]
fn a_watcher_gets_only_its_scope_over_one_connection() {
    let daemon = Daemon::start(&["--tracepoints", "connection"]);
    record(&daemon, batch(["a", "b"].map(|name| Message { client: 5, ..message(name, 16) })))
        .unwrap();
    let mut watcher = SnapshotClient::new(&daemon.grpc(), &TlsFlags::default(), u64::MAX).unwrap();
    let rows_of_clients =
        [Scope::Totals, Scope::ClientTotals, Scope::Client(1), Scope::Client(2), Scope::All].map(
            |scope| {
                let snapshot: Snapshot =
                    serde_json::from_str(&watcher.fetch_json(scope).unwrap()).unwrap();
                assert_eq!(snapshot.total.messages(), 2);
                let tables = snapshot.clients.iter().flat_map(|client| &client.tally.from_client);
                tables
                    .flat_map(|table| table.types.values().map(|row| row.count))
                    .collect::<Vec<_>>()
            },
        );
    assert_eq!(rows_of_clients, [vec![], vec![2], vec![1, 1], vec![2], vec![1, 1]]);
    let log = daemon.stop().stderr;
    assert_eq!(log.matches("[11]").count(), 2, "{log}");
    assert!(watcher.fetch_json(Scope::All).is_err());
    let error = watcher.fetch_json(Scope::All).unwrap_err();
    assert!(!error.to_string().contains("broke"), "it did not try to connect anew: {error}");
}

#[test]
fn the_health_service_says_serving() {
    use tonic_health::pb::HealthCheckRequest;
    use tonic_health::pb::health_check_response::ServingStatus;
    use tonic_health::pb::health_client::HealthClient;

    let daemon = Daemon::start(&[]);
    block_on(async {
        let mut health = HealthClient::new(raw::channel(&daemon).await);
        for service in ["", "jitstat.v1.Statistics"] {
            let response =
                health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
            assert_eq!(response.get_ref().status(), ServingStatus::Serving);
        }
    });
}
