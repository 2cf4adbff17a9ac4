//! The gRPC API.

mod access;
mod limits;

use jitstatd::internal::source::grpc::proto::header::Numbering;
use jitstatd::internal::source::grpc::proto::message::{Size, Type};
use jitstatd::internal::source::grpc::proto::{
    GetSnapshotRequest, Header, Message, OpenJ9, RecordRequest, TypeNames,
};
use jitstatd::internal::stats::{Loss, SIZES_MEASURED};
use tonic::Code;

use crate::caller::{Stream, batch, block_on, connect, message, record, row};
use crate::support::{Daemon, run};

fn by_id(numbering: Numbering, ids: &[u32]) -> RecordRequest {
    let messages =
        ids.iter().map(|&id| Message { r#type: Some(Type::TypeId(id)), ..message("", 16) });
    RecordRequest { header: Some(Header { numbering: Some(numbering) }), ..batch(messages) }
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
        (second(Message { level: 99, ..good() }), "message 2: level is 99"),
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
fn the_health_service_says_serving() {
    use tonic_health::pb::health_check_response::ServingStatus;
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    let daemon = Daemon::start(&[]);
    block_on(async {
        let mut health = HealthClient::new(limits::channel(&daemon).await);
        for service in ["", "jitstat.v1.Statistics"] {
            let response =
                health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
            assert_eq!(response.get_ref().status(), ServingStatus::Serving);
        }
    });
}

#[test]
#[ignore = "needs grpcurl"]
fn the_manuals_grpcurl_commands_record_a_message_and_read_it_back() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/grpc.md")).unwrap();
    let script = page.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let daemon = Daemon::start(&[]);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-ec", &script.replace("127.0.0.1:38700", &daemon.grpc())]);
    let output = run(shell.stdout(std::process::Stdio::piped())).success();
    assert!(
        output.contains(r#""typeName": "compilationRequest""#)
            && output.contains(r#""count": "1""#),
        "{output}"
    );
}
