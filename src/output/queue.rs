//! Writes to stdout or stderr on a thread, so that a reader who stalls cannot stall the daemon.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// Small enough to tell a slow reader from one that has stopped.
const PIECE_BYTES: usize = 4096;

type Written = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub(crate) struct OutputQueue {
    texts: mpsc::Sender<(String, Written)>,
    /// Each text counts one more than its bytes, until its sender has been told how it went.
    queued: Arc<AtomicUsize>,
    max_bytes: usize,
}

impl OutputQueue {
    pub fn new(
        stream: impl AsFd + Send + 'static,
        name: &str,
        max_bytes: usize,
    ) -> io::Result<Self> {
        let (texts, received) = mpsc::channel::<(String, Written)>();
        let queued = Arc::new(AtomicUsize::new(0));
        let queue = Self { texts, queued: queued.clone(), max_bytes };
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            for (text, written) in received {
                let mut result = Ok(());
                for piece in text.as_bytes().chunks(PIECE_BYTES) {
                    result = result.and_then(|()| write_all(stream.as_fd(), piece));
                    queued.fetch_sub(piece.len(), Ordering::Release);
                }
                written(result);
                queued.fetch_sub(1, Ordering::Release);
            }
        })?;
        Ok(queue)
    }

    pub fn has_room(&self) -> bool {
        self.queued() < self.max_bytes
    }

    /// Queues `text` even past the limit, so callers ask [`Self::has_room`] first.
    pub fn send(&self, text: String, written: impl FnOnce(io::Result<()>) + Send + 'static) {
        self.queued.fetch_add(text.len() + 1, Ordering::Release);
        let _ = self.texts.send((text, Box::new(written)));
    }

    /// Waits for the queue to empty, or until `give_up` agrees, given how long nothing has moved.
    pub fn flush(&self, give_up: impl Fn(Duration) -> bool) -> bool {
        let (mut before, mut moved) = (0, Instant::now());
        while let queued @ 1.. = self.queued() {
            if queued != before {
                (before, moved) = (queued, Instant::now());
            }
            if give_up(moved.elapsed()) {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        true
    }

    fn queued(&self) -> usize {
        self.queued.load(Ordering::Acquire)
    }
}

/// Bypasses the standard library's lock, which a blocked write would hold at exit.
fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            // Another process that shares the descriptor may have made it non-blocking.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None)),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
