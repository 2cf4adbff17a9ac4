//! Has the thread that reads packets do work for other threads.
//!
//! With a lock instead, a scrape could lose the CPU while it holds the ring, which would overflow.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};

use rustix::event::{EventfdFlags, eventfd};

/// It may take the thread's state away, which ends the thread.
type Request<S> = Box<dyn FnOnce(&mut Option<S>) + Send>;

pub struct Mailbox<S> {
    requests: mpsc::Receiver<Request<S>>,
    bell: Arc<OwnedFd>,
}

pub struct Address<S> {
    requests: mpsc::Sender<Request<S>>,
    bell: Arc<OwnedFd>,
}

pub fn mailbox<S>() -> io::Result<(Address<S>, Mailbox<S>)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Address { requests: sender, bell: bell.clone() }, Mailbox { requests: receiver, bell }))
}

impl<S> Address<S> {
    /// Waits for the result. `None` if the thread has ended.
    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Option<S>) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        self.requests.send(Box::new(move |state| _ = answer.send(work(state)))).ok()?;
        rustix::io::write(&self.bell, &1_u64.to_ne_bytes()).ok()?;
        answered.recv().ok()?
    }
}

impl<S> Mailbox<S> {
    /// Readable while a request waits.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn serve(&self, state: &mut Option<S>) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        self.requests.try_iter().for_each(|request| request(state));
    }
}
