//! Every tracepoint: id, name and arguments, severity, level, groups and template.
//!
//! Users select by id, so an id is never reused. Add at the end.

use jitstat_core::fmt::or_unknown;
use jitstat_core::recorder::{Diagnostic, Observer};

use super::tracepoint::Tracepoint;

/// Emits one of the events below. When it is off, this tests one flag and evaluates no argument.
macro_rules! tracepoint {
    ($name:ident($($argument:expr),* $(,)?)) => {
        if $crate::log::points::$name::POINT.is_enabled() {
            $crate::log::points::$name::emit($(&$argument),*);
        }
    };
}
pub(crate) use tracepoint;

macro_rules! declare {
    ($($id:literal $name:ident($($argument:ident),*) $severity:ident $level:literal [$($group:ident),+] $template:literal;)*) => {
        pub static ALL: &[&Tracepoint] = &[$(&$name::POINT),*];

        $(pub mod $name {
            use super::Tracepoint;

            pub static POINT: Tracepoint =
                Tracepoint::new($id, stringify!($name), $level, &[$(stringify!($group)),+], $template);

            #[cold]
            pub fn emit($($argument: &dyn std::fmt::Display),*) {
                let mut suppressed = None;
                if tracing::Level::$severity == tracing::Level::WARN {
                    let Some(count) = POINT.admit_warning(std::time::Instant::now()) else { return };
                    suppressed = (count > 0).then_some(count);
                }
                tracing::event!(
                    tracing::Level::$severity,
                    tracepoint = $id,
                    name = stringify!($name),
                    $($argument = %$argument,)*
                    suppressed,
                    "{}",
                    format_args!($template, $($argument = $argument),*)
                );
            }
        })*
    };
}

