//! The JVM's or the mock's end of one connection: sends its own messages and checks the other's.

use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Instant;

use jitstatd::internal::catalog::Role;
use jitstatd::internal::observation::Sender;

use super::frames;
use super::script::Step;
use super::sockets::Channel;
use super::stage::{Failure, Stage};
use crate::meter::Lap;

/// How the ends tell each other that they have read all that was sent.
pub struct Lines {
    caught_up: mpsc::Sender<()>,
    peer_caught_up: Receiver<()>,
}

impl Lines {
    pub fn pair() -> [Self; 2] {
        let ((one, from_one), (other, from_other)) = (mpsc::channel(), mpsc::channel());
        [
            Self { caught_up: one, peer_caught_up: from_other },
            Self { caught_up: other, peer_caught_up: from_one },
        ]
    }
}

pub struct End<'a> {
    stage: &'a Stage<'a>,
    side: Sender,
    connection: u64,
    channel: Box<dyn Channel>,
    lines: Lines,
    played: u64,
    /// The same sequence at both ends.
    salts: fastrand::Rng,
    frame: Vec<u8>,
    last_sent: Instant,
    lap: Lap,
}

impl<'a> End<'a> {
    pub fn new(
        stage: &'a Stage<'a>,
        side: Sender,
        connection: u64,
        socket: TcpStream,
        lines: Lines,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            stage,
            side,
            connection,
            channel: stage.sockets.channel(side, socket)?,
            lines,
            played: 0,
            salts: fastrand::Rng::with_seed(connection),
            frame: Vec::new(),
            last_sent: Instant::now(),
            lap: Lap::default(),
        })
    }

    /// Tells the mock of each hand that it decides to play.
    pub fn play_jvm(
        mut self,
        first: Step,
        hands: &Receiver<Vec<Step>>,
        mock: SyncSender<Vec<Step>>,
    ) {
        let stage = self.stage;
        let is_late = |step: &Step| step.role == Role::Request && stage.is_too_late(step.due);
        self.play(&[first]);
        while !stage.has_failed()
            && let Ok(hand) = hands.recv()
            && !hand.first().is_some_and(is_late)
            && mock.send(hand.clone()).is_ok()
        {
            self.play(&hand);
        }
        drop(mock);
        // A close fails only if the relay has closed already.
        let _ = self.channel.close();
        self.await_close();
    }

    pub fn play_mock(
        mut self,
        first: Step,
        arrived: &mpsc::Sender<()>,
        hands: &Receiver<Vec<Step>>,
    ) {
        self.play(&[first]);
        let _ = arrived.send(());
        while !self.stage.has_failed()
            && let Ok(hand) = hands.recv()
        {
            self.play(&hand);
        }
        self.await_close();
        let _ = self.channel.close();
        self.stage.meter.add(self.lap);
    }

    fn play(&mut self, steps: &[Step]) {
        let stage = self.stage;
        for step in steps.iter().take_while(|_| !stage.has_failed()) {
            self.played += 1;
            stage.filler.encode(&step.frame, self.salts.u64(..), &mut self.frame);
            let outcome =
                if step.sender == self.side { self.send(step) } else { self.receive(step) };
            stage.check(outcome.map_err(|problem| {
                let (name, sender) = (stage.script.name(step), step.sender);
                self.difference(
                    &format!("message {} (the {sender}'s {name})", self.played),
                    &problem,
                )
            }));
            if self.side == Sender::Server {
                stage.meter.delivered(&mut self.lap, 1, step.frame.length.into());
            }
        }
    }

    fn send(&mut self, step: &Step) -> Result<(), String> {
        if step.follows_own {
            // If the peer has gone, the run has failed already.
            let _ = self.lines.peer_caught_up.recv();
        }
        self.stage.wait_until(step.due);
        self.stage.pause(step.delay);
        self.last_sent = Instant::now();
        self.channel.send(&self.frame).map_err(|error| frames::describe(&error))
    }

    fn receive(&mut self, step: &Step) -> Result<(), String> {
        if step.follows_own {
            let _ = self.lines.caught_up.send(());
        }
        // Or a long gap in a paced trace would run into the timeout.
        self.stage.wait_until(step.due);
        frames::receive(&mut *self.channel, &self.frame)?;
        if step.is_answer {
            self.lap.waited(self.last_sent.elapsed());
        }
        Ok(())
    }

    fn await_close(&mut self) {
        if !self.stage.has_failed() {
            let outcome = frames::receive_end(&mut *self.channel);
            let what = format!("the {}'s close", self.side.peer());
            self.stage.check(outcome.map_err(|problem| self.difference(&what, &problem)));
        }
    }

    fn difference(&self, what: &str, problem: &str) -> Failure {
        Failure::Difference(format!("connection {}, {what}: {problem}", self.connection))
    }
}
