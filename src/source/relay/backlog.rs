//! Bytes that a socket would not take yet. While there are any, their sender is not read.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::tracepoints::tracepoint;

pub const LARGE_READ: usize = 64 << 10;
const SMALL_READ: usize = 4 << 10;
const BUDGET: usize = 8 << 20;

/// The memory of all backlogs. Each holds at most one read, so making reads small once the budget
/// is spent bounds what peers that never read can tie up.
#[derive(Default)]
pub struct Budget(AtomicUsize);

impl Budget {
    fn read_size(&self) -> usize {
        if self.0.load(Ordering::Relaxed) < BUDGET { LARGE_READ } else { SMALL_READ }
    }
}

pub struct Backlog {
    bytes: Vec<u8>,
    written: usize,
    budget: Arc<Budget>,
}

impl Backlog {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { bytes: Vec::new(), written: 0, budget }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// How much may be read at once from any socket.
    pub fn read_size(&self) -> usize {
        self.budget.read_size()
    }

    /// Writes what the socket takes now, and keeps the rest.
    pub fn send(&mut self, socket: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
        let written = if self.is_empty() { write_some(socket, bytes)? } else { 0 };
        if written < bytes.len() {
            let old = self.bytes.capacity();
            self.bytes.extend_from_slice(&bytes[written..]);
            if self.bytes.capacity() > old {
                self.budget.0.fetch_add(self.bytes.capacity() - old, Ordering::Relaxed);
                tracepoint!(resized("a relay backlog", old, self.bytes.capacity()));
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        self.written += write_some(socket, &self.bytes[self.written..])?;
        if self.written == self.bytes.len() {
            self.clear();
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.budget.0.fetch_sub(self.bytes.capacity(), Ordering::Relaxed);
            tracepoint!(resized("a relay backlog", self.bytes.capacity(), 0));
            (self.bytes, self.written) = (Vec::new(), 0);
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Stops short only when the socket is full, so that an event will say when it has room again.
fn write_some(socket: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
    let mut written = 0;
    while written < bytes.len() {
        match socket.write(&bytes[written..]) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Socket {
        taken: Vec<u8>,
        room: usize,
    }

    impl Write for Socket {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let count = bytes.len().min(self.room);
            self.room -= count;
            self.taken.extend_from_slice(&bytes[..count]);
            if count == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(count) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn bytes_leave_in_order_whatever_room_the_socket_has() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut backlog, mut socket, mut sent) =
            (Backlog::new(Arc::default()), Socket::default(), Vec::new());
        for _ in 0..2000 {
            socket.room = random.usize(..60);
            if random.bool() {
                let bytes: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
                backlog.send(&mut socket, &bytes).unwrap();
                sent.extend(bytes);
            } else {
                backlog.flush(&mut socket).unwrap();
            }
        }
        socket.room = usize::MAX;
        backlog.flush(&mut socket).unwrap();
        assert_eq!(socket.taken, sent);
        assert_eq!(backlog.budget.0.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn reads_are_small_while_the_budget_is_spent() {
        let budget = Arc::<Budget>::default();
        let stall = |_| {
            let mut backlog = Backlog::new(budget.clone());
            backlog.send(&mut Socket::default(), &vec![0; budget.read_size()]).unwrap();
            backlog
        };
        let just_under: Vec<_> = (1..BUDGET / LARGE_READ).map(stall).collect();
        assert_eq!(budget.read_size(), LARGE_READ);
        let far_over: Vec<_> = (0..=2000).map(stall).collect();
        assert_eq!(budget.0.load(Ordering::Relaxed), BUDGET + 2000 * SMALL_READ);
        drop((just_under, far_over));
        assert_eq!(budget.read_size(), LARGE_READ);
    }
}
