//! The commands of `docs/watching-jvms.md`, taken from the page. They use its fixed ports.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, kill_process_group};

use super::rig::Server;
use crate::support::{
    Process, Signal, client_sim, data, eventually, expected_table, program_path, run, tables,
};

/// The page's one-line command that holds `words`, in a process group of its own as at a terminal.
fn from_the_page(words: &str) -> Command {
    let page = include_str!("../../../docs/watching-jvms.md");
    let mut commands = page.split("```sh\n").skip(1).filter_map(|block| block.lines().next());
    let line = commands.find(|line| line.contains(words)).unwrap();
    let programs = program_path("jitstatd").parent().unwrap().display().to_string();
    let mut command = Command::new("bash");
    // An interactive shell survives the keys too.
    command.args(["-c", &format!("trap : INT QUIT; {line}")]).process_group(0);
    command
        .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()))
        .env("JITSTATD_LISTEN", "off");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Ends the whole pipeline if the test fails.
struct Terminal(Option<Process>);

impl Terminal {
    fn press(&self, key: Signal) {
        if let Some(shell) = &self.0 {
            let _ = kill_process_group(Pid::from_child(&shell.child), key);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.press(Signal::KILL);
    }
}

#[test]
#[ignore = "needs tcpdump, root and port 38400"]
fn the_tcpdump_pipeline_gives_the_servers_table() {
    let _port = Server::reserve(38400);
    let mut terminal = Terminal(Some(Process::spawn(&mut from_the_page("tcpdump"))));
    let shell = terminal.0.as_ref().unwrap();
    shell.logged("tcpdump: listening on");
    shell.logged("is ready");
    let dump = || {
        let before = shell.stdout().len();
        terminal.press(Signal::QUIT);
        eventually("a table", || tables(&shell.stdout()[before..]).pop())
    };
    dump();

    let direct = ["--wire", "--server", "38400", "--mock-server", "38400", "--paced"];
    run(client_sim().args(direct).args(["--replay", &data("tiny/trace.tsv.gz")])).success();
    let expected = expected_table(data("tiny/server.log"));
    // tcpdump drops what it has not read by Ctrl-C, and may be far behind on a busy machine.
    for pause in [10, 100, 1000, 10_000] {
        std::thread::sleep(Duration::from_millis(pause));
        if dump() == expected {
            break;
        }
    }
    terminal.press(Signal::INT);
    let ended = terminal.0.take().unwrap().wait().exited(0);
    assert_eq!(tables(&ended.stdout).pop(), Some(expected), "{}", ended.stderr);
}

#[test]
#[ignore = "needs ports 38401 and 38402"]
fn the_relay_can_be_tried_without_a_jvm() {
    let _ports = [38401, 38402].map(Server::reserve);
    let dump = run(&mut from_the_page("client-sim --wire")).success();
    assert!(dump.contains("#0008      20\t"), "{dump}");
}
