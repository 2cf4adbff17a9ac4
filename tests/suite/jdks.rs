//! Type names from a JDK's JIT library: one that `--types` gives, or one that a process has mapped.

mod running;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jitstat_core::catalog::Release;
use tempfile::TempDir;

use crate::inspect::recording::{KnownRecording, SWAPPED, payload, report, report_csv, words};
use crate::support::{data, expected_table, jitstat, run, shared};

/// A folder with a stripped JIT library, whose array lies among others as in OpenJ9's.
struct Jdk {
    folder: TempDir,
    library: PathBuf,
}

impl Jdk {
    fn of(names: &[String]) -> Self {
        Self::built(names, "lib/default", &[])
    }

    fn built(names: &[String], place: &str, flags: &[&str]) -> Self {
        let folder = tempfile::Builder::new().prefix("jdk [new] ").tempdir().unwrap();
        let (source, place) = (folder.path().join("names.c"), folder.path().join(place));
        let array = |name: &str, items: &[String]| {
            let items = String::from_iter(items.iter().map(|item| format!("{item:?},")));
            format!("const char *{name}[] = {{ {items} }};\n")
        };
        // The first array decides the order of the strings, and the last follows without a mark.
        let mut sorted = names.to_vec();
        sorted.retain(|name| name != "compilationRequest");
        sorted.sort();
        let others = ["noOpt", "cold", "not a name"].map(String::from);
        let arrays =
            [array("a", &sorted), "long gap = 1;".into(), array("b", names), array("c", &others)];
        fs::write(&source, arrays.concat()).unwrap();
        fs::create_dir_all(&place).unwrap();
        let library = place.join("libj9jit29.so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-s", "-fvisibility=hidden"]).args(flags).arg(&source);
        run(cc.arg("-o").arg(&library).stderr(Stdio::piped())).success();
        Self { folder, library }
    }

    fn path(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }
}

/// In the order of the enum.
fn names_of(release: &str, java: u16) -> Vec<String> {
    let names = Release::named(release).unwrap().types.names(java);
    names.into_iter().map(|name| name.unwrap().to_string()).collect()
}

/// As OpenJ9's array has them up to 0.61.
fn swapped(mut names: Vec<String>) -> Vec<String> {
    let [first, second] = SWAPPED.map(|name| names.iter().position(|it| it == name).unwrap());
    names.swap(first, second);
    names
}

