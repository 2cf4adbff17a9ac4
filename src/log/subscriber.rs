//! Turns tracepoints into lines of text or JSON.

use std::fmt::{self, Debug};
use std::time::SystemTime;
use std::{env, io};

use jitstat_core::fmt::{printable, printable_json};
use rustix::fs::fstat;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Gives each line, with its line end, to `print`.
pub(crate) fn install(
    format: LogFormat,
    print: impl Fn(&str) + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let output = LogOutput { print, is_journal: stderr_is_journal() };
    let lines = tracing_subscriber::fmt::layer().with_writer(output);
    let lines = match format {
        LogFormat::Text => lines.event_format(LogLine).boxed(),
        LogFormat::Json => {
            lines.json().flatten_event(true).with_target(false).with_current_span(false).boxed()
        }
    };
    // Our libraries trace every frame.
    let ours = Targets::new().with_target("jitstat", Level::TRACE);
    Ok(tracing::subscriber::set_global_default(Registry::default().with(lines).with(ours))?)
}

/// As systemd.exec(5) says, the variable alone is not enough, since children inherit it.
fn stderr_is_journal() -> bool {
    let (Ok(journal), Ok(stderr)) = (env::var("JOURNAL_STREAM"), fstat(io::stderr())) else {
        return false;
    };
    journal == format!("{}:{}", stderr.st_dev, stderr.st_ino)
}

struct LogOutput<F> {
    print: F,
    is_journal: bool,
}

impl<'a, F: Fn(&str) + 'a> MakeWriter<'a> for LogOutput<F> {
    type Writer = LineWriter<'a, F>;

    fn make_writer(&'a self) -> Self::Writer {
        LineWriter { print: &self.print, priority: "" }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Self::Writer {
        // The journal takes syslog's priority off the start of a line. Without one it is `info`.
        let priority = match *event.level() {
            Level::ERROR if self.is_journal => "<3>",
            Level::WARN if self.is_journal => "<4>",
            _ => "",
        };
        LineWriter { print: &self.print, priority }
    }
}

struct LineWriter<'a, F> {
    print: &'a F,
    priority: &'static str,
}

/// The subscriber writes each line with one call.
impl<F: Fn(&str)> io::Write for LineWriter<'_, F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = format!("{}{}", self.priority, String::from_utf8_lossy(line));
        // JSON may hold raw most of what a terminal obeys. A text line has none of it left.
        (self.print)(&printable_json(&text));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `2026-12-25T11:13:22.048Z  INFO  [2] gRPC listening on 127.0.0.1:38700`, with the tracepoint's id.
struct LogLine;

impl<S, N> FormatEvent<S, N> for LogLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut id = String::new();
        let mut message = String::new();
        let mut suppressed = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "tracepoint" => id = format!("[{value:?}]"),
            "message" => message = format!("{value:?}"),
            "suppressed" => suppressed = format!(" ({value:?} more like it were not shown)"),
            _ => {}
        });
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let level = event.metadata().level();
        writeln!(line, "{time} {level:>5} {id:>4} {}{suppressed}", printable(&message))
    }
}
