//! The tracepoints of what the recorder has to say.

use jitstat_core::recorder::{Diagnostic, Observer};

use super::points::tracepoint;

pub struct RecorderLog;

impl Observer for RecorderLog {
    fn diagnostic(&self, diagnostic: Diagnostic<'_>) {
        match diagnostic {
            Diagnostic::LimitReached { what, limit, consequence } => {
                tracepoint!(limit_reached(what, limit, consequence))
            }
            Diagnostic::Resized { what, old, new } => tracepoint!(resized(what, old, new)),
            Diagnostic::LargestMessage { connection, sender, type_name, old, new } => {
                tracepoint!(largest_message(connection, sender, type_name, old, new));
            }
            Diagnostic::VersionRefused(edition) => {
                tracepoint!(version_refused(format_args!("a client ({})", edition.describe())));
            }
            Diagnostic::ServerCrashed { connection } => tracepoint!(server_crashed(connection)),
        }
    }
}
