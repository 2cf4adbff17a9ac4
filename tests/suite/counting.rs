//! Counts are exact, and each dump agrees with itself.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use jitstat_core::snapshot::{Loss, SIZES_MEASURED, Snapshot};
use jitstatd::grpc::proto::{Message, Sender};

use crate::caller::{Stream, batch, block_on, message, record, row};
use crate::support::{Daemon, jitstatd, run};

fn dump_of(format: &str, messages: impl IntoIterator<Item = Message>) -> String {
    let daemon = Daemon::start(&["--format", format]);
    record(&daemon, batch(messages)).unwrap();
    daemon.stop().success()
}

fn from(client: u64, message: Message) -> Message {
    Message { client, ..message }
}

#[test]
fn dumps_taken_while_many_threads_record_agree_with_themselves() {
    const BATCH: u64 = 50;
    let daemon = Daemon::start(&["--format", "json"]);
    let (address, done) = (daemon.grpc(), AtomicBool::new(false));
    let send = |client| {
        block_on(async {
            let (mut stream, mut sent) = (Stream::to(&address).await, 0);
            while sent == 0 || !done.load(Ordering::Relaxed) {
                let messages =
                    (0..BATCH).map(|index| from(client + index % 2, message("ping", 68)));
                sent = stream.send(batch(messages)).await.unwrap().messages;
            }
            sent
        })
    };
    let sent: u64 = thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || send(thread % 3))).collect();
        daemon.snapshot_when(|snapshot| snapshot.total.messages() > 0);
        (0..25).for_each(|_| drop(daemon.dump_until("\n")));
        done.store(true, Ordering::Relaxed);
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });

    let dumps = daemon.stop().success();
    let dumps: Vec<Snapshot> =
        dumps.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((dumps.len(), dumps[25].total.messages()), (26, sent));
    for dump in &dumps {
        let ping = row(dump, "ping");
        assert_eq!(ping.count % BATCH, 0, "a batch was counted in part");
        assert_eq!(dump.total.from_client.as_ref().unwrap().bytes, Some(68 * ping.count));
        assert_eq!(ping.sizes().is_some(), SIZES_MEASURED);
        if let Some(sizes) = ping.sizes() {
            assert_eq!((sizes.sum, sizes.deviation()), (68 * ping.count, Some(0.0)));
            assert_eq!(sizes.histogram, [(68, ping.count)]);
        }
    }
}

#[test]
fn the_servers_average_divides_by_requests_and_needs_one() {
    let requests =
        ["compilationRequest", "compilationRequest", "VM_getVMInfo"].map(|name| message(name, 32));
    assert!(
        dump_of("openj9", requests)
            .ends_with("Average number of messages per compilation: 1.500000\n")
    );
    let no_request = dump_of("openj9", [message("VM_getVMInfo", 32)]);
    assert!(
        no_request.ends_with("messages: 1\nTotal amount of data received: 32 bytes\n"),
        "{no_request}"
    );
}

#[test]
fn one_message_is_its_own_minimum_maximum_and_every_percentile() {
    let csv = dump_of("csv", [message("big", 35_071)]);
    let sized = "client,big,1,35071,35071,35071,35071.000000,0.000000,35071,35071,35071,";
    let expected = if SIZES_MEASURED { sized } else { "client,big,1,,,,,,,,," };
    assert!(csv.starts_with("sender,type,count,bytes,min,max,mean,stddev,p50,p90,p99"));
    assert!(csv.lines().nth(1).unwrap().starts_with(expected), "{csv}");
}

#[test]
fn the_largest_size_and_totals_past_32_bits_are_exact() {
    let table = dump_of("openj9", (0..5).map(|_| message("compilationRequest", u32::MAX.into())));
    let sizes =
        "\t4294967295.000000\t4294967295.000000\t4294967295.000000\t0.000000\t21474836475.000000";
    let expected =
        format!("#0008       5{}\t\tcompilationRequest\n", if SIZES_MEASURED { sizes } else { "" });
    assert!(table.contains(&expected) && table.contains("received: 21474836475 bytes"), "{table}");
}

#[test]
fn a_dump_has_an_idle_client_and_a_busy_one() {
    let daemon = Daemon::start(&["--format", "json"]);
    let (address, done) = (daemon.grpc(), AtomicBool::new(false));
    let dump = thread::scope(|scope| {
        scope.spawn(|| {
            block_on(async {
                let (mut idle, mut busy) = (Stream::to(&address).await, Stream::to(&address).await);
                idle.send(batch([from(1, message("idle", 16))])).await.unwrap();
                while !done.load(Ordering::Relaxed) {
                    busy.send(batch([from(2, message("busy", 16))])).await.unwrap();
                }
            });
        });
        daemon.snapshot_when(|snapshot| snapshot.total.messages() > 1);
        let dump = daemon.dump_until("\n");
        done.store(true, Ordering::Relaxed);
        dump
    });
    let dump: Snapshot = serde_json::from_str(&dump).unwrap();
    assert_eq!(
        dump.clients.iter().map(|client| client.uid).collect::<Vec<_>>(),
        [Some(1), Some(2)]
    );
    assert!(row(&dump, "idle").count == 1 && row(&dump, "busy").count > 0);
}

