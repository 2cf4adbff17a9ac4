//! The flags that pick a part of a trace or capture.

use anyhow::ensure;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Zoned};
use jitstat_core::time::{Bound, Micros, Period, Timestamp};

use crate::flags::values;

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(skip)]
pub struct CutFlags {
    /// Start a trace or capture here: a time after its first message, like 10s, or a clock time,
    /// like 10:05 or 2026-12-26T10:05:00Z, which is local unless it has a zone
    #[arg(long, value_name = "TIME", value_parser = bound)]
    from: Option<Bound>,

    /// End it here; a message at exactly that time is left out
    #[arg(long, value_name = "TIME", value_parser = bound)]
    to: Option<Bound>,
}

impl CutFlags {
    pub fn period(self) -> anyhow::Result<Period> {
        let is_ordered = match self.from.zip(self.to) {
            Some((Bound::AfterFirstMessage(from), Bound::AfterFirstMessage(to))) => from <= to,
            Some((Bound::At(from), Bound::At(to))) => from <= to,
            Some((Bound::TimeOfDay(from, _), Bound::TimeOfDay(to, _))) => from <= to,
            _ => true,
        };
        ensure!(is_ordered, "--from is later than --to; past midnight, give the dates too");
        Ok(Period { from: self.from, to: self.to })
    }
}

fn bound(text: &str) -> Result<Bound, String> {
    if let Ok(offset) = values::duration(text) {
        return Ok(Bound::AfterFirstMessage(offset.into()));
    }
    let text = text.trim();
    let text =
        text.strip_suffix("UTC").map_or(text.to_owned(), |time| format!("{}Z", time.trim_end()));
    if let Ok(time) = text.parse().or_else(|_| text.parse().map(|time: Zoned| time.timestamp())) {
        return Ok(Bound::At(instant(time)));
    }
    // The parsers below take bare digits, and drop a zone that they are given.
    if text.contains('-')
        && !text.contains(['[', '+'])
        && let Ok(time) = text.parse::<DateTime>()
    {
        let local = TimeZone::system().to_ambiguous_timestamp(time).unambiguous();
        let twice = "the local clock shows that time twice or never; add its zone, like +01:00";
        return local.map(|time| Bound::At(instant(time))).map_err(|_| twice.to_owned());
    }
    let (clock, place): (_, fn(_, _) -> _) = match text.strip_suffix('Z') {
        Some(clock) => (clock, |time, first| on_day_of(time, first, TimeZone::UTC)),
        None => (&text, |time, first| on_day_of(time, first, TimeZone::system())),
    };
    let is_clock = clock.contains(':') && !clock.contains(['[', '+', '-']);
    let padded = if clock.find(':') == Some(1) { format!("0{clock}") } else { clock.to_owned() };
    match padded.parse::<Time>() {
        Ok(time) if is_clock => {
            Ok(Bound::TimeOfDay(time.duration_since(Time::MIN).unsigned_abs().into(), place))
        }
        _ => Err("expected a duration like 50ms, 10s or 5m, or a time like 10:05, 10:05Z or 2026-12-26T10:05:00+01:00".to_owned()),
    }
}

fn on_day_of(since_midnight: Micros, first_message: Timestamp, zone: TimeZone) -> Timestamp {
    let place = || {
        let first = jiff::Timestamp::from_microsecond(first_message.0.try_into().ok()?).ok()?;
        let time = Time::MIN + SignedDuration::from_micros(since_midnight.0.try_into().ok()?);
        zone.to_timestamp(zone.to_datetime(first).date().to_datetime(time)).ok()
    };
    place().map_or(first_message, instant)
}

fn instant(time: jiff::Timestamp) -> Timestamp {
    Timestamp(time.as_microsecond().try_into().unwrap_or(0))
}
