//! What the recorder has to say to the daemon's log.

use crate::catalog::Edition;
use crate::observation::Sender;

#[derive(Clone, Copy, Debug)]
pub enum Diagnostic<'a> {
    LimitReached {
        what: &'a str,
        limit: usize,
        consequence: &'a str,
    },
    Resized {
        what: &'a str,
        old: usize,
        new: usize,
    },
    /// A message makes its receiver grow its buffer.
    LargestMessage {
        connection: u64,
        sender: Sender,
        type_name: &'a str,
        old: u32,
        new: u32,
    },
    VersionRefused(&'a Edition),
    ServerCrashed {
        connection: u64,
    },
}
