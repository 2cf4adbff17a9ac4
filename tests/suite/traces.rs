//! Traces, however they were saved.

use jitstat_core::catalog::Naming;
use jitstat_core::formats::trace::TraceReader;
use jitstat_core::recorder::{Limits, Recorder};
use jitstat_core::snapshot::Snapshot;
use jitstat_core::time::Period;
use jitstatd::unpack;

use crate::support::{Daemon, client_sim, data, run};

pub fn text_of(path: impl AsRef<std::path::Path>) -> String {
    std::io::read_to_string(unpack::open(path.as_ref()).unwrap()).unwrap()
}

pub fn read(trace: impl AsRef<[u8]>) -> Result<Snapshot, String> {
    let recorder = Recorder::new(Limits::default());
    let recorded = TraceReader::new(trace.as_ref())
        .and_then(|t| t.record(&recorder, &Naming::default(), Period::default()));
    recorded.map(|()| recorder.snapshot()).map_err(|error| error.to_string())
}

#[test]
fn editors_and_spreadsheets_do_not_change_a_trace() {
    let clean = text_of(data("tiny/trace.tsv.gz"));
    let (header, rows) = clean.split_once('\n').unwrap();
    let each_row = |change: &dyn Fn(Vec<&str>) -> String| -> String {
        rows.lines().map(|row| change(row.split('\t').collect()) + "\n").collect()
    };
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!(
            "```\n{}```\n",
            clean.replace("\t11992\n", "\t1.1992E+04\n").replace("\t40\n", "\t4e+01\n")
        ),
        format!("\n{}", clean.replace('\n', "\n\n")),
        format!("{header},,,,,\n{},,,,,\n", rows.replace('\t', ",")),
        format!(
            "sep=;\n\"{header}\";;;;;\n{}",
            each_row(&|cells| format!("\"{}\"", cells.join("\";\"")))
        ),
        format!(
            "{header} color=red\n{}",
            each_row(&|cells| cells.into_iter().rev().collect::<Vec<_>>().join("\t"))
        ),
        format!("{header}\n{}", each_row(&|cells| format!("remark\t{}", cells.join(" \t ")))),
    ];
    let expected = read(&clean).unwrap();
    assert_eq!(expected.total.messages(), 3181);
    for (index, variant) in variants.map(String::into_bytes).into_iter().chain([utf16]).enumerate()
    {
        assert!(read(variant).unwrap() == expected, "variant {index}");
    }
}

#[test]
fn three_columns_are_enough_and_the_rest_is_unknown() {
    let snapshot =
        read("type\tbytes\tsender\ncompilationRequest\t100\tclient\n#0000\t40\tserver\n").unwrap();
    assert_eq!(snapshot.total.from_server.unwrap().count_of("compilationCode"), 1);
    assert!(
        snapshot.total.timing.is_none() && snapshot.clients.is_empty() && snapshot.span.is_none()
    );
}

#[test]
fn a_malformed_trace_is_refused_with_its_line() {
    let long = format!("client\t{}\t1", "x".repeat(1 << 20));
    for (row, expected) in [
        ("jvm\tping\t16", "`sender` is \"jvm\", but must be client or server"),
        ("client\tping\t-1", "`bytes` is \"-1\""),
        ("client\tping\t4294967296", "from 0 to 4294967295"),
        ("client\tping\t11.992", "in plain digits"),
        ("client\tping\t1.20E+04", "in plain digits"),
        ("#VALUE!\tping\t16", "`sender` is \"#VALUE!\""),
        ("client\tping", "`bytes` is missing"),
        ("client\tping\t16\t1", "it has 4 cells, but the heading has 3"),
        ("# format=2", "use a newer jitstat"),
        (&long, "longer than 1 MiB"),
    ] {
        let error = read(format!("sender\ttype\tbytes\n\nclient\tping\t16\n{row}\n")).unwrap_err();
        assert!(error.starts_with("line 4: ") && error.contains(expected), "{error}");
    }
    assert_eq!(read("sender,type\n").unwrap_err(), "line 1: the heading lacks the column `bytes`");
    assert!(read("").unwrap_err().contains("is this a trace?"));
}

#[test]
fn client_sim_names_the_file_and_line_and_sends_nothing() {
    let (daemon, folder) = (Daemon::start(&[]), tempfile::tempdir().unwrap());
    let path = folder.path().join("bad.tsv");
    std::fs::write(&path, "sender\ttype\tbytes\nclient\tping\t16\nclient\tping\tmany\n").unwrap();
    run(client_sim().args(["--server", &daemon.grpc(), "--replay"]).arg(&path))
        .refused("bad.tsv: line 3: `bytes`");
    assert_eq!(daemon.snapshot().total.messages(), 0);
}

const RECORDED: &str = "# protocol=1.89 java=8
time_us\tclient\tconnection\tsender\ttype\tbytes\tlevel\tstatus
0\t1\t1\tclient\tcompilationRequest\t4000\twarm\t
";

#[test]
fn a_last_number_that_may_be_cut_is_noted() {
    let is_noted =
        |trace: &str| read(trace).unwrap().notes.iter().any(|it| it.contains("line end"));
    assert!(is_noted("sender,type,bytes\nclient,ping,3"));
    assert!(is_noted(&format!("{RECORDED}9\t1\t1\tserver\tping\t3")));
    assert!(
        !is_noted("sender,type,bytes\nclient,ping,32\n")
            && !is_noted(RECORDED.trim_end_matches('\n'))
    );
}

#[test]
fn only_a_trace_that_says_so_has_names_in_json() {
    let names = |comment: &str| -> Vec<String> {
        let rows = r#"client,""" a\n""",1
client,"C:\new",1"#;
        let table =
            read(format!("sender,type,bytes\n{comment}\n{rows}\n")).unwrap().total.from_client;
        table.unwrap().types.into_keys().map(|name| name.to_string()).collect()
    };
    assert_eq!(names("# names=json"), [" a\n", r"C:\new"]);
    assert_eq!(names(""), [r#"" a\n""#, r"C:\new"]);
}

#[test]
fn comments_declare_another_compiler_s_roles() {
    let trace = "time_us,connection,sender,type,bytes
# role=request type=Compile it
0,1,client,Compile it,16
# role=failure type=\" gave up\",,,,
# names=json
9,1,server,\"\"\" gave up\"\"\",16
";
    let compilations = read(trace).unwrap().total.compilations.unwrap();
    let failed =
        compilations.ended_where(|outcome, _| outcome == jitstat_core::catalog::Outcome::Failure);
    assert_eq!((compilations.requests(), failed.count, failed.duration_us.sum), (1, 1, 9));
    assert!(read(trace.replace("=failure", "=final")).unwrap_err().starts_with("line 4: role="));
}
