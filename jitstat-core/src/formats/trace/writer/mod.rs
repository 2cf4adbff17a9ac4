//! Writes a trace: one row for each message.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashSet;

use crate::catalog::{self, Edition, Name, Naming, Numbering, Role};
use crate::conversation::Event;
use crate::fmt::{printable, printable_json};
use crate::formats::encoder::{Encoder, FileMark, RecordSink, TimeAxis};
use crate::observation::Level;
use crate::recorder::{RecordedConnection, RecordedMessage, TypeTable};
use crate::time::Timestamp;

const HEADING: &str = "time_us\tclient\tconnection\tsender\ttype\tbytes\tlevel\tstatus";
/// Rows held back while the traffic has not stated its version.
const MAX_HELD_ROWS: usize = 65_536;
/// A client's UID is stated again after so many rows, for the file that follows a rotation.
const ROWS_BETWEEN_UIDS: u64 = 65_536;

#[derive(Default)]
pub struct TraceEncoder {
    axis: TimeAxis,
    /// Until the first line has been written.
    held: Vec<TraceRow>,
    has_heading: bool,
    has_json_names: bool,
    has_stopped: bool,
    /// The version that the file states, and what a reader will make of it.
    stated: Option<(Edition, Arc<Numbering>)>,
    /// The types whose declared roles have been written.
    declared: HashSet<Name>,
    /// The numbers of the clients whose UIDs have been written lately.
    identified: HashSet<u64>,
    rows: u64,
}

/// A row whose type may yet get its name.
struct TraceRow {
    /// Its client's number and UID.
    client: Option<(u64, u64)>,
    before_type: String,
    after_type: String,
    name: Name,
    type_id: u32,
    numbering: Arc<Numbering>,
}

impl Encoder for TraceEncoder {
    fn message(&mut self, message: &RecordedMessage<'_>, sink: &mut dyn RecordSink) {
        let RecordedMessage { observation, numbering, connection, .. } = *message;
        if self.stated.is_none() && !numbering.is_assumed() && states_version(numbering.edition()) {
            let edition = numbering.edition().clone();
            if self.has_heading {
                sink.heading(&format!("# {edition}\n"));
            }
            self.stated = Some((edition.clone(), Naming::default().declared(&edition)));
        }

        let time = message.time.map(|time| self.axis.place(time, message.source, connection).0);
        let client = message.client.or(connection.map(|_| 0));
        let (level, status) = (observation.level.map(Level::name), observation.status);
        // Under TLS a hash of the address stands for the UID, and a trace must hold no address.
        let uid = observation.client.filter(|_| message.type_name != catalog::ENCRYPTED_TYPE);
        self.held.push(TraceRow {
            client: message.client.zip(uid.map(NonZeroU64::get)),
            before_type: format!(
                "{}\t{}\t{}\t{}",
                OrEmpty(time),
                OrEmpty(client),
                OrEmpty(connection),
                observation.sender
            ),
            after_type: format!("{}\t{}\t{}", observation.bytes, OrEmpty(level), OrEmpty(status)),
            name: message.type_name.into(),
            type_id: observation.type_id,
            numbering: numbering.clone(),
        });
        let may_learn =
            self.stated.is_none() && numbering.is_pending() && self.held.len() <= MAX_HELD_ROWS;
        if self.has_heading || !may_learn {
            self.write_held(sink);
        }
    }

    fn event(
        &mut self,
        on: &RecordedConnection,
        event: Event<'_>,
        _: Option<Timestamp>,
        _: &TypeTable,
        sink: &mut dyn RecordSink,
    ) {
        match event {
            Event::Closed => self.axis.forget(on.number),
            Event::Unfinished(_) if self.has_stopped => {
                sink.heading(&format!("# open={}\n", on.number))
            }
            _ => {}
        }
    }

    fn held_back(&mut self, time: Timestamp) {
        self.axis.held_back = Some(time);
    }

    fn stop(&mut self, _now: Option<Timestamp>, sink: &mut dyn RecordSink) {
        self.has_stopped = true;
        self.write_held(sink);
    }

