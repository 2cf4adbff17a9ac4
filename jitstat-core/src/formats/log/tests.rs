use super::*;
use crate::catalog::Release;
use crate::observation::Sender;
use crate::snapshot::{Loss, OVERFLOW_TYPE, Table};

/// Each string is one of OpenJ9's writes.
const WRITES: [&str; 16] = [
    "JITServer Message Type Statistics:\n",
    "Type# #called",
    "\t\tMax\t\tMin\t\tMean\t\tStdDev\t\tSum",
    "\t\tTypeName\n",
    "#0000       3",
    "\t700.000000\t100.000000\t400.000000\t300.000000\t1200.000000",
    "\t\tcompilationCode\n",
    "#0110      12",
    "\t32.000000\t32.000000\t32.000000\t0.000000\t384.000000",
    "\t\tVM_notInAnyRelease\n",
    "#0216 1234567",
    "\t68.000000\t68.000000\t68.000000\t0.000000\t83950556.000000",
    "\t\tIProfiler_profilingSample\n",
    "Total number of messages: 1234582\n",
    "Total amount of data received: 83952140 bytes\n",
    "Average number of messages per compilation: 411527.343750\n",
];
const STOCK: &str = "JITServer Message Type Statistics:\nType# #called\t\tTypeName\n";

fn nth(text: &str, wanted: usize) -> Result<LogTable, LogError> {
    read(text.as_bytes(), NonZeroUsize::new(wanted), &Naming::default(), 4096)
}

fn last(text: &str) -> Snapshot {
    nth(text, 0).unwrap().snapshot
}

fn table(snapshot: &Snapshot) -> &Table {
    snapshot.total.tables().next().unwrap().1
}

fn counts(snapshot: &Snapshot) -> Vec<(&str, u64)> {
    table(snapshot).types.iter().map(|(name, row)| (&**name, row.count)).collect()
}

