//! Writes to stdout or stderr on a thread, so that a reader who stalls cannot stall the daemon.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// Small enough to tell a slow reader from one that has stopped.
const PIECE_BYTES: usize = 4096;

type Job = Box<dyn FnOnce(&Pipe<'_>) + Send>;

#[derive(Clone)]
pub struct Outlet {
    jobs: mpsc::Sender<(usize, Job)>,
    progress: Arc<Progress>,
    max_queued_bytes: usize,
}

#[derive(Default)]
struct Progress {
    queued_bytes: AtomicUsize,
    writes: AtomicU64,
}

pub struct Pipe<'a> {
    fd: BorrowedFd<'a>,
    progress: &'a Progress,
}

impl Outlet {
    pub fn new(
        stream: impl AsFd + Send + 'static,
        name: &str,
        max_queued_bytes: usize,
    ) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<(usize, Job)>();
        let progress = Arc::new(Progress::default());
        let outlet = Self { jobs, progress: progress.clone(), max_queued_bytes };
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            for (bytes, job) in queue {
                job(&Pipe { fd: stream.as_fd(), progress: &progress });
                progress.queued_bytes.fetch_sub(bytes, Ordering::Release);
            }
        })?;
        Ok(outlet)
    }

    pub fn has_room(&self) -> bool {
        self.progress.queued_bytes.load(Ordering::Acquire) < self.max_queued_bytes
    }

    /// Queues a job that writes about `bytes`. Callers ask [`Self::has_room`] first.
    pub fn send(&self, bytes: usize, job: impl FnOnce(&Pipe<'_>) + Send + 'static) {
        let bytes = bytes.max(1);
        self.progress.queued_bytes.fetch_add(bytes, Ordering::Release);
        let _ = self.jobs.send((bytes, Box::new(job)));
    }

    /// Waits for the queue to empty, or until `give_up` agrees, given how long nothing has moved.
    pub fn flush(&self, give_up: impl Fn(Duration) -> bool) -> bool {
        let (mut writes, mut moved) = (0, Instant::now());
        while self.progress.queued_bytes.load(Ordering::Acquire) > 0 {
            let latest = self.progress.writes.load(Ordering::Relaxed);
            if latest != writes {
                (writes, moved) = (latest, Instant::now());
            }
            if give_up(moved.elapsed()) {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        true
    }
}

impl Pipe<'_> {
    /// Bypasses the standard library's lock, which a blocked write would hold at exit.
    pub fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match rustix::io::write(self.fd, &bytes[..bytes.len().min(PIECE_BYTES)]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    bytes = &bytes[written..];
                    self.progress.writes.fetch_add(1, Ordering::Relaxed);
                }
                // Another process that shares the descriptor may have made it non-blocking.
                Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], None)),
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
