//! The README's demo prints what the README shows.

use crate::support::{client_sim, jitstatd, run};

const README: &str = include_str!("../../README.md");

#[test]
fn the_demo_prints_what_the_readme_shows() {
    let block = |language: &str| {
        README.split_once(&format!("```{language}\n")).unwrap().1.split("```").next().unwrap()
    };
    let demo = block("sh").lines().find_map(|line| line.strip_prefix("cargo run -q -- ")).unwrap();
    let (daemon_flags, simulator_flags) =
        demo.split_once("-- cargo run -q --bin client-sim -- ").unwrap();

    let port =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = jitstatd();
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["--listen", &port])
        .args(daemon_flags.split_whitespace());
    command
        .arg("--")
        .arg(client_sim().get_program())
        .args(["--server", &port])
        .args(simulator_flags.split_whitespace());
    let dump = run(&mut command).success();

    // `…` stands for lines left out.
    let mut printed = dump.lines();
    for shown in block("text").lines().filter(|line| line.trim() != "…") {
        assert!(printed.any(|line| line == shown), "no {shown:?} at its place in:\n{dump}");
    }
}
