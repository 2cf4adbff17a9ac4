//! Message names: the catalog, and `--types`.

use std::process::{Command, Stdio};

use jitstat_core::catalog::{Edition, Naming, Release};
use jitstatd::grpc::proto::Message;
use jitstatd::grpc::proto::message::Type;

use crate::caller::{batch, message, record};
use crate::support::{Daemon, jitstat, jitstatd, program_path, run, shared};

#[test]
#[ignore = "needs ../shared"]
fn every_released_numbering_equals_the_reference() {
    let reference = std::fs::read_to_string(shared("reference/message-types.tsv")).unwrap();
    let rows: Vec<Vec<&str>> =
        reference.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), 59);
    for row in &rows {
        let [protocol, releases, javas, names] = row[..] else { panic!("{:?}", &row[..2]) };
        let javas = match javas {
            "*" => &[8, 11, 17][..],
            "8,11" => &[8, 11],
            _ => &[17, 21, 25],
        };
        for (release, &java) in releases
            .split(',')
            .filter(|&r| r != "master")
            .flat_map(|r| javas.iter().map(move |j| (r, j)))
        {
            let edition =
                Edition { protocol: None, release: Some(release.into()), java: Some(java) };
            let numbering = Naming::default().declared(&edition);
            let ours: Vec<_> = (0..=numbering.last_id())
                .map(|id| numbering.name(id).map_or("", |name| name))
                .collect();
            assert_eq!(ours.join(","), names, "{release} on Java {java}");
            assert_eq!(numbering.edition().protocol.unwrap().to_string(), protocol);
        }
    }
    let known = |release: &Release| rows.iter().any(|row| row[1].starts_with(release.versions[0]));
    assert!(Release::all().iter().all(known), "the reference lacks a release of the catalog");
}

fn name_of(id: u32, flags: &[&str]) -> String {
    let daemon = Daemon::start(flags);
    record(&daemon, batch([Message { r#type: Some(Type::TypeId(id)), ..message("", 16) }]))
        .unwrap();
    daemon.snapshot().total.from_client.unwrap().types.into_keys().next().unwrap().to_string()
}

#[test]
fn flags_name_the_ids_of_a_stream_that_states_nothing() {
    assert_eq!(name_of(216, &["--openj9", "0.56", "--java", "8"]), "IProfiler_profilingSample");
    assert_eq!(name_of(214, &["--openj9", "0.56.0", "--java", "17"]), "IProfiler_profilingSample");
    assert_eq!(name_of(216, &["--openj9", "0.56"]), "#0216");
    run(jitstatd().args(["--openj9", "0.34"])).refused("not a known OpenJ9 release (0.20 to 0.62)");
}

#[test]
fn a_developers_header_names_the_types() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("MessageTypes.hpp");
    let header = "\u{feff}// mine\r\nenum MessageType : uint16_t\r\n   {\r\n   first = 0, // one, two\r\n\
        #if defined(J9VM_OPT_METHOD_HANDLE)\r\n   old,\r\n#endif\r\n   VM_mine,\r\n   MessageType_MAXTYPE\r\n   };\r\n";
    std::fs::write(&path, header).unwrap();
    let path = path.to_str().unwrap();
    assert_eq!(name_of(1, &["--types", path, "--java", "11"]), "old");
    assert_eq!(name_of(1, &["--types", path, "--java", "17"]), "VM_mine");
    assert_eq!(name_of(2, &["--types", path, "--java", "17"]), "#0002");
    assert_eq!(name_of(0, &["--types", path]), "first");
    assert_eq!(name_of(1, &["--types", path]), "#0001");

    std::fs::write(path, "a\nb\nb\n").unwrap();
    run(jitstatd().args(["--types", path]))
        .refused("MessageTypes.hpp: line 3: \"b\" is listed twice");
}

fn report_on(trace: &str, flags: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trace).unwrap();
    run(jitstat().arg("report").arg(file.path()).args(flags)).success()
}

#[test]
fn ids_without_a_version_stay_ids_and_the_top_says_how_to_name_them() {
    assert_eq!(name_of(216, &[]), "#0216");
    let trace = "sender\ttype\tbytes\nclient\t#0216\t32\n";
    let summary = report_on(trace, &[]);
    let (top, tables) = summary.split_once("\n\n").unwrap();
    assert!(top.contains("--openj9") && tables.contains("#0216"), "{summary}");
    let named = report_on(trace, &["--openj9", "0.56", "--java", "8"]);
    assert!(named.contains("IProfiler_profilingSample") && !named.contains("--openj9"), "{named}");
    assert!(!report_on(&trace.replace("#0216", "VM_getVMInfo"), &[]).contains("--openj9"));
}

/// The ids are those of master's `MessageTypes.hpp` on Java 17, while it had each version.
#[test]
fn a_protocol_between_two_releases_names_nothing_past_their_first_difference() {
    for (minor, first_difference) in [(83, 76), (85, 76), (86, 76), (87, 76), (96, 88)] {
        let rows = String::from_iter((0..230).map(|id| format!("client\t#{id:04}\t32\n")));
        let trace = format!("# protocol=1.{minor} java=17\nsender\ttype\tbytes\n{rows}");
        let csv = report_on(&trace, &["--format", "csv"]);
        let unnamed = csv.lines().filter_map(|row| row.strip_prefix("client,#")?[..4].parse().ok());
        assert_eq!(
            Vec::<u32>::from_iter(unnamed),
            Vec::from_iter(first_difference..230),
            "1.{minor}"
        );
    }
}

/// 56 is what 0.20 answers to another version, and `compilationAOTCachePersistenceFailure` in 0.56.
#[test]
fn a_status_is_that_of_the_clients_release_once_the_server_has_accepted_it() {
    let compilation = |connection, reply| {
        format!(
            "1\t{connection}\tclient\tcompilationRequest\t400\t\n1\t{connection}\tserver\t{reply}\n"
        )
    };
    let heading = "# protocol=1.89 java=8\nclient\tconnection\tsender\ttype\tbytes\tstatus\n";
    let [code, failure] = [(1, "compilationCode\t400\t"), (2, "compilationFailure\t48\t56")]
        .map(|(a, b)| compilation(a, b));
    let accepted = report_on(&[heading, &code, &failure].concat(), &[]);
    assert!(accepted.contains("status 56 compilationAOTCachePersistenceFailure"), "{accepted}");
    assert!(!accepted.contains("mismatch"), "{accepted}");
    assert!(report_on(&[heading, &failure].concat(), &[]).contains("version mismatch"));
}

#[test]
fn a_list_of_types_without_an_end_is_refused_at_the_limit() {
    let mut endless = Command::new("timeout");
    endless.arg("60").arg(program_path("jitstatd")).args(["--types", "/dev/zero"]);
    run(endless.stderr(Stdio::piped())).refused("larger than 20 MiB");
}
