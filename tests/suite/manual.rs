//! The manual's commands print what it shows, and its links lead somewhere.
//!
//! The README's end states the conventions of the examples. A `console` block is run here. The
//! commands of an `sh` block install or build, so a script of `.ci` runs them, unless the block says
//! that it needs a JVM or a cluster.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process_group};

use crate::capture::network::Namespace;
use crate::support::{DEADLINE, Process, Signal, program_path};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Starts the line that gives a command's exit status.
const STATUS: &str = "\x1e";

/// The README and every page of `docs`.
fn pages() -> Vec<String> {
    files("docs/**/*.md").chain(["README.md".into()]).collect()
}

fn files(pattern: &str) -> impl Iterator<Item = String> {
    let paths = glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(ROOT))).unwrap();
    paths.map(|path| path.unwrap().strip_prefix(ROOT).unwrap().display().to_string())
}

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

struct Example {
    command: String,
    shown: Vec<String>,
}

fn examples(page: &str) -> Vec<Example> {
    let (text, mut examples) = (read(page), Vec::new());
    for block in text.split("```").skip(1).step_by(2) {
        let Some(session) = block.strip_prefix("console") else { continue };
        for example in session.split("\n$ ").skip(1) {
            let mut lines = example.lines();
            let mut command = lines.next().unwrap().to_owned();
            while command.ends_with(['\\', '|'])
                || command.starts_with("for ") && !command.ends_with("done")
            {
                command = format!("{command}\n{}", lines.next().unwrap());
            }
            examples.push(Example { command, shown: lines.map(String::from).collect() });
        }
    }
    examples
}

/// Whether `printed` is `shown`, in which `…` stands for any number of items.
fn fits(shown: &[&str], printed: &[&str], same: &dyn Fn(&str, &str) -> bool) -> bool {
    match (shown, printed) {
        ([], _) => printed.is_empty(),
        (["…", rest @ ..], _) => (0..=printed.len()).any(|n| fits(rest, &printed[n..], same)),
        ([first, rest @ ..], [item, more @ ..]) => same(first, item) && fits(rest, more, same),
        (_, []) => false,
    }
}

fn same_words(shown: &str, printed: &str) -> bool {
    // A figure that varies may change its unit too.
    let is_unit =
        |word: &str| shown.contains('~') && ["µs", "ms", "s", "B", "KiB", "MiB"].contains(&word);
    let [pattern, words] = [shown, printed].map(|line| {
        Vec::from_iter(line.split([' ', ';']).filter(|word| !word.is_empty() && !is_unit(word)))
    });
    fits(&pattern, &words, &|shown, word| {
        shown == word || shown.starts_with('~') && word.starts_with(|c: char| c.is_ascii_digit())
    })
}

fn shows(shown: &[String], output: &str) -> bool {
    let shown = Vec::from_iter(shown.iter().map(String::as_str).filter(|l| !l.starts_with('^')));
    // Figures that vary move the columns of their table.
    let varies = shown.iter().any(|line| line.contains('~'));
    let same = |shown: &str, line: &str| {
        shown == line || (varies || shown.contains('…')) && same_words(shown, line)
    };
    let is_left_out = |line: &str| {
        line.starts_with(STATUS)
            || line.contains(" INFO ") && !shown.iter().any(|s| *s != "…" && same(s, line))
    };
    fits(&shown, &Vec::from_iter(output.lines().filter(|line| !is_left_out(line))), &same)
}

/// A shell in a process group of its own, which keys reach as a whole and which ends with the test.
struct Terminal {
    shell: Process,
    command: String,
    /// Where the output of that command starts.
    start: usize,
}

impl Terminal {
    fn open(folder: &Path) -> Self {
        let programs = program_path("client-sim").parent().unwrap().display().to_string();
        let mut bash = Command::new("bash");
        bash.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        bash.current_dir(folder).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut terminal = Self { shell: Process::spawn(&mut bash), command: "".into(), start: 0 };
        // An interactive shell survives the keys too.
        terminal.enter("exec 2>&1; trap : INT QUIT");
        terminal.finish(&[]);
        terminal
    }

    fn enter(&mut self, command: &str) {
        // The test runs as root, on programs that are built already.
        self.command = (command.replace("sudo ", ""))
            .replace("cargo run -q --bin client-sim --", "client-sim")
            .replace("cargo run -q --", "jitstatd");
        self.start = self.shell.stdout().len();
        let report = format!("status=$?; echo {STATUS}$status; (exit $status)");
        let stdin = self.shell.child.stdin.as_mut().unwrap();
        writeln!(stdin, "{{ {}\n}} < /dev/null; {report}", self.command).unwrap();
    }

