//! Real captures, whole and damaged.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jitstat_core::catalog::Naming;
use jitstat_core::observation::{Sender, Source};
use jitstat_core::recorder::{Limits, Recorder};
use jitstatd::tap::Tap;

use super::recording::{
    CsvTable, KnownRecording, parse, payload, report, report_csv, sum, unpacked, words,
};
use crate::support::{data, jitstat, run, shared, shared_recordings};

fn check_as_a_capture(recording: &KnownRecording) {
    let capture = recording.file("capture.pcap.gz");
    let (methods, repeats) =
        (report_csv(&["--by", "method", &capture]), report_csv(&["--repeats", &capture]));
    assert_eq!(
        methods[0][..7].join(","),
        "client,method,compilations,failures,messages,bytes,wait_us"
    );
    let clients = report_csv(&["--by", "client", &capture]);
    for heading in ["compilations", "failures", "wait_us"] {
        assert_eq!(sum(&methods, heading), sum(&clients, heading), "{heading}");
    }
    recording.assert_tables(methods, repeats);
}

fn check_in_pieces(recording: &KnownRecording, longest: usize) {
    let recorder = Recorder::new(Limits::default());
    recorder.set_inspects(true);
    let tap = Tap::new(&recorder, &Naming::default(), Source::Capture);
    let (mut connections, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(longest as u64));
    for mut payload in recording.payloads() {
        let port = payload.client_port;
        let connection =
            connections.entry(port).or_insert_with(|| tap.open(([127, 0, 0, 1], port).into()));
        while !payload.bytes.is_empty() {
            let length = random.usize(1..=longest).min(payload.bytes.len());
            connection.bytes(payload.sender, payload.bytes.split_off(..length).unwrap(), None);
        }
    }
    recording.assert_is(&recorder.snapshot());
}