    fn mark(&self, mark: FileMark<'_>) -> String {
        match mark {
            FileMark::GapEnds { lost } => format!("# lost={lost}\n"),
            FileMark::Cut(reason) => format!("# cut={reason}\n"),
            FileMark::Missed => "# missed=yes\n".to_owned(),
            FileMark::End(counts) if counts.lost == 0 => "# complete=yes\n".to_owned(),
            FileMark::GapBegins | FileMark::End(_) => String::new(),
        }
    }
}

impl TraceEncoder {
    fn write_held(&mut self, sink: &mut dyn RecordSink) {
        if !self.has_heading {
            self.has_heading = true;
            sink.heading(&self.heading());
        }
        for row in std::mem::take(&mut self.held) {
            if let Some(role) = row.numbering.declared_role(&row.name).and_then(role_word)
                && self.declared.insert(row.name.clone())
            {
                sink.heading(&format!("# role={role} type={}\n", spelt(&row.name)));
            }
            let name = self.name_of(&row);
            let mut cell = spelt(&name);
            if cell.starts_with('"') && !self.has_json_names {
                self.has_json_names = true;
                sink.heading("# names=json\n");
            }
            if cell.contains('"') {
                cell = format!("\"{}\"", cell.replace('"', "\"\"")).into();
            }
            self.write_row(&row, &cell, sink);
        }
    }

    /// A comment with the UID goes with its client's first row, and is lost only with that row.
    fn write_row(&mut self, row: &TraceRow, type_cell: &str, sink: &mut dyn RecordSink) {
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS_BETWEEN_UIDS) {
            self.identified.clear();
        }
        let new = row.client.filter(|(number, _)| !self.identified.contains(number));
        let comment = new.map(|(number, uid)| format!("# client={number} uid={uid}\n"));
        let TraceRow { before_type, after_type, .. } = row;
        let text = format!("{}{before_type}\t{type_cell}\t{after_type}\n", OrEmpty(comment));
        if sink.records(1, &text) {
            self.identified.extend(new.map(|(number, _)| number));
        }
    }

    fn heading(&self) -> String {
        let numbering = match (&self.stated, self.held.first()) {
            (Some((edition, _)), _) => edition.to_string(),
            // A reader assumes as much as the recorder did.
            (None, Some(row)) if row.numbering.is_assumed() => "format=1".to_owned(),
            (None, _) => "numbering=unknown".to_owned(),
        };
        let start =
            self.axis.origin.and_then(Timestamp::date).map(humantime::format_rfc3339_micros);
        let start = start.map(|start| format!(" start={start}")).unwrap_or_default();
        format!("# {numbering}{start} complete=no\n{HEADING}\n")
    }

    fn name_of<'a>(&self, row: &'a TraceRow) -> Cow<'a, str> {
        if catalog::unnamed_id(&row.name) != Some(row.type_id) {
            return Cow::Borrowed(&row.name);
        }
        if let Some(learnt) = row.numbering.settled().and_then(|settled| settled.name(row.type_id))
        {
            return Cow::Borrowed(learnt);
        }
        // A reader would give this id of another version the name that it has in the stated one.
        let is_misread = self.stated.iter().any(|(_, stated)| stated.name(row.type_id).is_some());
        if is_misread && !row.numbering.is_pending() {
            format!("{}?", row.name).into()
        } else {
            Cow::Borrowed(&row.name)
        }
    }
}

fn states_version(edition: &Edition) -> bool {
    edition.protocol.is_some() || edition.release.is_some()
}

fn role_word(role: Role) -> Option<&'static str> {
    Role::DECLARABLE.into_iter().find_map(|(word, declared)| (declared == role).then_some(word))
}

/// A name that would not read back as it is becomes a JSON string.
fn spelt(name: &str) -> Cow<'_, str> {
    if printable(name) == name && name.trim() == name && !name.starts_with('"') {
        return name.into();
    }
    printable_json(&serde_json::Value::from(name).to_string()).into_owned().into()
}

/// Empty where the value is unknown.
struct OrEmpty<T>(Option<T>);

impl<T: Display> Display for OrEmpty<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |value| value.fmt(f))
    }
}