declare! {
    1 ready(version, pid) INFO 1 [lifecycle] "jitstatd {version} is ready, pid {pid}; `kill -3 {pid}` prints a dump";
    2 listening(service, address) INFO 1 [lifecycle] "{service} listening on {address}";
    3 stopping(cause) INFO 1 [lifecycle] "stopping: {cause}";
    4 drain_expired(service, connections) WARN 1 [lifecycle] "{service}: closing {connections} connection(s) still open at the end of --drain";
    5 signal_forwarded(signal, pid) DEBUG 2 [lifecycle] "passed signal {signal} on to the command, pid {pid}";
    6 open_file_limit(limit, needed) INFO 1 [lifecycle] "the open-file limit is {limit}, and --max-connections could need {needed}; raise the hard limit (ulimit -Hn, LimitNOFILE)";
    7 notify_failed(error) WARN 1 [lifecycle] "cannot notify the service manager: {error}";
    8 dump_timed(snapshot_ms, render_ms, write_ms) DEBUG 2 [dump] "dump (ms): snapshot {snapshot_ms}, render {render_ms}, write {write_ms}";
    9 dump_failed(error) WARN 0 [dump] "a dump was not printed: {error}";
    10 note(text) INFO 1 [dump] "note: {text}";
    11 connection_opened(service, peer) DEBUG 3 [connection] "{service}: connection from {peer}";
    12 connection_closed(service, peer, cause) DEBUG 3 [connection] "{service}: connection from {peer} ended: {cause}";
    13 connection_refused(service, peer, limit) WARN 0 [connection] "{service}: refused {peer}, since {limit} connections are open; see --max-connections and ulimit -n";
    14 accept_failed(service, error) WARN 0 [connection] "{service}: cannot accept a connection: {error}";
    15 handshake_failed(service, peer, error) WARN 1 [connection, tls] "{service}: TLS handshake with {peer} failed: {error}";
    16 grpc_exposed(address) WARN 0 [grpc, tls] "gRPC on {address} is reachable beyond loopback without TLS, so anyone who reaches it can record and read; see --grpc-tls-cert";
    17 request_refused(error) WARN 1 [grpc] "gRPC request refused: {error}";
    18 relaying(address, upstream) INFO 1 [lifecycle, relay] "relay listening on {address}, forwarding to {upstream}";
    19 upstream_failed(upstream, error) WARN 0 [relay] "cannot use the upstream {upstream}, so the JVM compiles locally: {error}";
    20 undecoded(peer, reason) WARN 1 [wire] "traffic from {peer} is not decoded: {reason}";
    21 numbering_learnt(edition) INFO 1 [wire] "traffic is from {edition}";
    22 numbering_uncertain(doubt) WARN 1 [wire] "{doubt}";
    23 version_refused(client) WARN 0 [wire] "the server refused {client} for a version mismatch; that JVM compiles locally";
    24 capture_reading(input) INFO 1 [lifecycle, capture] "reading packets from {input}";
    25 capture_gap(connection, bytes) DEBUG 2 [capture] "{bytes} bytes of {connection} are missing from the capture";
    26 capture_damaged(problem) WARN 1 [capture] "{problem}";
    27 file_limit_reached(path, limit) WARN 0 [files] "{path} has reached {limit}, so writing stops and statistics go on; see --max-file-size";
    28 write_failed(path, error) WARN 0 [files] "cannot write {path}: {error}";
    29 quota_exhausted(path) WARN 1 [files] "{path} is not keeping up, so records are dropped and counted";
    30 quota_restored(path, lost) DEBUG 2 [files] "{path} has caught up; {lost} records were lost";
    31 snapshot_written(path, bytes) DEBUG 2 [files, snapshot] "wrote {bytes} bytes to {path}";
    32 snapshot_resumed(path, messages) INFO 1 [lifecycle, snapshot] "resumed from {path}, with {messages} messages";
    33 snapshot_set_aside(path, old) INFO 1 [lifecycle, snapshot] "kept the existing {path} as {old}; --resume would carry it on";
    34 scrape_served(peer, path, bytes) DEBUG 3 [http] "sent {path} to {peer}, {bytes} bytes";
    35 scrape_failed(peer, error) DEBUG 2 [http] "request from {peer} failed: {error}";
    36 limit_reached(what, limit, consequence) WARN 1 [limits] "more than {limit} {what}: {consequence}";
    37 resized(what, old, new) DEBUG 4 [resize] "{what} resized from {old} to {new}";
    38 largest_message(connection, sender, message_type, old, new) DEBUG 4 [resize] "connection {connection}: the {sender}'s {message_type} makes its peer's buffer grow from {old} to {new} bytes";
    39 failed(error) ERROR 0 [lifecycle] "{error}";
    40 unknown_variable(variable) WARN 1 [lifecycle] "{variable} is not a setting of jitstatd, and is ignored";
    41 server_found(server) INFO 1 [capture] "found a JITServer at {server}";
    42 nothing_found(interface, seen) INFO 1 [capture] "no JITServer message on {interface} yet: {seen}";
    43 interface_changed(interface, change) INFO 1 [capture] "the interface {interface} {change}";
    44 packets_dropped(packets) WARN 0 [capture] "the kernel dropped {packets} packets, so figures are too low; on a busy host, give the daemon CAP_SYS_NICE or more CPU";
    45 connection_dropped(service, peer, cause) WARN 1 [connection] "{service}: closed the connection from {peer}: {cause}";
    46 server_crashed(connection) WARN 0 [wire] "connection {connection}: a compilation thread of the server crashed";
    47 file_set_aside(path, old) INFO 1 [lifecycle, files] "kept the existing {path} as {old}";
    48 snapshot_too_large(path, size, limit) WARN 0 [files, snapshot] "{path} has {size}, so reading or resuming it needs a --max-snapshot-size above {limit}";
    49 metrics_exposed(address) WARN 0 [http] "--metrics on {address} is reachable beyond loopback, so anyone who reaches it can read all figures, with clients' UIDs and methods' names";
    50 user_changed(user) INFO 1 [lifecycle] "running as {user}, who ran sudo; to stay root, use `sudo env -u SUDO_UID jitstatd`";
    51 names_found(library, pid) INFO 1 [wire] "taking type names from {library}, of process {pid}";
    52 library_unusable(library, pid, error) WARN 1 [wire] "taking type names from the built-in catalog, not from {library} of process {pid}: {error} with --types";
    53 resume_failed(path, error) WARN 0 [lifecycle, snapshot] "cannot resume from {path}, so counting starts afresh: {error}";
    54 client_seen(number, address, uid) INFO 1 [connection] "client {number} is at {address}, with UID {uid}";
}

/// The table that `jitstat tracepoints` prints.
pub fn listing() -> String {
    let row = |id: &str, level: &str, groups: &str, name: &str, template: &str| {
        format!("{id:>3}  {level:>5}  {groups:<18}  {name:<24}  {template}\n")
    };
    let mut text = row("id", "level", "groups", "name", "template");
    for Tracepoint { id, level, groups, name, template, .. } in ALL {
        text += &row(&id.to_string(), &level.to_string(), &groups.join(","), name, template);
    }
    text
}

/// Logs what the recorder has to say.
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
            Diagnostic::NewClient { number, uid, address: Some(address) } => {
                tracepoint!(client_seen(number, address, or_unknown(uid, |uid| uid.to_string())));
            }
            Diagnostic::NewClient { .. } => {}
            Diagnostic::VersionRefused(edition) => {
                tracepoint!(version_refused(format_args!("a client ({})", edition.describe())));
            }
            Diagnostic::ServerCrashed { connection } => tracepoint!(server_crashed(connection)),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_disabled_tracepoint_does_not_evaluate_its_arguments() {
        let evaluated = std::cell::Cell::new(0);
        let argument = || evaluated.replace(evaluated.get() + 1);
        tracepoint!(resized(argument(), 1, 2));
        assert_eq!(evaluated.get(), 0);
        tracepoint!(listening(argument(), 1));
        assert_eq!(evaluated.get(), 1);
    }
}
