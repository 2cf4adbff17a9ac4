//! A simulated JITServer client.

mod grpc;
mod meter;
mod options;
mod profile;
mod verify;
mod wire;
mod workload;

use std::process::ExitCode;

use clap::Parser;
use jitstatd::cli;
use options::SimulatorOptions;
use workload::Workload;

fn main() -> ExitCode {
    cli::exit("client-sim", run(&SimulatorOptions::parse()))
}

fn run(options: &SimulatorOptions) -> anyhow::Result<ExitCode> {
    let workload = Workload::load(options)?;
    if options.wire.wire { wire::run(options, &workload) } else { grpc::run(options, &workload) }
}
