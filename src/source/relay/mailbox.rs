//! How other threads reach a worker.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use mio::Waker;
use mio::net::TcpStream;

pub enum Order {
    Take(TcpStream, Seat),
    /// The upstream's addresses, for every connection that waits for them.
    Resolved(io::Result<Vec<SocketAddr>>),
    /// Close each connection once it is idle, then end.
    Drain,
    Quit,
}

pub struct Mailbox {
    /// Bounded by the limit on connections, since each waiting one holds its seat.
    orders: mpsc::Sender<Order>,
    waker: Waker,
    open: Arc<AtomicUsize>,
}

/// Counts a connection as open until it is dropped.
pub struct Seat {
    pub peer: SocketAddr,
    open: Arc<AtomicUsize>,
}

impl Mailbox {
    pub fn new(waker: Waker) -> (Arc<Self>, mpsc::Receiver<Order>) {
        let (orders, receiver) = mpsc::channel();
        (Arc::new(Self { orders, waker, open: Arc::default() }), receiver)
    }

    /// An order for a worker that has ended is dropped.
    pub fn post(&self, order: Order) {
        if self.orders.send(order).is_ok() {
            let _ = self.waker.wake();
        }
    }

    pub fn hand_over(&self, socket: TcpStream, peer: SocketAddr) {
        self.open.fetch_add(1, Ordering::Relaxed);
        self.post(Order::Take(socket, Seat { peer, open: self.open.clone() }));
    }

    pub fn open(&self) -> usize {
        self.open.load(Ordering::Relaxed)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Ordering::Relaxed);
    }
}