/// Its capture, as a build with protocol 1.140 would have sent it.
fn restamped(mut recording: KnownRecording, folder: &Path) -> String {
    let mut stamps = 0;
    for packet in &mut recording.packets {
        let bytes = payload(packet).bytes;
        if let Some([0, 89 | 103, 0, 1, _, _, _, _, 8, 0]) = bytes.get(4..14) {
            let at = packet.len() - bytes.len() + 5;
            packet[at] = 140;
            stamps += 1;
        }
    }
    assert!(stamps > 0);
    let path = folder.join("1.140.pcap");
    fs::write(&path, recording.capture(|_| true)).unwrap();
    path.to_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs ../shared"]
fn the_next_protocol_gives_all_its_types_and_methods_from_a_stripped_library() {
    let reference = fs::read_to_string(shared("reference/message-types.tsv")).unwrap();
    let row = reference.lines().find(|row| row.starts_with("1.103\t") && row.contains("\t17+\t"));
    let names =
        Vec::from_iter(row.unwrap().rsplit('\t').next().unwrap().split(',').map(Into::into));
    let jdk = Jdk::of(&swapped(names));
    let lambdas = || KnownRecording::open(shared("recordings-0.60/lambdas").into());
    let capture = restamped(lambdas(), jdk.folder.path());
    for side in ["server", "client"] {
        let table =
            report(&["--types", jdk.path(), "--format", "openj9", "--side", side, &capture]);
        assert_eq!(table, lambdas().table(side));
    }
    lambdas().assert_methods(&report_csv(&["--types", jdk.path(), "--by", "method", &capture]));
    lambdas().assert_methods(&report_csv(&["--by", "method", &capture]));
}

#[test]
fn a_jdk_names_the_types_however_it_is_given_and_the_report_says_so() {
    let names = swapped(names_of("0.56", 8));
    let [modern, java_8, packed] = [
        Jdk::of(&names),
        Jdk::built(&names, "jre/lib/amd64/compressedrefs", &["-O2"]),
        Jdk::built(&names, "lib/default", &["-Wl,-z,pack-relative-relocs"]),
    ];
    let capture = restamped(KnownRecording::named("tiny"), modern.folder.path());
    assert!(words(&report(&[&capture])).contains("give the build's JDK with --types"));
    let renamed = modern.folder.path().join("copy");
    fs::copy(&modern.library, &renamed).unwrap();
    let [library, renamed] = [&modern.library, &renamed].map(|path| path.to_str().unwrap());
    for types in [modern.path(), java_8.path(), packed.path(), library, renamed] {
        let arguments = ["report", "--format", "openj9", "--types", types, &capture];
        let finished = run(jitstat().args(arguments)).exited(0);
        assert_eq!(finished.stdout, expected_table(data("tiny/server.log")), "{types}");
        assert!(finished.stderr.contains(&format!("names from {types}")), "{}", finished.stderr);
    }
    let summary = report(&["--types", modern.path(), &capture]);
    let (top, _) = summary.split_once("\n\n").unwrap();
    assert!(top.ends_with(&format!("Type names from {library}")), "{top}");
    assert!(summary.contains("93 requested, 93 ended"), "{summary}");
}

#[test]
fn a_late_capture_has_the_builds_ids_for_types_that_came_before_any_version() {
    let (jdk, mut late) = (Jdk::of(&names_of("0.56", 8)), KnownRecording::named("tiny"));
    late.packets.drain(..6);
    let released = jdk.folder.path().join("released.pcap");
    fs::write(&released, late.capture(|_| true)).unwrap();
    let expected = report(&["--format", "openj9", released.to_str().unwrap()]);
    assert!(expected.contains("VM_getVMInfo"));
    let capture = restamped(late, jdk.folder.path());
    assert_eq!(report(&["--format", "openj9", "--types", jdk.path(), &capture]), expected);
}

#[test]
fn the_two_swapped_names_follow_the_enum_whether_or_not_the_library_does() {
    let names = names_of("0.60", 21);
    for jdk in [Jdk::of(&swapped(names.clone())), Jdk::of(&names)] {
        let trace = jdk.folder.path().join("trace");
        fs::write(&trace, "sender\ttype\tbytes\nclient\t#0150\t16\nserver\t#0151\t16\n").unwrap();
        let table = report_csv(&["--types", jdk.path(), trace.to_str().unwrap()]);
        assert_eq!([&table[1][1], &table[2][1]], SWAPPED);
    }
}

#[test]
fn a_client_of_another_build_keeps_its_own_names() {
    let jdk = Jdk::of(&names_of("0.40", 8));
    let arguments = ["--format", "openj9", "--types", jdk.path(), &data("tiny/capture.pcap.gz")];
    assert_eq!(report(&arguments), expected_table(data("tiny/server.log")));
}

#[test]
fn a_library_without_names_or_a_damaged_one_is_refused_with_the_cause() {
    let refused = |types: &str, cause| {
        let capture = data("version-mismatch/capture.pcap.gz");
        run(jitstat().args(["report", "--types", types, &capture])).refused(types).refused(cause);
    };
    let without = Jdk::of(&["compilationCode", "other"].map(String::from));
    refused(without.path(), "holds no array of message names");
    refused(&data("tiny"), "it has no lib/*/libj9jit29.so");
    let jdk = Jdk::of(&names_of("0.56", 8));
    let whole = fs::read(&jdk.library).unwrap();
    for damaged in [&whole[..whole.len() / 2], &whole[..40], b"", b"garbage"] {
        fs::write(&jdk.library, damaged).unwrap();
        refused(jdk.path(), "it is damaged");
    }
}
