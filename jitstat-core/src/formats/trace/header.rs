//! What a trace's comments state, as in `# protocol=1.89 java=8`.

use crate::catalog::{Edition, MAX_NAME_BYTES, Name, Role};
use crate::fmt::quoted;
use crate::time::Timestamp;

pub const FORMAT_VERSION: u32 = 1;
const MAX_REASON_BYTES: usize = 200;
const MAX_ROLES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceHeader {
    pub edition: Edition,
    /// The Unix time of the first message.
    pub start: Option<Timestamp>,
    /// The traffic had stated no version when the trace began. A later comment may give it.
    pub numbering_unknown: bool,
    /// The rows that the writer had to drop, from comments where they would have stood.
    pub lost_rows: u64,
    /// The source itself did not see some messages.
    pub has_missed: bool,
    /// Why the writer stopped early.
    pub cut: Option<String>,
    /// From here on, a name that starts with a quotation mark is a JSON string.
    pub has_json_names: bool,
    /// What another compiler's types do, in the order of their comments.
    pub roles: Vec<(Name, Role)>,
}

impl TraceHeader {
    /// Takes what a line states, and returns whether it stated a numbering.
    pub(super) fn read(&mut self, line: &str) -> Result<bool, String> {
        // A spreadsheet quotes the line, pads it with empty cells, or splits it into cells.
        let is_separator = |c: char| c.is_whitespace() || ",;|\"".contains(c);
        let Some(pairs) = line.trim_start_matches(is_separator).strip_prefix('#') else {
            return Ok(false);
        };
        if let Some(reason) = pairs.trim_start().strip_prefix("cut=") {
            let reason = reason.trim_end_matches(is_separator);
            self.cut = Some(reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned());
            return Ok(false);
        }
        if let Some((role, name)) =
            pairs.trim_start().strip_prefix("role=").and_then(|rest| rest.split_once(" type="))
        {
            return self.declare(role, name).map(|()| false);
        }
        for (key, value) in pairs.split(is_separator).filter_map(|pair| pair.split_once('=')) {
            match key {
                "format" if value.parse().is_ok_and(|format: u32| format <= FORMAT_VERSION) => {}
                "format" => {
                    return Err(format!(
                        "the trace has format {}, and this release reads format {FORMAT_VERSION}; use a newer jitstat",
                        quoted(value)
                    ));
                }
                "numbering" => self.numbering_unknown = value == "unknown",
                "names" => self.has_json_names = value == "json",
                "missed" => self.has_missed = value == "yes",
                "lost" => {
                    self.lost_rows = self.lost_rows.saturating_add(value.parse().unwrap_or(0))
                }
                "start" => self.start = Some(start(value)?),
                _ => self.edition.set(key, value)?,
            }
        }
        Ok(self.edition.protocol.is_some())
    }

    fn declare(&mut self, role: &str, name: &str) -> Result<(), String> {
        let Some(&(_, role)) = Role::DECLARABLE.iter().find(|(word, _)| *word == role) else {
            let words = Role::DECLARABLE.map(|(word, _)| word).join(", ");
            return Err(format!("role={} is none of {words}", quoted(role)));
        };
        // What follows the name is a spreadsheet's.
        let name = name.trim_end_matches([' ', '\t', ',', ';']);
        let name = json_name(name).map_or_else(|| name.trim_end_matches('"').into(), Name::from);
        if self.roles.len() == MAX_ROLES {
            return Err(format!("more than {MAX_ROLES} roles are declared"));
        }
        self.roles.push((name, role));
        Ok(())
    }
}

/// The name in a JSON string.
pub(super) fn json_name(text: &str) -> Option<String> {
    serde_json::from_str(text)
        .ok()
        .filter(|name: &String| (1..=MAX_NAME_BYTES).contains(&name.len()))
}

/// RFC 3339 in UTC, or Unix seconds.
fn start(text: &str) -> Result<Timestamp, String> {
    let as_date = humantime::parse_rfc3339_weak(text).ok().map(Timestamp::from);
    let as_seconds = || {
        humantime::parse_duration(&format!("{text}s"))
            .ok()
            .map(|since| Timestamp::default() + since.into())
    };
    let wrong = || format!("start={} is not a UTC time like 2026-12-25T11:13:22Z", quoted(text));
    as_date.or_else(as_seconds).ok_or_else(wrong)
}