    fn press(&self, key: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.shell.child), key);
    }

    fn wait_for(&self, what: &str, deadline: Duration, ready: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let output = self.shell.stdout().split_off(self.start);
            if ready(&output) {
                return output;
            }
            let command = &self.command;
            assert!(start.elapsed() < deadline, "$ {command}\n{output}\nExpected:\n{what}");
            thread::sleep(Duration::from_millis(200));
        }
    }

    /// Whether the command succeeded. A job in the background may print after it has ended.
    fn finish(&self, shown: &[String]) -> bool {
        let ended = self.wait_for("its end", DEADLINE, |output| output.contains(STATUS));
        self.wait_for(&shown.join("\n"), DEADLINE / 6, |output| shows(shown, output));
        ended.contains(&format!("{STATUS}0"))
    }

    /// Has a second terminal play traffic for a daemon in the foreground, and presses the keys.
    fn attend(&self, shown: &[String], play: impl FnOnce()) {
        self.wait_for("its start", DEADLINE, |output| {
            output.contains("is ready")
                && (output.contains("tcpdump: listening") || !self.command.contains("tcpdump"))
        });
        play();
        // tcpdump may be far behind on a busy machine, so ask until the table is whole.
        if shown.iter().any(|line| line == "^\\") {
            self.wait_for(&shown.join("\n"), DEADLINE / 6, |output| {
                self.press(Signal::QUIT);
                shows(shown, output)
            });
        }
        self.press(Signal::INT);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.press(Signal::KILL);
    }
}

/// Runs a page from top to bottom, in a network of its own since it uses fixed ports.
fn follow(page: &str, examples: &[Example]) {
    let (folder, network) = (tempfile::tempdir().unwrap(), Namespace::new());
    for name in ["examples", "tests"] {
        std::os::unix::fs::symlink(format!("{ROOT}/{name}"), folder.path().join(name)).unwrap();
    }
    let open = || network.within(|| Terminal::open(folder.path()));
    let run_in = |mut terminal: Terminal, Example { command, shown }: &Example| {
        terminal.enter(command);
        assert!(terminal.finish(shown), "{page}: {command} failed");
    };
    let mut terminal = open();
    for (index, example @ Example { command, shown }) in examples.iter().enumerate() {
        if command.contains("pip install") {
            run_in(Terminal::open(folder.path()), example);
            continue;
        }
        terminal.enter(command);
        if shown.iter().any(|line| line == "^C") {
            let traffic = examples.iter().find(|e| e.command.starts_with("client-sim --wire"));
            terminal.attend(shown, || run_in(open(), traffic.unwrap()));
        }
        let may_fail = examples.get(index + 1).is_some_and(|next| next.command == "echo $?");
        assert!(terminal.finish(shown) || may_fail, "{page}: {command} failed");
    }
}

#[test]
#[ignore = "needs root, curl, grpcurl, openssl, tcpdump, python3-venv, and pip's access to grpcio"]
fn every_example_prints_what_its_page_shows() {
    let pages = pages().into_iter().map(|page| (examples(&page), page));
    let pages = Vec::from_iter(pages.filter(|(examples, _)| !examples.is_empty()));
    assert!(pages.len() >= 7, "the README and six task pages have examples");
    thread::scope(|scope| {
        for (examples, page) in &pages {
            let thread = thread::Builder::new().name(page.clone());
            thread.spawn_scoped(scope, || follow(page, examples)).unwrap();
        }
    });
}

#[test]
fn ci_runs_every_other_command_that_needs_no_jvm_or_cluster() {
    let scripts = String::from_iter(files(".ci/*").map(read));
    let is_run = |command: &str| {
        let mut endings = scripts.lines().filter_map(|line| line.trim().strip_prefix(command));
        endings.any(|ending| ending.is_empty() || ending.starts_with(' '))
    };
    let mut checked = 0;
    // The benchmarks take half an hour, and an idle machine.
    for page in pages().into_iter().filter(|page| page != "docs/performance.md") {
        for block in read(&page).split("```").skip(1).step_by(2) {
            let Some(lines) = block.strip_prefix("sh\n") else { continue };
            if lines.starts_with("# Needs a JVM") || lines.starts_with("# Needs a cluster") {
                continue;
            }
            for line in lines.lines() {
                let command = line.split(" #").next().unwrap().trim().trim_start_matches("sudo ");
                assert!(is_run(command), "no script of .ci runs this line of {page}: {line}");
                checked += 1;
            }
        }
    }
    assert!(checked > 10, "only {checked} commands");
}

#[test]
fn output_that_differs_from_an_example_is_noticed() {
    let shown = ["sent 3 in …", "…", "  all  ~1.5 KiB  7"].map(String::from);
    assert!(shows(&shown, "sent 3 in 2 s\n0:00 INFO ready\n all 900 B 7\n"));
    for wrong in [
        "sent 4 in 2 s\n all 900 B 7\n",
        "sent 3 in 2 s\n all - 7\n",
        "sent 3 in 2 s\n all 900 B 8\n",
        "sent 3 in 2 s\n all 900 B 7\nmore\n",
        "0:00 WARN lost\nsent 3 in 2 s\n all 900 B 7\n",
        "",
    ] {
        assert!(!shows(&shown, wrong), "{wrong}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let prose = |text: String| String::from_iter(text.split("```").step_by(2));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut checked = 0;
    for page in pages() {
        let (text, path) = (prose(read(&page)), Path::new(ROOT).join(&page));
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_it = |line: &str| line.starts_with('#') && anchor(line) == heading;
            assert!(target.exists(), "{page}: {link}");
            assert!(heading.is_empty() || prose(read(target)).lines().any(is_it), "{page}: {link}");
            checked += 1;
        }
    }
    assert!(checked > 30, "only {checked} links");
}
