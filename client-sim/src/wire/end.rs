//! The JVM's or the mock's end of one connection: sends its own messages and checks the other's.

use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Instant;

use jitstat_core::catalog::Role;
use jitstat_core::observation::Sender;

use super::frames;
use super::script::ScriptStep;
use super::simulation::{Simulation, SimulationError};
use super::sockets::WireChannel;
use crate::meter::Delivered;

/// How the ends tell each other that they have read all that was sent.
pub struct CatchUpSignals {
    caught_up: mpsc::Sender<()>,
    peer_caught_up: Receiver<()>,
}

impl CatchUpSignals {
    pub fn pair() -> [Self; 2] {
        let ((one, from_one), (other, from_other)) = (mpsc::channel(), mpsc::channel());
        [
            Self { caught_up: one, peer_caught_up: from_other },
            Self { caught_up: other, peer_caught_up: from_one },
        ]
    }
}

pub struct ConnectionEnd<'a> {
    simulation: &'a Simulation<'a>,
    side: Sender,
    connection: u64,
    channel: Box<dyn WireChannel>,
    signals: CatchUpSignals,
    played: u64,
    /// The same sequence at both ends.
    salts: fastrand::Rng,
    frame: Vec<u8>,
    last_sent: Instant,
    delivered: Delivered,
}

impl<'a> ConnectionEnd<'a> {
    pub fn new(
        simulation: &'a Simulation<'a>,
        side: Sender,
        connection: u64,
        socket: TcpStream,
        signals: CatchUpSignals,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            simulation,
            side,
            connection,
            channel: simulation.sockets.channel(side, socket)?,
            signals,
            played: 0,
            salts: fastrand::Rng::with_seed(connection),
            frame: Vec::new(),
            last_sent: Instant::now(),
            delivered: Delivered::default(),
        })
    }

    /// Tells the mock of each batch that it decides to play.
    pub fn play_jvm(
        mut self,
        first: ScriptStep,
        batches: &Receiver<Vec<ScriptStep>>,
        mock: SyncSender<Vec<ScriptStep>>,
    ) {
        let simulation = self.simulation;
        let is_late =
            |step: &ScriptStep| step.role == Role::Request && simulation.is_too_late(step.due);
        self.play(&[first]);
        while !simulation.has_failed()
            && let Ok(batch) = batches.recv()
            && !batch.first().is_some_and(is_late)
            && mock.send(batch.clone()).is_ok()
        {
            self.play(&batch);
        }
        drop(mock);
        // A close fails only if the relay has closed already.
        let _ = self.channel.close();
        self.await_close();
    }

    pub fn play_mock(
        mut self,
        first: ScriptStep,
        arrived: &mpsc::Sender<()>,
        batches: &Receiver<Vec<ScriptStep>>,
    ) {
        self.play(&[first]);
        let _ = arrived.send(());
        while !self.simulation.has_failed()
            && let Ok(batch) = batches.recv()
        {
            self.play(&batch);
        }
        self.await_close();
        let _ = self.channel.close();
        self.simulation.meter.add(self.delivered);
    }

    fn play(&mut self, steps: &[ScriptStep]) {
        let simulation = self.simulation;
        for step in steps.iter().take_while(|_| !simulation.has_failed()) {
            self.played += 1;
            simulation.filler.encode(&step.frame, self.salts.u64(..), &mut self.frame);
            let outcome =
                if step.sender == self.side { self.send(step) } else { self.receive(step) };
            simulation.check(outcome.map_err(|problem| {
                let (name, sender) = (simulation.script.name(step), step.sender);
                self.difference(
                    &format!("message {} (the {sender}'s {name})", self.played),
                    &problem,
                )
            }));
            if self.side == Sender::Server {
                simulation.meter.delivered(&mut self.delivered, 1, step.frame.length.into());
            }
        }
    }

    fn send(&mut self, step: &ScriptStep) -> Result<(), String> {
        if step.follows_own {
            // If the peer has gone, the run has failed already.
            let _ = self.signals.peer_caught_up.recv();
        }
        self.simulation.wait_until(step.due);
        self.simulation.pause(step.delay);
        self.last_sent = Instant::now();
        self.channel.send(&self.frame).map_err(|error| frames::describe(&error))
    }

    fn receive(&mut self, step: &ScriptStep) -> Result<(), String> {
        if step.follows_own {
            let _ = self.signals.caught_up.send(());
        }
        // Or a long gap in a paced trace would run into the timeout.
        self.simulation.wait_until(step.due);
        frames::receive(&mut *self.channel, &self.frame)?;
        if step.is_answer {
            self.delivered.waited(self.last_sent.elapsed());
        }
        Ok(())
    }

    fn await_close(&mut self) {
        if !self.simulation.has_failed() {
            let outcome = frames::receive_end(&mut *self.channel);
            let what = format!("the {}'s close", self.side.peer());
            self.simulation.check(outcome.map_err(|problem| self.difference(&what, &problem)));
        }
    }

    fn difference(&self, what: &str, problem: &str) -> SimulationError {
        SimulationError::Difference(format!("connection {}, {what}: {problem}", self.connection))
    }
}
