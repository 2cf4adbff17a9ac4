//! Runs an encoder without a file, for tests.

use std::sync::Arc;

use parking_lot::Mutex;

use super::encoder::{Encoder, FileMark, RecordCounts, RecordSink};
use crate::conversation::Event;
use crate::recorder::{Limits, Observer, RecordedConnection, RecordedMessage, Recorder, TypeTable};
use crate::time::Timestamp;

struct InMemory<E>(Mutex<(E, Written)>);

/// The text, and how many records it has.
#[derive(Default)]
struct Written(String, u64);

impl RecordSink for Written {
    fn records(&mut self, count: u64, text: &str) -> bool {
        self.1 += count;
        self.heading(text);
        true
    }

    fn heading(&mut self, text: &str) {
        self.0 += text;
    }
}

impl<E: Encoder> Observer for InMemory<E> {
    fn message(&self, message: &RecordedMessage<'_>) {
        let (encoder, sink) = &mut *self.0.lock();
        encoder.message(message, sink);
    }

    fn event(
        &self,
        on: &RecordedConnection,
        event: Event<'_>,
        time: Option<Timestamp>,
        types: &TypeTable,
    ) {
        let (encoder, sink) = &mut *self.0.lock();
        encoder.event(on, event, time, types, sink);
    }

    fn dump(&self, _now: Timestamp) {
        let (encoder, sink) = &mut *self.0.lock();
        encoder.dump(None, sink);
    }
}

pub fn encode(encoder: impl Encoder + 'static, traffic: impl FnOnce(&Arc<Recorder>)) -> String {
    let recorder = Recorder::new(Limits::default());
    let memory = Arc::new(InMemory(Mutex::new((encoder, Default::default()))));
    recorder.attach(memory.clone());
    traffic(&recorder);
    {
        let (encoder, sink) = &mut *memory.0.lock();
        encoder.stop(None, sink);
    }
    recorder.detach(&(memory.clone() as Arc<dyn Observer>));
    let (encoder, Written(text, produced)) = &*memory.0.lock();
    text.clone()
        + &encoder.mark(FileMark::End(RecordCounts {
            produced: *produced,
            written: *produced,
            lost: 0,
        }))
}
