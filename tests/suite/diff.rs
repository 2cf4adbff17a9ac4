//! `jitstat diff`.

use std::fs;
use std::io::Read;

use jitstat_core::snapshot::SIZES_MEASURED;
use jitstatd::grpc::proto::{Message, Sender};
use serde_json::Value;
use tempfile::TempDir;

use crate::caller::{batch, message, record};
use crate::support::{Daemon, Finished, data, jitstat, run, shared};

fn diff(arguments: &[&str]) -> Finished {
    run(jitstat().arg("diff").args(arguments))
}

fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&diff(&[&["--format", "json"], arguments].concat()).stdout).unwrap()
}

fn write(directory: &TempDir, name: &str, text: &str) -> String {
    let path = directory.path().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

/// A stock server log of ten compilations, with one query under the given id.
fn log(id: u32, answers: u64) -> String {
    let messages = answers + 10;
    format!(
        "JITServer Message Type Statistics:\nType# #called\t\tTypeName\n\
         #0008      10\t\tcompilationRequest\n#{id:04} {answers:7}\t\tVM_getSuperClass\n\
         Total number of messages: {messages}\n"
    )
}

#[test]
fn a_gate_matches_types_by_name_and_names_what_grew() {
    let directory = TempDir::new().unwrap();
    let [before, same, more] = [("a", 70, 90), ("b", 72, 90), ("c", 72, 190)]
        .map(|(name, id, answers)| write(&directory, name, &log(id, answers)));
    assert_eq!(diff(&["--fail-over", "0", &before, &same]).exited(0).stderr, "");
    diff(&[&before, &more]).exited(0);
    diff(&["--fail-over", "100", &before, &more]).exited(0);
    for format in ["text", "markdown", "csv", "json", "html"] {
        let failed = diff(&["--fail-over", "25", "--format", format, &before, &more]).exited(1);
        assert!(failed.stdout.contains("VM_getSuperClass") && !failed.stdout.contains('\x1b'));
        let named = "jitstat: grown: VM_getSuperClass from the client: messages +111%\n\
                     jitstat: grown: the total from the client: messages +100%\n";
        assert!(failed.stderr.ends_with(named), "{}", failed.stderr);
    }
    assert!(diff(&["--color", "always", &before, &more]).success().contains("\x1b[31m"));
}

#[test]
fn a_trace_does_not_differ_from_the_log_of_its_run() {
    let json = json(&[&data("tiny/server.log"), &data("tiny/trace.tsv.gz")]);
    let entries = ["totals", "types"].map(|key| json[key].as_array().unwrap().clone()).concat();
    assert!(entries.len() > 30);
    for entry in entries {
        assert_eq!(entry["sender"], "client");
        assert_eq!(entry["messages"]["change_percent"], 0.0);
        assert!(entry["bytes"]["change_percent"] == 0.0 || !SIZES_MEASURED, "{entry}");
    }
    assert!(json["time"].is_null() && json["notes"].to_string().contains("time is not compared"));
}

#[test]
fn time_is_compared_but_trips_no_gate() {
    let (trace, mut text) = (data("tiny/trace.tsv.gz"), String::new());
    flate2::read::GzDecoder::new(fs::File::open(&trace).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    let slow_down =
        |line: &str| match line.split_once('\t').map(|(t, rest)| (t.parse::<u64>(), rest)) {
            Some((Ok(time_us), rest)) => format!("{}\t{rest}\n", 3 * time_us),
            _ => format!("{line}\n"),
        };
    let directory = TempDir::new().unwrap();
    let slow = write(&directory, "slow.tsv", &text.lines().map(slow_down).collect::<String>());

    let text = diff(&["--fail-over", "0", &trace, &slow]).success();
    assert!(text.lines().any(|line| line.contains("Queries phase") && line.ends_with("+200%")));
    assert_eq!(text.contains("percentiles of time are unknown"), !SIZES_MEASURED);
    let time = &json(&[&trace, &slow])["time"];
    let tripled =
        |figure: &Value| (figure["change_percent"].as_f64().unwrap() - 200.0).abs() < 1e-6;
    assert!(
        tripled(&time["figures"]["server_us"]) && tripled(&time["figures"]["duration_mean_us"])
    );
    assert!(tripled(&time["queries"][0]["wait_us"]) && tripled(&time["durations"][0]["mean_us"]));
    assert_eq!(time["figures"]["round_trips"]["change_percent"], 0.0);
}

#[test]
fn side_says_whose_table_a_paste_is() {
    let directory = TempDir::new().unwrap();
    let paste = write(&directory, "paste", "#0070      90\t\tResolvedMethod_fieldAttributes\n");
    let log = data("tiny/server.log");
    diff(&[&log, &paste]).refused("--side server");
    assert_eq!(json(&["--side", "server", &log, &paste])["totals"][0]["sender"], "client");
}

#[test]
fn a_gate_exits_with_2_on_an_empty_or_partial_side() {
    let directory = TempDir::new().unwrap();
    let whole = write(&directory, "whole", &log(70, 90));
    let half = write(&directory, "half", log(70, 90).split_once("Total").unwrap().0);
    let empty = data("no-traffic.server.log");
    let gate = |before, after| diff(&["--side", "server", "--fail-over", "25", before, after]);
    gate(&whole, &half).refused("half is incomplete");
    gate(&half, &whole).refused("half is incomplete");
    gate(&whole, &empty).refused("no-traffic.server.log is empty");
    gate(&empty, &empty).refused("is empty");
    let csv = diff(&["--format", "csv", &whole, &half]).exited(0);
    assert!(csv.stdout.starts_with("kind,"));
    assert!(csv.stderr.lines().any(|line| line.contains("half is incomplete")), "{}", csv.stderr);
}

#[test]
fn of_two_readings_of_one_run_the_later_stands_for_what_came_since() {
    let (daemon, directory) = (Daemon::start(&[]), TempDir::new().unwrap());
    let reading = |name, compilations, answers| {
        let compilation =
            [vec![message("compilationRequest", 64)], vec![message("answer", 64); answers]];
        record(&daemon, batch(vec![compilation.concat(); compilations].concat())).unwrap();
        let address = format!("grpc://{}", daemon.grpc());
        let snapshot = run(jitstat().args(["report", "--format", "json", &address])).success();
        write(&directory, name, &snapshot)
    };
    // From 10 messages a compilation to 16, which moves the run's mean by only 20%.
    let (early, late) = (reading("early", 100, 9), reading("late", 50, 15));
    let messages = |inputs: &[&str], side: &str| {
        json(inputs)["totals"][0]["messages"][side]["median"].as_f64().unwrap()
    };
    assert_eq!(["before", "after"].map(|side| messages(&[&early, &late], side)), [10.0, 16.0]);
    assert_eq!(messages(&[&late, &early], "before"), 16.0);
    let text = diff(&["--fail-over", "25", &early, &late]).exited(1).stdout;
    assert!(text.split_once("Totals").unwrap().0.contains("readings of"), "{text}");
    diff(&["--fail-over", "0", &late, &late]).exited(0);

    // The first release merged a fleet without telling the interval of each run.
    let [early_fleet, late_fleet] =
        [("early-fleet", &early), ("late-fleet", &late)].map(|(name, path)| {
            let fleet =
                std::fs::read_to_string(path).unwrap().replace(r#""runs":["#, r#""runs":["idle","#);
            assert!(fleet.contains("idle") && !fleet.contains("stretches"));
            write(&directory, name, &fleet)
        });
    assert_eq!(messages(&[&early_fleet, &late_fleet], "after"), 16.0);

    let (idle, last) = (reading("idle", 0, 0), reading("last", 10, 49));
    diff(&["--fail-over", "25", &late, &idle]).refused("is empty");
    assert_eq!(messages(&["--before", &early, &late, "--after", &last], "after"), 50.0);
    let since = |name, earlier: &str, later: &str| {
        let arguments = ["report", "--format", "json", "--since", earlier, later];
        write(&directory, name, &run(jitstat().args(arguments)).success())
    };
    diff(&[&late, &since("overlapping", &early, &last)]).refused("some of the same messages");
}

#[test]
fn the_tables_of_one_log_are_readings_of_one_run() {
    let directory = TempDir::new().unwrap();
    let later = log(70, 380).replace("     10\t", "     20\t").replace("390", "400");
    let both = write(&directory, "log", &(log(70, 90) + &later));
    let totals = &json(&[&format!("{both}#1"), &format!("{both}#2")])["totals"];
    assert_eq!(totals[0]["messages"]["after"]["median"], 30.0);
}

#[test]
fn bad_usage_and_bad_input_exit_with_2() {
    let (server, client) = (data("tiny/server.log"), data("tiny/client.log"));
    diff(&[&server, &client]).refused("no direction in common");
    diff(&[&server, "missing.log"]).refused("missing.log");
    diff(&["-", "-"]).refused("stdin");
    diff(&[&server]).refused("AFTER");
    diff(&["--before", &server]).refused("--after");
    diff(&[&server, "--before", &server, "--after", &server]).refused("cannot be used with");
    for percent in ["-5", "NaN", "inf"] {
        diff(&["--fail-over", percent, &server, &server]).refused("expected a percentage");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn identical_runs_pass_the_gate_and_a_real_regression_fails_it() {
    const CULPRIT: &str = "IProfiler_profilingSample";
    for side in ["server", "client"] {
        let path = |name: &str| shared(&format!("tables/runs/{name}.{side}.log"));
        let bases = ["base-1", "base-2", "base-3"].map(path);
        let regressions = ["no-profile-cache-1", "no-profile-cache-2"].map(path);
        let fails = |inputs: &[&str]| {
            let failed = diff(&[&["--fail-over", "25"], inputs].concat()).exited(1);
            let (_, types) = failed.stdout.split_once("\nTypes:").unwrap();
            assert!(types.lines().nth(2).unwrap().contains(CULPRIT), "{types}");
            assert!(failed.stderr.contains(CULPRIT));
            assert_eq!(json(inputs)["types"][0]["type"], CULPRIT);
        };
        for base in &bases {
            for other in &bases {
                diff(&["--fail-over", "25", base, other]).exited(0);
            }
            regressions.iter().for_each(|regression| fails(&[base, regression]));
        }
        let ([a, b, c], [x, y]) = (&bases, &regressions);
        fails(&["--before", a, b, c, "--after", x, y]);
    }
}

#[test]
fn the_method_that_a_change_made_more_expensive_is_named() {
    let directory = TempDir::new().unwrap();
    let observed = |name: &str, queries: usize| {
        let compilation = |method: &str, queries| {
            let from_server = |name| Message { sender: Sender::Server.into(), ..message(name, 64) };
            let request = Message { method: method.into(), ..message("compilationRequest", 64) };
            let asked = vec![[from_server("ask"), message("ask", 64)]; queries].concat();
            [vec![request], asked, vec![from_server("compilationCode")]].concat()
        };
        let messages = [compilation("A.same()V", 2), compilation("B.dear(LB;)V", queries)].concat();
        let timed = messages.into_iter().zip(1..).map(|(message, time_us)| Message {
            client: 1,
            connection: 1,
            time_us: Some(time_us),
            ..message
        });
        let daemon = Daemon::start(&["--inspect", "--format", "json"]);
        record(&daemon, batch(timed)).unwrap();
        write(&directory, name, &daemon.stop().success())
    };
    let (before, after) = (observed("before", 4), observed("after", 9));
    let text = diff(&[&before, &after]).success();
    let row = text.split_once("Methods that cost more").unwrap().1.lines().nth(2).unwrap();
    assert_eq!(
        Vec::from_iter(row.split_whitespace().take(4)),
        ["B.dear(LB;)V", "10", "20", "+100%"]
    );
    assert!(!text.contains("A.same"));
    for format in ["markdown", "csv", "json", "html"] {
        assert!(
            diff(&["--format", format, &before, &after]).success().contains("dear"),
            "{format}"
        );
    }

    let summary = run(jitstat().args(["report", "--full", &after])).success();
    let slowest = summary.split_once("Slowest compilations").unwrap().1.lines().nth(2).unwrap();
    assert!(slowest.starts_with("  B.dear(LB;)V"), "{summary}");
}

#[test]
fn a_result_says_that_times_are_not_judged() {
    let directory = TempDir::new().unwrap();
    let [before, after] = [100, 256].map(|end_us| {
        let trace = format!(
            "time_us\tconnection\tsender\ttype\tbytes\n\
             0\t1\tclient\tcompilationRequest\t64\n{end_us}\t1\tserver\tcompilationCode\t64\n"
        );
        write(&directory, &format!("{end_us}.tsv"), &trace)
    });
    let result = "within the tolerance; times are not judged (mean duration +156%)";
    for format in ["text", "markdown", "html"] {
        let printed = diff(&["--format", format, &before, &after]).success();
        assert!(printed.contains(result), "{printed}");
    }
}

#[test]
fn methods_that_cannot_be_compared_are_missed_aloud() {
    let log = data("tiny/server.log");
    assert!(diff(&["--by", "method", &log, &log]).exited(0).stderr.contains("names none"));
}

/// Asserts exit status 2, and the cause on stderr and in each format that holds sentences.
#[track_caller]
fn assert_gate_cannot_judge(inputs: &[&str], cause: &str) {
    for format in ["text", "markdown", "csv", "json", "html"] {
        let arguments = [&["--fail-over", "25", "--format", format], inputs].concat();
        let printed = diff(&arguments).refused(cause).stdout;
        let printed = Vec::from_iter(printed.split_whitespace()).join(" ");
        assert!(printed.contains(cause) || format == "csv", "{format}: {printed}");
        assert!(!printed.contains("passes") && !printed.contains("\"failed\": false"), "{printed}");
    }
    diff(inputs).exited(0);
}

#[test]
fn a_gate_does_not_pass_a_run_whose_server_died() {
    let (whole, directory) = (data("tiny/trace.tsv.gz"), TempDir::new().unwrap());
    let text = crate::traces::text_of(&whole);
    let killed =
        write(&directory, "killed", &String::from_iter(text.split_inclusive('\n').take(400)));
    assert_gate_cannot_judge(&[&whole, &killed], "far fewer compilations");
    assert_gate_cannot_judge(&[&killed, &whole], "far fewer compilations");
    for file in ["capture.pcap.gz", "trace.tsv.gz", "client.log", "server.log"] {
        let crashed = data(&format!("server-crash/{file}"));
        assert_gate_cannot_judge(&[&crashed, &crashed], "the server crashed in 1 compilation");
    }
}

#[test]
fn a_refused_run_does_not_hide_the_growth_of_another() {
    let [before, after, refused] =
        ["javac/before.log", "javac/after.log", "version-mismatch/client.log"].map(data);
    assert_gate_cannot_judge(
        &["--before", &before, "--after", &after, &refused],
        "no compilation succeeded",
    );
    let capture = data("version-mismatch/capture.pcap.gz");
    assert_gate_cannot_judge(&[&capture, &capture], "version mismatch");
}

#[test]
fn a_gate_asks_which_table_is_meant_if_a_log_has_those_of_two_jvms() {
    let directory = TempDir::new().unwrap();
    let [small, large] =
        ["tiny/client.log", "javac/before.log"].map(|log| fs::read_to_string(data(log)).unwrap());
    let silent = |log: String| log.replace("JIT: env var", "");
    for text in [small.repeat(2), small.clone() + &large, silent(large + &small)] {
        let log = write(&directory, "log", &text);
        diff(&["--fail-over", "25", &log, &log]).refused("log#1");
        let first = format!("{log}#1");
        diff(&["--fail-over", "25", &first, &first]).exited(0);
    }
    let one_server = data("two-dumps-verbose.server.log");
    diff(&["--fail-over", "25", &one_server, &one_server]).exited(0);
}