fn has_note(snapshot: &Snapshot, part: &str) -> bool {
    snapshot.notes.iter().any(|note| note.contains(part))
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

#[test]
fn a_sized_table_has_its_figures_and_its_side() {
    let snapshot = last(&WRITES.concat());
    let table = snapshot.total.from_server.as_ref().unwrap();
    assert_eq!((table.messages(), table.bytes), (1_234_582, Some(83_952_140)));
    assert!(table.sized && !table.partial && snapshot.notes.is_empty());
    assert_eq!(snapshot.total.compilation_count(Some(Sender::Server)), Some(3));
    let sizes = table.types["compilationCode"].sizes().unwrap();
    assert_eq!(sizes.squares, Some(100 * 100 + 400 * 400 + 700 * 700));
    assert_eq!((sizes.min, sizes.max, sizes.percentile(50)), (Some(100), Some(700), None));
}

#[test]
fn what_a_line_is_wrapped_in_makes_no_difference() {
    let json = |line: &str| serde_json::to_string(line).unwrap();
    let wrappings: [&dyn Fn(&str) -> String; 15] = [
        &|line| format!("2026-12-25T11:45:29.123456789Z {line}"),
        &|line| format!("[pod/jitserver-7d9f/jitserver] 2026-12-25T11:45:29Z {line}"),
        &|line| format!("Dec 25 11:45:29 node-1 jitserver[2446]: {line}"),
        &|line| format!("Dec 25 11:45:29 node-1 java[7]: {}", line.replace('\t', "#011")),
        &|line| format!("\x1b[36mserver-1  |\x1b[0m {line}\x1b[K"),
        &|line| format!("2026-12-25T11:45:29Z stderr F {line}"),
        &|line| format!("> > {line}  "),
        &|line| line.replace('\t', "        "),
        &|line| line.split_whitespace().collect::<Vec<_>>().join(" "),
        &|line| line.replace([' ', '\t'], "\u{a0}").replace("\u{a0}\u{a0}", "\u{a0} "),
        &|line| line.replace('.', ","),
        &|line| format!(r#"{{"log":{},"stream":"stderr"}}"#, json(&format!("{line}\n"))),
        &|line| format!("  \"textPayload\": {},\n  \"severity\": \"ERROR\"", json(line)),
        &|line| format!("time=11:45 msg={} unit=jitserver", json(line)),
        &|line| format!("{line}\n#JITServer: Server received request for stream 00007EFC\n"),
    ];
    let plain = WRITES.concat();
    for wrap in wrappings {
        let text = each_line(&plain, wrap);
        assert_eq!(last(&text), last(&plain), "{text}");
    }
    assert_eq!(last(&format!(r#"{{"message":{}}}"#, json(&plain))), last(&plain));
    let by_write = WRITES.map(|write| match write.strip_suffix('\n') {
        Some(end) => format!("11:45 stderr F {end}\n"),
        None => format!("11:45 stderr P {write}\n11:45 stdout F hello\n"),
    });
    assert_eq!(last(&by_write.concat()), last(&plain));
}

#[test]
fn other_output_may_land_between_any_two_writes() {
    let intruders = [
        "JVMDUMP039I Processing dump event \"user\", detail \"\" - please wait.\n",
        "#JITServer: compThreadID=0 has successfully compiled java/lang/String.length()I\n",
        "2026-12-25 11:45:29 INFO started in 1.5 s\n",
        " (warm) Compiling java/lang/Object.<init>()V\n\tat Main.main(Main.java:7)\n",
        "progress",
        "job #0110 3 retries\n",
        "\n",
    ];
    for (intruder, place) in intruders.iter().flat_map(|i| (0..=16).map(move |place| (i, place))) {
        // A count that fills its column has no visible end.
        if intruder.starts_with('2') && place == 11 {
            continue;
        }
        let text = WRITES[..place].concat() + intruder + &WRITES[place..].concat();
        for prefix in ["", "Dec 25 11:45:29 node-1 java[7]: "] {
            let text = each_line(&text, |line| format!("{prefix}{line}"));
            assert_eq!(last(&text), last(&WRITES.concat()), "{text}");
        }
    }
}

#[test]
fn a_count_with_no_visible_end_is_never_guessed() {
    for row in
        ["#0005 12345672026-12-25 INFO\n\t\tVM_a", "#0005 4.713\t\tVM_a", "#0005 4 713\t\tVM_a"]
    {
        let snapshot = last(&format!("{STOCK}#0001 4,713\t\tVM_b\n{row}\n"));
        assert_eq!(
            (counts(&snapshot), snapshot.lost(Loss::SkippedRows)),
            (vec![("VM_b", 4713)], 1)
        );
    }
}

#[test]
fn tables_that_two_pods_print_at_once_are_kept_apart() {
    let other = WRITES.concat().replace("compilationCode", "compilationRequest");
    let plain = WRITES.concat();
    let lines = plain.lines().zip(other.lines());
    let text: String = lines.map(|(a, b)| format!("client-1 | {a}\nserver-1 | {b}\n")).collect();
    assert_eq!(nth(&text, 1).unwrap().snapshot, last(&plain));
    assert_eq!(nth(&text, 2).unwrap().snapshot, last(&other));
}

#[test]
fn every_release_s_footer_makes_a_table_whole() {
    let rows = "#0000       2\t\tcompilationCode\n#0014       8\t\tVM_isStable\n";
    for footer in [
        "Total number of messages: 10. Average number of messages per compilation:5.000000\n",
        "Total number of messages: 10\n",
        "Total number of messages: 10\nAverage number of messages per compilation: 5.000000\n\
         Average number of messages per compilation request (including AOT cache hits): 2.500000\n",
    ] {
        let snapshot = last(&format!("{STOCK}{rows}{footer}"));
        assert_eq!(snapshot.total.compilation_count(Some(Sender::Server)), Some(2));
        assert_eq!((table(&snapshot).bytes, table(&snapshot).sized), (None, false));
        let kept = table(&snapshot).footer.as_ref().map(|lines| lines.join("\n") + "\n");
        assert_eq!(kept.as_deref(), (!footer.contains(". Average")).then_some(footer));
    }
    assert!(has_note(&last(STOCK), "0.22 to 0.32"));
}

#[test]
fn the_earliest_tables_have_no_footer_and_0_20_no_names() {
    let heading = "JITaaS Server Message Type Statistics:\nType# #called TypeName\n";
    let named =
        last(&format!("{heading}#0000       4 compilationCode\n#0304      9 VM_getClassFromCP\n"));
    assert_eq!(named.total.compilation_count(Some(Sender::Server)), Some(4));

    let rows = "#0000       4\n#0100       9\n#0300       1\n";
    let nameless = last(&format!("{heading}{rows}"));
    assert_eq!(table(&nameless).count_of("ResolvedMethod_isJNINative"), 9);
    assert_eq!(nameless.total.compilation_count(Some(Sender::Server)), Some(4));
    assert_eq!(counts(&last(rows)), [("#0000", 4), ("#0100", 9), ("#0300", 1)]);
    assert_eq!(counts(&last(&format!("{heading}#0050       4\n"))), [("#0050", 4)]);
}

#[test]
fn a_fragment_has_no_side_or_compilations_that_it_does_not_show() {
    let text = "See #9870 2 times:\n```\n| #0286 | 487 | VM_getClassFromMethodBlock |\n...\n\
                #0217  486 VM_getClassFromSignature  <- this one\n#0300    196\n#0304   5 VM_getCl`\n```\n\
                After:\n```\n#0000  12 compilationCode\n```";
    let first = nth(text, 1).unwrap();
    assert_eq!((first.tables, first.first_skipped_line), (2, Some(6)));
    let expected =
        [("VM_getCl", 5), ("VM_getClassFromMethodBlock", 487), ("VM_getClassFromSignature", 486)];
    assert_eq!(counts(&first.snapshot), expected);
    assert!(first.snapshot.total.from_unknown.unwrap().partial);
    assert!(last(text).total.from_server.is_some());
    assert_eq!(last(text).total.compilation_count(Some(Sender::Server)), None);
}

#[test]
fn a_table_cut_at_any_byte_has_no_wrong_figure() {
    let (text, whole) = (WRITES.concat(), last(&WRITES.concat()));
    for end in WRITES[..4].concat().len()..text.len() {
        let cut = last(&text[..end]);
        for (name, row) in &table(&cut).types {
            let mut rows = table(&whole).types.iter();
            assert!(rows.any(|(full, same)| full.starts_with(&**name) && same == row), "{end}");
        }
        assert!(table(&cut).partial || table(&cut).bytes == table(&whole).bytes, "{end}");
    }
}

#[test]
fn contradictions_are_kept_and_noted() {
    let text = WRITES.concat().replace("32.000000\t0.000000", "31.988510\t-nan");
    let snapshot = last(&text.replace("1234582", "1234584").replace("83952140", "83952000"));
    let row = &table(&snapshot).types["VM_notInAnyRelease"];
    assert_eq!((row.mean(), row.deviation()), (Some(31.98851), None));
    assert!(!table(&snapshot).partial);
    for part in ["VM_notInAnyRelease contradicts itself", "says 1,234,584", "says 83,952,000"] {
        assert!(has_note(&snapshot, part), "{part}");
    }
}

#[test]
fn swapped_names_are_put_right_only_for_the_releases_that_swap_them() {
    const EXPECTED: &str = "VM_isMethodHandleExpectedType";
    const FIELD: &str = "VM_getMemberNameFieldKnotIndexFromMethodHandleKnotIndex";
    for (release, typed) in [("0.30", FIELD), ("0.56", FIELD), ("0.61", FIELD), ("0.62", EXPECTED)]
    {
        let names = Release::named(release).unwrap().types.names(17);
        let rows = names.iter().flatten().enumerate().filter(|(_, name)| &***name != FIELD);
        let rows =
            rows.map(|(id, name)| format!("#{id:04} 5\t\t{}\n", name.replace(EXPECTED, typed)));
        let snapshot = last(&(STOCK.to_owned() + &rows.collect::<String>()));
        let printed =
            table(&snapshot).types[EXPECTED].printed.as_ref().and_then(|p| p.name.as_deref());
        assert_eq!(printed, (typed != EXPECTED).then_some(typed), "{release}");
    }
}

#[test]
fn tables_are_counted_and_picked() {
    let text: String =
        (1..=5000).map(|n| format!("{STOCK}#0008 {n}\t\tcompilationRequest\n")).collect();
    assert_eq!(counts(&last(&text)), [("compilationRequest", 5000)]);
    assert_eq!(counts(&nth(&text, 17).unwrap().snapshot), [("compilationRequest", 17)]);
    assert!(matches!(nth(&text, 5001), Err(LogError::NoSuchTable { tables: 5000, .. })));
    let no_table = "#0  0x00007f in main ()\nTotal number of messages: 5\nfixes #1234 12 times\n";
    assert!(nth(no_table, 0).unwrap_err().to_string().contains("TR_PrintJITServerMsgStats"));
}

#[test]
fn rows_past_the_limit_share_one_and_long_lines_are_skipped() {
    for (rows, overflow) in [(4096, 0), (40_000, 35_904)] {
        let text: String = (0..rows).map(|id| format!("#{id:04}       1\t\tVM_{id}\n")).collect();
        let snapshot = last(&format!("{STOCK}{}\n{text}", "x".repeat(2 << 20)));
        assert_eq!(
            (table(&snapshot).messages(), table(&snapshot).count_of(OVERFLOW_TYPE)),
            (rows, overflow)
        );
        assert_eq!(snapshot.lost(Loss::OverflowMessages), overflow);
    }
}

#[test]
fn the_rounding_of_a_long_run_does_not_pass_for_an_interval_s_deviation() {
    let reading = |count, sum, deviation| {
        last(&format!(
            "#0008 {count}\t9000.000000\t4.000000\t1.000000\t{deviation}\t{sum}\t\tcompilationRequest"
        ))
    };
    let deviation = |earlier: Snapshot, later: Snapshot| {
        table(&later.since(&earlier).unwrap()).types["compilationRequest"].deviation()
    };
    // 100, 400 and 700, and then 10, 20 and 30.
    assert_eq!(
        deviation(reading(3, 1200, "300.000000"), reading(6, 1260, "281.709070")),
        Some(10.0)
    );
    let long = reading(10_000_000, 40_000_000_000_u64, "2000.000000");
    assert_eq!(deviation(long, reading(10_000_002, 40_000_008_000, "1999.999801")), None);
}

#[test]
fn damaged_text_never_panics_and_gives_a_snapshot_that_opens() {
    let pieces = [
        "#011",
        "\t",
        " ",
        "é",
        "\"",
        "\":",
        "\x1b[",
        ".000000",
        "18446744073709551615",
        "\n",
        "nan",
        "|",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..1000 {
        let mut bytes = WRITES.concat().into_bytes();
        for _ in 0..random.usize(1..8) {
            let at = random.usize(..bytes.len());
            let end = bytes.len().min(at + random.usize(..6));
            bytes.splice(at..end, random.choice(pieces).unwrap().bytes());
        }
        let Ok(log) = read(&bytes[..], None, &Naming::default(), 4096) else { continue };
        let json = crate::formats::snapshot::to_json(&log.snapshot);
        assert_eq!(
            crate::formats::snapshot::read(json.as_bytes(), u64::MAX).unwrap(),
            log.snapshot
        );
    }
}

fn reversed(text: &str) -> String {
    text.lines().rev().map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_log_may_have_its_newest_line_first() {
    let first = WRITES.concat();
    let second =
        format!("{STOCK}#0008       2\t\tcompilationRequest\nTotal number of messages: 2\n");
    let by_write = WRITES.map(|write| match write.strip_suffix('\n') {
        Some(end) => format!("11:45 stderr F {end}\n"),
        None => format!("11:45 stderr P {write}\n"),
    });
    let as_json = each_line(&first, |line| serde_json::json!({ "log": line }).to_string());
    let interrupted = WRITES[..5].concat() + "progress\n" + &WRITES[5..].concat();
    for exported in [&first, &by_write.concat(), &as_json, &interrupted] {
        let text = reversed(&format!("ready\n{exported}between\n{second}bye\n"));
        assert_eq!(nth(&text, 1).unwrap().snapshot, last(&first), "{text}");
        assert_eq!((nth(&text, 0).unwrap().tables, last(&text)), (2, last(&second)), "{text}");
    }
    // The end of an earlier table shows no order.
    assert_eq!(last(&format!("Total number of messages: 7\n{first}")), last(&first));
}

#[test]
fn lines_cut_at_any_width_give_one_table_of_the_whole_rows() {
    let names = Release::named("0.56").unwrap().types.names(8);
    let rows = names.iter().flatten().enumerate().map(|(id, name)| {
        format!("#{id:04}      12   32.000000 32.000000 32.000000 0.000000 384.000000   {name}\n")
    });
    let footer = format!("Total number of messages: {}\n", 12 * rows.clone().count());
    let text = WRITES[..4].concat() + &rows.collect::<String>() + &footer;
    let whole = last(&text);
    for (mark, widths) in [(">", 20..100), ("…", 20..100), ("$", 60..80), ("", 70..100)] {
        for width in widths.step_by(7) {
            let cut = each_line(&text, |line| match line.get(..width) {
                Some(kept) if line.len() > width => format!("{kept}{mark}"),
                _ => line.to_owned(),
            });
            let log = nth(&cut, 0).unwrap();
            let kept = table(&log.snapshot);
            assert!(log.tables == 1 && kept.partial && has_note(&log.snapshot, "pager"), "{cut}");
            let named = kept.types.keys().filter(|name| !name.starts_with('#'));
            assert!(named.clone().all(|name| table(&whole).types.contains_key(name)), "{cut}");
            assert!(
                kept.types
                    .values()
                    .all(|row| row.count == 12 && row.bytes().is_none_or(|sum| sum == 384))
            );
            let is_whole = |line: &&str| line.starts_with('#') && line.len() <= width;
            assert!(mark.is_empty() || named.count() == text.lines().filter(is_whole).count());
        }
    }
}

#[test]
fn a_comparison_of_two_tables_is_refused() {
    let text = WRITES.concat();
    for compared in [
        each_line(&text, |line| format!("{line}      | {line}")),
        each_line(&text, |line| format!("{line}\t{line}")),
        each_line(&text, |line| format!("{:30.30}   {line}", line.replace('\t', " "))),
        each_line(&text, |line| format!("-{line}\n+{line}")),
        each_line(&text, |line| format!("< {line}\n---\n> {line}")),
    ] {
        assert!(matches!(nth(&compared, 0), Err(LogError::Comparison)), "{compared}");
    }
}