#[test]
fn recordings_give_their_methods_and_repeats_however_they_are_split() {
    for (name, longest) in [("methods", 61), ("unloading", 3)] {
        let recording = KnownRecording::named(name);
        check_as_a_capture(&recording);
        check_in_pieces(&recording, longest);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_other_recordings_do_too() {
    for recording in KnownRecording::others() {
        check_as_a_capture(&recording);
        check_in_pieces(&recording, 61);
    }
}

/// The lines of the summary's first section, if it advises what to cache.
fn advice(summary: &str) -> Vec<String> {
    let section = summary.split("\n\n").nth(1).filter(|it| it.starts_with("What to cache"));
    assert_eq!(section.is_some(), summary.contains("would save an estimated"));
    let text = section.unwrap_or_default().replace("\n    ", " ");
    text.lines().skip(1).map(words).collect()
}

fn check_zeroed(capture: &str) {
    let summary = report(&["--inspect", "--top", "0", capture]);
    assert_eq!(advice(&summary), [""; 0]);
    assert!(words(&summary).contains("as the bodies of their messages were zeroed"), "{summary}");
    let methods = report_csv(&["--by", "method", capture]);
    assert!(methods.len() > 1 && methods[1..].iter().all(|row| row[1].starts_with("0x")));
    assert!(report_csv(&["--repeats", capture])[1..].iter().all(|row| row[2..5] == ["", "", ""]));
}

#[test]
fn zeroed_bodies_give_no_name_and_no_advice() {
    check_zeroed(&data("tiny/capture.pcap.gz"));
    check_zeroed(&data("server-crash/capture.pcap.gz"));
}

#[test]
#[ignore = "needs ../shared"]
fn nor_do_the_other_zeroed_recordings() {
    let is_small = |capture: &Path| fs::metadata(capture).unwrap().len() < 1 << 20;
    for folder in shared_recordings().iter().filter(|it| !it.join("methods.tsv").exists()) {
        let capture = folder.join("capture.pcap.gz");
        if is_small(&capture) {
            check_zeroed(capture.to_str().unwrap());
        }
    }
}

#[test]
fn without_the_flag_no_format_tells_of_bodies() {
    let capture = data("unloading/capture.pcap.gz");
    let [plain, inspected] = [&[][..], &["--inspect"]].map(|flag| {
        report(&[flag, &["--full", "--format", "summary,json,html", &capture]].concat())
    });
    for words in ["Unload.", "What to cache", "inspection"] {
        assert_eq!((plain.contains(words), inspected.contains(words)), (false, true), "{words}");
    }
    let slowest = inspected.split("\n\n").find(|it| it.starts_with("Slowest compilations"));
    assert!(slowest.unwrap().contains("Unload.once(Ljava/lang/String;I)I"));
    let timeline = run(jitstat().args(["timeline", "--inspect", &capture])).success();
    assert!(timeline.contains("Plug134.step134(I)I"));
}

#[test]
fn the_findings_offer_what_never_changes_and_nothing_that_makes_a_mirror() {
    let advice = advice(&report(&["--inspect", &data("methods/capture.pcap.gz")]));
    let expected =
        "ClassEnv_iTableNext, cached for each client, would save an estimated 440 round trips";
    assert!(advice[0].starts_with(expected) && advice[0].ends_with("never changed"), "{advice:?}");
    let makes_mirrors =
        |line: &String| line.contains("irror") || line.contains("ImplementorMethods");
    assert!(advice.len() == 3 && !advice.iter().any(makes_mirrors), "{advice:?}");
}

#[test]
#[ignore = "needs ../shared"]
fn the_cache_that_was_switched_off_is_found_and_estimated() {
    const TYPE: &str = "IProfiler_profilingSample";
    let [on, off] =
        ["methods", "no-cache"].map(|it| shared(&format!("recordings/{it}/capture.pcap.gz")));
    let first = &advice(&report(&["--inspect", &off]))[0];
    let estimate = first.strip_prefix(TYPE).unwrap().split_once("an estimated ").unwrap().1;
    let estimate: u64 = estimate.split(' ').next().unwrap().replace(',', "").parse().unwrap();
    let [few, many] = [&on, &off].map(|capture| {
        let rows = report_csv(&[capture]).into_iter();
        rows.filter(|row| row[..2] == ["server", TYPE])
            .map(|row| row[2].parse::<u64>().unwrap())
            .sum::<u64>()
    });
    assert!(estimate.abs_diff(many - few) * 4 <= many - few, "{estimate} for {many} - {few}");
}

/// The name of each request by its number, from the log.
fn logged_names(recording: &KnownRecording) -> BTreeMap<u32, String> {
    let log = String::from_utf8(unpacked(&recording.folder.join("client.vlog.gz"))).unwrap();
    let request = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        Some((words.get(4)?.strip_prefix("seqNo=")?.parse().ok()?, words[9].to_owned()))
    };
    log.lines().filter_map(request).collect()
}

/// The number of the request that a packet starts.
fn request_in(packet: &[u8]) -> Option<u32> {
    let (payload, number) = (payload(packet), 40..44);
    let is_request =
        payload.sender == Sender::Client && payload.bytes.get(12..16)? == [8, 0, 26, 0];
    is_request.then(|| u32::from_le_bytes(payload.bytes[number].try_into().unwrap()))
}

fn compilations_by_name(table: &CsvTable) -> BTreeMap<String, usize> {
    table[1..].iter().map(|row| (row[1].clone(), row[2].parse().unwrap())).collect()
}

/// Returns how many compilations the wire left unnamed.
fn check_without(recording: &KnownRecording, is_removed: impl Fn(usize) -> bool) -> usize {
    let (scratch, names) = (tempfile::tempdir().unwrap(), logged_names(recording));
    let [capture, snapshot] =
        ["cut.pcap", "cut.json"].map(|it| scratch.path().join(it).to_str().unwrap().to_owned());
    fs::write(&capture, recording.capture(|index| !is_removed(index))).unwrap();
    let mut expected = BTreeMap::<String, usize>::new();
    let kept = recording.packets.iter().enumerate().filter(|(index, _)| !is_removed(*index));
    for sequence in kept.filter_map(|(_, packet)| request_in(packet)) {
        *expected.entry(names[&sequence].clone()).or_default() += 1;
    }
    fs::write(&snapshot, report(&["--inspect", "--format", "json", &capture])).unwrap();

    let mut unnamed = 0;
    for (name, count) in compilations_by_name(&report_csv(&["--by", "method", &snapshot])) {
        match name.starts_with("0x") {
            true => unnamed += count,
            false => assert!(Some(&count) <= expected.get(&name), "{name} is a wrong name"),
        }
    }
    let log = recording.file("client.vlog.gz");
    let filled = report_csv(&["--by", "method", "--method-names", &log, &snapshot]);
    assert_eq!(compilations_by_name(&filled), expected);
    unnamed
}

#[test]
fn a_late_start_gives_no_wrong_name_and_the_log_fills_the_gaps() {
    let recording = KnownRecording::named("unloading");
    assert!(check_without(&recording, |index| index < recording.packets.len() / 2) > 0);
}

/// The packets of requests from the first unloading on, and of answers that hold a class.
fn telling_packets(recording: &KnownRecording) -> Vec<usize> {
    let first = recording.packets.iter().position(|it| request_in(it) == Some(42)).unwrap();
    let tells = |packet: &[u8]| {
        let bytes = payload(packet).bytes;
        request_in(packet).is_some() || (bytes.len() > 400 && bytes[12..14] == [34, 0])
    };
    (first..recording.packets.len()).filter(|&index| tells(&recording.packets[index])).collect()
}

#[test]
fn lost_packets_give_no_wrong_name_and_the_log_fills_the_gaps() {
    let recording = KnownRecording::named("unloading");
    let packets = telling_packets(&recording);
    let lost = |turn| Vec::from_iter(packets.iter().skip(turn).step_by(7));
    let check = |turn| check_without(&recording, |index| lost(turn).contains(&&index));
    assert!((0..7).map(check).sum::<usize>() > 10);
}

#[test]
#[ignore = "needs a minute"]
fn nor_does_any_single_lost_packet() {
    let recording = KnownRecording::named("unloading");
    let check = |lost| check_without(&recording, |index| index == lost);
    assert!(telling_packets(&recording).into_iter().map(check).sum::<usize>() > 10);
}

#[test]
fn a_log_names_only_the_jvm_that_wrote_it() {
    let (recording, scratch) = (KnownRecording::named("unloading"), tempfile::tempdir().unwrap());
    let (capture, log) = (scratch.path().join("late.pcap"), scratch.path().join("log"));
    fs::write(&capture, recording.capture(|index| index > recording.packets.len() / 2)).unwrap();
    let report_with = |text: &str| {
        fs::write(&log, text).unwrap();
        let flags = ["report", "--by", "method", "--format", "csv", "--method-names"];
        run(jitstat().args(flags).args([&log, &capture]))
    };
    let is_named = |csv: &str| parse(csv).iter().all(|row| !row[1].starts_with("0x"));
    for (name, fits) in [("unloading", true), ("methods", false)] {
        let text = unpacked(Path::new(&data(&format!("{name}/client.vlog.gz"))));
        let text = String::from_utf8(text).unwrap();
        let (heading, lines) = text.split_once('\n').unwrap();
        let uid = heading.rsplit(' ').next().unwrap();
        for heading in [&format!("#JITServer: Identifier for current client JVM: {uid}"), ""] {
            let finished = report_with(&format!("{heading}\n{lines}")).exited(0);
            assert_eq!(is_named(&finished.stdout), fits, "{name}: {heading}");
            assert_eq!(finished.stderr.contains("no log is that of client 1"), !fits);
        }
    }
    report_with("+ (cold) a.b()V @ 0-1 j9m=0000000000166F10\n").refused("-Xjit:verbose={JITServer");
}

#[test]
fn a_diff_names_the_methods_that_cost_more() {
    let captures = ["unloading", "methods"].map(|it| data(&format!("{it}/capture.pcap.gz")));
    let diff = |flags: &[&str]| run(jitstat().arg("diff").args(flags).args(&captures)).success();
    // As in the two files methods.tsv.
    let text = words(&diff(&["--inspect", "--all"]));
    let (more, less) = text.split_once("Methods that cost less").unwrap();
    assert!(more.contains("Small.main([Ljava/lang/String;)V 0 322"), "{more}");
    assert!(less.contains("Unload.once(Ljava/lang/String;I)I 1,361 0 -100%"), "{less}");
    let csv = diff(&["--inspect", "--format", "csv"]);
    let row = r#"method,,"Unload.once(Ljava/lang/String;I)I",bytes,false,629608"#;
    assert!(csv.contains(row), "{csv}");
    let json: serde_json::Value =
        serde_json::from_str(&diff(&["--inspect", "--format", "json"])).unwrap();
    assert!(json["methods"][0]["messages"]["after"]["median"].as_f64() > Some(322.0));
}

#[test]
fn crashes_and_lost_connections_count_as_failures() {
    // In its trace one compilation fails, one crashes, and the last request gets no answer.
    let capture = data("server-crash/capture.pcap.gz");
    for by in ["client", "method"] {
        assert_eq!(sum(&report_csv(&["--by", by, &capture]), "failures"), 3, "{by}");
    }
}

#[test]
fn verbose_logs_name_every_method_however_they_were_saved_and_given() {
    let (recording, scratch) = (KnownRecording::named("unloading"), tempfile::tempdir().unwrap());
    let file = |name: &str, contents: &[u8]| {
        fs::write(scratch.path().join(name), contents).unwrap();
        scratch.path().join(name).display().to_string()
    };
    let capture =
        file("late.pcap", &recording.capture(|index| index > recording.packets.len() / 2));
    let text = String::from_utf8(unpacked(&recording.folder.join("client.vlog.gz"))).unwrap();
    let (heading, lines) = text.split_once('\n').unwrap();
    let uid = heading.rsplit(' ').next().unwrap();
    let start = |uid| format!("#JITServer: Identifier for current client JVM: {uid}\n");
    let log = start(uid) + lines;
    let in_docker = |line| format!("{}\n", serde_json::json!({ "log": line, "stream": "stderr" }));
    let restore =
        format!("#CHECKPOINT RESTORE: oldClientUID = 42\n#CHECKPOINT RESTORE: clientUID = {uid}\n");

    let [plain, idle, empty] = [("plain", &*log), ("idle", &start("7")), ("empty", "")]
        .map(|(name, text)| file(name, text.as_bytes()));
    let docker =
        file("docker", String::from_iter(log.split_inclusive('\n').map(in_docker)).as_bytes());
    let restored = file("restored", (start("42") + &restore + lines).as_bytes());
    let pasted = file("pasted", log.replace(" seqNo", "\u{a0}seqNo").as_bytes());
    let other = data("methods/client.vlog.gz");
    // As a shell expands `--method-names client.vlog.*`.
    for logs in [
        &[&docker][..],
        &[&restored],
        &[&pasted],
        &[&other, &plain],
        &[&idle, &plain],
        &[&plain, &idle, &empty],
    ] {
        let mut arguments = vec!["--by", "method", "--method-names"];
        arguments.extend(logs.iter().chain([&&capture]).map(|path| path.as_str()));
        let table = report_csv(&arguments);
        assert!(table.len() > 20 && table.iter().all(|row| !row[1].starts_with("0x")), "{logs:?}");
    }
}
