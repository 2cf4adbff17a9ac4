//! Turns tracepoints into lines on stderr.

use std::fmt::{self, Debug};
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use super::outlet::Outlet;
use crate::printable::printable;
use crate::stats::{Loss, Losses};

const MAX_QUEUED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone)]
pub struct Log {
    outlet: Outlet,
    losses: Arc<Losses>,
}

impl Log {
    pub fn start(format: LogFormat, losses: Arc<Losses>) -> anyhow::Result<Self> {
        let log = Self { outlet: Outlet::new(io::stderr(), "stderr", MAX_QUEUED_BYTES)?, losses };
        let writer = log.clone();
        let lines = tracing_subscriber::fmt::layer().with_writer(move || writer.clone());
        let lines = match format {
            LogFormat::Text => lines.event_format(Text).boxed(),
            LogFormat::Json => {
                lines.json().flatten_event(true).with_target(false).with_current_span(false).boxed()
            }
        };
        // Our libraries trace every frame.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::TRACE);
        tracing::subscriber::set_global_default(Registry::default().with(lines).with(ours))?;
        Ok(log)
    }

    /// Lets queued lines out before something else is printed, unless stderr is stuck.
    pub fn flush(&self, patience: Duration) {
        let start = std::time::Instant::now();
        self.outlet.flush(|_| start.elapsed() > patience);
    }
}

/// The subscriber writes each line with one call.
impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.outlet.has_room() {
            let (line, losses) = (line.to_vec(), self.losses.clone());
            self.outlet.send(line.len(), move |pipe| {
                losses.add(Loss::LogLines, pipe.write(&line).is_err().into())
            });
        } else {
            self.losses.add(Loss::LogLines, 1);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `2026-12-25T11:13:22.048Z  INFO  [2] gRPC listening on 127.0.0.1:38700`, with the tracepoint's id.
struct Text;

impl<S, N> FormatEvent<S, N> for Text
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
        let (mut id, mut message, mut suppressed) = Default::default();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "tracepoint" => id = format!("[{value:?}]"),
            "message" => message = format!("{value:?}"),
            "suppressed" => suppressed = format!(" ({value:?} more like it were not shown)"),
            _ => {}
        });
        let (time, level) =
            (humantime::format_rfc3339_millis(SystemTime::now()), event.metadata().level());
        writeln!(line, "{time} {level:>5} {id:>4} {}{suppressed}", printable(&message))
    }
}
