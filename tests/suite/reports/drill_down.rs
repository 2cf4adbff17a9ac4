//! `--by client` and `--type`.

use std::fs;
use std::io::Read;

use jitstat_core::snapshot::SIZES_MEASURED;
use tempfile::TempDir;

use crate::support::{Finished, data, jitstat, run};

/// Client 1 asks twice in one compilation. Client 2 fails a larger one. One message has no client.
const TRACE: &str = "\
time_us	client	connection	sender	type	bytes
0	1	1	client	compilationRequest	100
10	1	1	server	ask	20
15	1	1	client	ask	30
20	1	1	server	ask	20
27	1	1	client	ask	40
30	1	1	server	compilationCode	200
40	2	2	client	compilationRequest	5000
50	2	2	server	ask	24
53	2	2	client	ask	30
60	2	2	server	compilationFailure	16
70	0	3	client	connectionTerminate	16
";

fn report(flags: &str) -> Finished {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("trace");
    fs::write(&path, TRACE).unwrap();
    run(jitstat().arg("report").arg(path).args(flags.split(' ')))
}

/// The rows of a section's table, with single spaces.
fn rows(summary: &str, title: &str) -> Vec<String> {
    let section = summary.split_once(title).unwrap().1.split("\n\n").next().unwrap();
    let words = |line: &str| line.replace('█', "").split_whitespace().collect::<Vec<_>>().join(" ");
    section.lines().skip(2).map(words).collect()
}

#[test]
fn each_client_has_a_row_with_its_costs() {
    let csv = report("--by client --format csv").exited(0);
    assert_eq!(
        csv.stdout,
        "client,uid,address,compilations,failures,messages,bytes,wait_us\n\
         1,,,1,0,6,410,12\n2,,,1,1,4,5070,3\n"
    );
    assert!(csv.stderr.contains("leave out 1 message"), "{}", csv.stderr);
    assert_eq!(report("--by client --format csv --client 2").success().lines().count(), 2);

    let expected = [
        "1 1 0 6 410 B 12 µs 6 µs",
        "2 1 1 4 4.95 KiB 3 µs 3 µs",
        "unknown 0 0 1 16 B 0 µs -",
        "all 2 1 11 5.37 KiB 15 µs 5 µs",
    ];
    assert_eq!(rows(&report("--by client").success(), "Clients:")[..4], expected);
    let largest = rows(&report("--by client --sort bytes --top 1").success(), "Clients:");
    assert_eq!(largest[..2], [expected[1], "1 more 1 0 6 410 B 12 µs 6 µs"]);
}

#[test]
#[cfg(feature = "message-size-stats")]
fn a_type_has_its_histograms_and_its_senders() {
    assert_eq!(
        report("--type ask --format csv").success(),
        "sender,measure,from,to,count\nclient,bytes,30,30,2\nclient,bytes,40,40,1\n\
         server,bytes,20,20,2\nserver,bytes,24,24,1\n\
         server,wait_us,3,3,1\nserver,wait_us,5,5,1\nserver,wait_us,7,7,1\n"
    );
    let text = report("--type ask").success();
    assert_eq!(rows(&text, "Sizes from clients:"), ["30 30 2 66.7% 66.7%", "40 40 1 33.3% 100.0%"]);
    assert_eq!(rows(&text, "Round-trip times:")[1], "5 5 1 33.3% 66.7%");
    assert_eq!(rows(&text, "Who sends it:"), ["1 2 2 66.7% 110 B 12 µs", "2 1 1 33.3% 54 B 3 µs"]);
}

#[test]
fn without_a_histogram_one_bucket_holds_everything_and_a_note_says_why() {
    let csv = report("--type ask --client 1 --format csv").exited(0);
    assert!(csv.stdout.ends_with("server,wait_us,5,7,2\n"), "{}", csv.stdout);
    assert_eq!(csv.stdout.contains("client,bytes,30,40,2\n"), SIZES_MEASURED);
    assert!(csv.stderr.contains("need histograms"));
    assert!(report("--type compilationCode --client 2").success().contains("No message has"));
}

#[test]
fn each_bucket_counts_the_sizes_between_its_ends() {
    let (trace, mut text) = (data("tiny/trace.tsv.gz"), String::new());
    let mut unpacked = flate2::read::GzDecoder::new(fs::File::open(&trace).unwrap());
    unpacked.read_to_string(&mut text).unwrap();
    let sizes = text.lines().filter_map(|line| line.split_once("\tcompilationRequest\t"));
    let sizes: Vec<u64> = sizes.map(|(_, size)| size.parse().unwrap()).collect();

    let report = |format| {
        run(jitstat().args(["report", &trace, "--type", "compilationRequest", "--format", format]))
    };
    let (csv, summary) = (report("csv").success(), report("summary").success());
    if !SIZES_MEASURED {
        return assert!(csv.lines().count() == 1 && summary.contains("were not measured"));
    }
    let of_csv = csv.lines().skip(1).map(|row| row.replace("client,bytes,", "").replace(',', " "));
    let of_summary = rows(&summary, "Sizes from").into_iter().map(|row| row.replace(',', ""));
    for buckets in [Vec::from_iter(of_csv), Vec::from_iter(of_summary)] {
        let mut counted = 0;
        for bucket in &buckets {
            let numbers: Vec<u64> = bucket.split(' ').take(3).map(|n| n.parse().unwrap()).collect();
            let within = sizes.iter().filter(|size| (numbers[0]..=numbers[1]).contains(size));
            assert_eq!(within.count() as u64, numbers[2], "{bucket}");
            counted += numbers[2];
        }
        assert!(buckets.len() > 10 && counted == sizes.len() as u64);
    }
}

#[test]
fn a_misspelt_type_gets_the_nearest_names() {
    report("--type compilatoinCode").refused("the nearest are compilationCode, ");
    report("--type FAILURE --format csv").refused("the nearest are compilationFailure, ");
}

#[test]
fn flags_that_a_format_cannot_follow_are_not_passed_over() {
    report("--by client --type ask --format csv").refused("only one of");
    assert!(report("--by client --format openj9").exited(0).stderr.contains("shape only"));
}
