//! Puts the errors of sockets into an operator's words.

use std::io::{self, ErrorKind};
use std::time::Duration;

use rustix::io::Errno;

/// An error with its remedy, where one is known.
pub fn describe(error: &io::Error) -> String {
    if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) {
        return format!(
            "{error}; each connection takes two, so raise the limit (ulimit -n, LimitNOFILE)"
        );
    }
    crate::tls::explain_io(error)
}

/// Gives `work` a time limit, whose error says that `what` took too long.
pub async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let rounded = Duration::from_millis(limit.as_millis().next_multiple_of(100) as u64);
        let cause = format!("{what} took over {}", humantime::format_duration(rounded));
        Err(io::Error::new(ErrorKind::TimedOut, cause))
    })
}
