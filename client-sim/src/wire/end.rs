//! The JVM's or the mock's end of one connection: sends its own messages and checks the other's.

use std::io::{self, BufRead, ErrorKind};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Instant;

use jitstat_core::catalog::Role;
use jitstat_core::observation::Sender;
use jitstat_core::wire::{ByteOrder, Frame};

use super::script::ScriptStep;
use super::sockets::WireChannel;
use super::{Simulation, SimulationError};
use crate::meter::Delivered;

/// How the ends tell each other that they have read all that was sent.
pub struct CatchUpSignals {
    caught_up: mpsc::Sender<()>,
    peer_caught_up: Receiver<()>,
}

impl CatchUpSignals {
    pub fn pair() -> [Self; 2] {
        let (one, from_one) = mpsc::channel();
        let (other, from_other) = mpsc::channel();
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
    pub(super) fn new(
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
        self.channel.send(&self.frame).map_err(|error| describe(&error))
    }

    fn receive(&mut self, step: &ScriptStep) -> Result<(), String> {
        if step.follows_own {
            let _ = self.signals.caught_up.send(());
        }
        // Or a long gap in a paced trace would run into the timeout.
        self.simulation.wait_until(step.due);
        receive(&mut *self.channel, &self.frame)?;
        if step.is_answer {
            self.delivered.waited(self.last_sent.elapsed());
        }
        Ok(())
    }

    fn await_close(&mut self) {
        if !self.simulation.has_failed() {
            let outcome = receive_end(&mut *self.channel);
            let what = format!("the {}'s close", self.side.peer());
            self.simulation.check(outcome.map_err(|problem| self.difference(&what, &problem)));
        }
    }

    fn difference(&self, what: &str, problem: &str) -> SimulationError {
        SimulationError::Difference(format!("connection {}, {what}: {problem}", self.connection))
    }
}

/// A prime, so that bytes that are moved by a buffer's length do not match.
const NOISE_BYTES: usize = 65_521;
/// OpenJ9 fails a connection if its first read of a frame does not hold the length.
const FIRST_READ_BYTES: usize = 4;

/// Noise for the bodies of frames, so that any byte out of place shows.
pub struct Filler(Vec<u8>);

impl Filler {
    pub fn new(seed: u64) -> Self {
        let mut noise = vec![0; NOISE_BYTES];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        Self(noise)
    }

    /// Frames with different salts have different bodies.
    fn encode(&self, frame: &Frame, salt: u64, bytes: &mut Vec<u8>) {
        let length = frame.length as usize;
        let mut noise = &self.0[(salt % NOISE_BYTES as u64) as usize..];
        bytes.clear();
        while bytes.len() < length {
            bytes.extend_from_slice(&noise[..noise.len().min(length - bytes.len())]);
            noise = &self.0;
        }
        frame.encode_over(ByteOrder::Little, bytes);
    }
}

/// Reads one frame and compares it. Each `fill_buf` must stand for one read, or one TLS record.
fn receive(input: &mut (impl BufRead + ?Sized), expected: &[u8]) -> Result<(), String> {
    let (length, mut done) = (expected.len(), 0);
    while done < length {
        let piece = match input.fill_buf() {
            Ok([]) => Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome,
        };
        let piece = piece
            .map_err(|error| format!("after {done} of its {length} bytes, {}", describe(&error)))?;
        let count = piece.len();
        if done == 0 && !(FIRST_READ_BYTES..=length).contains(&count) {
            return Err(format!(
                "the first read gave {count} bytes, where OpenJ9 needs {FIRST_READ_BYTES} to {length}"
            ));
        }
        let Some(wanted) = expected.get(done..done + count) else {
            return Err(format!(
                "{} bytes that were never sent came behind it",
                done + count - length
            ));
        };
        if piece != wanted {
            let same = piece.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
            return Err(format!("byte {} of its {length} was changed", done + same));
        }
        input.consume(count);
        done += count;
    }
    Ok(())
}

/// Checks that the peer closes with nothing more to say.
fn receive_end(input: &mut (impl BufRead + ?Sized)) -> Result<(), String> {
    match input.fill_buf() {
        Ok([]) => Ok(()),
        Ok(extra) => Err(format!("{} bytes came that were never sent", extra.len())),
        Err(error) if error.kind() == ErrorKind::Interrupted => receive_end(input),
        Err(error)
            if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) =>
        {
            Ok(())
        }
        Err(error) => Err(describe(&error)),
    }
}

pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "the wait timed out".to_owned(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "the connection was closed; the relay's log may say why".to_owned()
        }
        _ => jitstatd::tls::explain_io(error),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn reading_is_as_strict_as_openj9s() {
        let mut frame = Vec::new();
        Filler::new(1).encode(&Frame::plain(20, 100), 65_500, &mut frame);
        let read = |first: &[u8], second: &[u8]| {
            receive(&mut first.chain(second), &frame).err().unwrap_or_default()
        };
        let longer = [frame.as_slice(), &[0; 16]].concat();
        let mut changed = frame.clone();
        changed[99] ^= 1;

        assert_eq!(read(&frame, &[]), "");
        assert_eq!(read(&frame[..4], &frame[4..]), "");
        assert!(read(&frame[..3], &frame[3..]).starts_with("the first read gave 3 bytes"));
        assert!(read(&longer, &[]).starts_with("the first read gave 116 bytes"));
        assert!(read(&longer[..4], &longer[4..]).starts_with("16 bytes that were never sent"));
        assert_eq!(read(&changed[..50], &changed[50..]), "byte 99 of its 100 was changed");
        assert!(
            read(&frame[..50], &[])
                .starts_with("after 50 of its 100 bytes, the connection was closed")
        );
        assert!(receive_end(&mut &frame[..1]).is_err());
    }
}
