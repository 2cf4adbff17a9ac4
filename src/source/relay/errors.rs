//! Puts the errors of sockets into an operator's words.

use std::io::{self, ErrorKind};
use std::time::Duration;

use rustix::io::Errno;

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// An error with its remedy, where one is known.
pub fn describe(error: &io::Error) -> String {
    if is_out_of_descriptors(error) {
        return format!(
            "{error}; each connection takes two, so raise the limit (ulimit -n, LimitNOFILE)"
        );
    }
    crate::tls::explain_io(error)
}

pub fn timed_out(what: &str, patience: Duration) -> io::Error {
    io::Error::new(
        ErrorKind::TimedOut,
        format!("{what} took over {}", humantime::format_duration(patience)),
    )
}