#[test]
#[cfg(feature = "message-size-stats")]
fn moments_and_percentiles_equal_those_of_the_sorted_sizes() {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut sizes: Vec<u64> = (0..5_003).map(|_| rng.u64(..1 << 32) >> rng.u32(..28)).collect();
    let daemon = Daemon::start(&[]);
    for (part, client) in sizes.chunks(1000).zip(0..) {
        record(&daemon, batch(part.iter().map(|&size| from(client, message("any", size)))))
            .unwrap();
    }
    sizes.sort_unstable();
    let snapshot = daemon.snapshot();
    let measure = row(&snapshot, "any").sizes().unwrap();

    let mean = sizes.iter().sum::<u64>() as f64 / 5_003.0;
    let variance = sizes.iter().map(|&size| (size as f64 - mean).powi(2)).sum::<f64>() / 5_002.0;
    assert_eq!(
        (measure.min, measure.max, measure.mean()),
        (Some(sizes[0]), Some(sizes[5_002]), Some(mean))
    );
    assert!((measure.deviation().unwrap() / variance.sqrt() - 1.0).abs() < 1e-12);
    for percent in 1..=100_u8 {
        let exact = sizes[(5_003 * usize::from(percent)).div_ceil(100) - 1];
        assert!(measure.percentile(percent).unwrap().abs_diff(exact) * 100 <= exact, "p{percent}");
    }
}

#[test]
fn types_past_the_limit_share_one_row() {
    let daemon = Daemon::start(&[]);
    let types =
        |range: std::ops::Range<u32>| batch(range.map(|index| message(&format!("t{index}"), 20)));
    record(&daemon, types(0..4096)).unwrap();
    assert_eq!(daemon.snapshot().losses, BTreeMap::new());

    record(&daemon, types(4000..20_000)).unwrap();
    let snapshot = daemon.snapshot();
    assert_eq!(snapshot.total.from_client.as_ref().unwrap().types.len(), 4097);
    assert_eq!((row(&snapshot, "t4095").count, row(&snapshot, "(overflow)").count), (2, 15_904));
    assert_eq!(snapshot.lost(Loss::OverflowMessages), 15_904);
    let percentile = row(&snapshot, "t4095").sizes().and_then(|sizes| sizes.percentile(50));
    assert_eq!(percentile, SIZES_MEASURED.then_some(20));
}

#[test]
fn past_the_limit_the_longest_idle_clients_fold_and_totals_stay_exact() {
    let daemon = Daemon::start(&[]);
    record(&daemon, batch((1..=256).map(|client| from(client, message("ping", 16))))).unwrap();
    assert!(daemon.snapshot().folded.is_none());

    let with_a_regular = (257..=5000).flat_map(|client| [1, client]);
    record(&daemon, batch(with_a_regular.map(|client| from(client, message("ping", 16))))).unwrap();
    let snapshot = daemon.snapshot();
    let uids: Vec<_> = snapshot.clients.iter().filter_map(|client| client.uid).collect();
    assert_eq!(uids, [1].into_iter().chain(4746..=5000).collect::<Vec<_>>());
    assert_eq!(snapshot.clients[0].tally.messages(), 1 + 4744);
    let folded = snapshot.folded.as_ref().unwrap();
    assert_eq!(
        (folded.clients, folded.tally.messages(), snapshot.total.messages()),
        (4744, 4744, 256 + 2 * 4744)
    );
}

#[test]
fn clients_with_very_many_types_fold_sooner() {
    let daemon = Daemon::start(&["--max-clients", "4"]);
    let types = |client, count| {
        (0..count).map(move |index| from(client, message(&format!("t{index}"), 16)))
    };
    record(&daemon, batch((1..=4).flat_map(|client| types(client, 1024)))).unwrap();
    assert_eq!(daemon.snapshot().clients.len(), 4);

    record(&daemon, batch(types(1, 3000))).unwrap();
    let snapshot = daemon.snapshot();
    assert_eq!(snapshot.clients.iter().map(|client| client.number).collect::<Vec<_>>(), [1, 4]);
    assert_eq!(snapshot.total.messages(), 4 * 1024 + 3000);
}

#[test]
fn connections_past_the_limit_are_forgotten_and_their_time_is_kept() {
    let daemon = Daemon::start(&["--max-connections", "100"]);
    let exchange = |connection| {
        let at = |time_us, message| Message { connection, time_us: Some(time_us), ..message };
        let code = Message { sender: Sender::Server.into(), ..message("compilationCode", 16) };
        [at(0, message("compilationRequest", 16)), at(10, code)]
    };
    let address = daemon.grpc();
    let snapshots = block_on(async {
        let (mut stream, mut snapshots) = (Stream::to(&address).await, Vec::new());
        for connections in [1..=100, 101..=5000] {
            stream.send(batch(connections.flat_map(exchange))).await.unwrap();
            snapshots
                .push(thread::scope(|scope| scope.spawn(|| daemon.snapshot()).join().unwrap()));
        }
        snapshots
    });
    assert_eq!(
        (snapshots[0].open_connections, snapshots[0].lost(Loss::ForgottenConnections)),
        (100, 0)
    );
    let (open, forgotten) =
        (snapshots[1].open_connections, snapshots[1].lost(Loss::ForgottenConnections));
    assert!(open <= 100 && open + forgotten == 5000, "{open} open, {forgotten} forgotten");
    assert_eq!(snapshots[1].total.timing.as_ref().unwrap().phases.server_us.unwrap().sum, 50_000);
}

#[test]
fn the_version_says_which_build_it_is() {
    let expected = if cfg!(feature = "message-size-stats") { "(with " } else { "(without " };
    assert!(
        run(jitstatd().arg("--version"))
            .success()
            .contains(&format!("{expected}message-size-stats)"))
    );
}
