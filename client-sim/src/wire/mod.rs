//! Plays a JVM and a mock JITServer in the native protocol.
//!
//! Each copy of the load has a dispatcher, which spreads its messages over connections. Each
//! connection has a thread at either end, and both know what the other must send.

mod dispatcher;
mod end;
mod frames;
mod script;
mod simulation;
mod sockets;

use std::process::ExitCode;
use std::thread;

use jitstatd::cli;
use simulation::{Simulation, SimulationError};

use crate::options::SimulatorOptions;
use crate::workload::Workload;

pub fn run(options: &SimulatorOptions, workload: &Workload) -> anyhow::Result<ExitCode> {
    let simulation = Simulation::new(options, workload)?;
    thread::scope(|scope| {
        let simulation = &simulation;
        for copy in 0..options.clients {
            simulation
                .spawn(scope, move || dispatcher::run(simulation, scope, workload.copy(copy)));
        }
    });
    let unused_delays = simulation.script.unused_delays();
    match simulation.finish() {
        Ok(closing_line) => {
            for name in unused_delays {
                cli::tell(&format!(
                    "client-sim: --delay had no effect, since the load has no {name}"
                ));
            }
            cli::tell(&format!("client-sim: {closing_line}; every byte arrived unchanged"));
            Ok(ExitCode::SUCCESS)
        }
        Err(SimulationError::Difference(difference)) => {
            cli::tell(&format!("client-sim: {difference}"));
            Ok(ExitCode::from(cli::EXIT_FAILED))
        }
        Err(SimulationError::Setup(error)) => Err(error),
    }
}
