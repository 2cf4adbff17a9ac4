//! Parsers for the values of flags.

use std::time::Duration;

use bytesize::ByteSize;

pub fn duration(text: &str) -> Result<Duration, String> {
    /// Adding this to an instant cannot overflow.
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
    let parsed = humantime::parse_duration(text).ok().filter(|&duration| duration <= LONGEST);
    parsed.ok_or_else(|| "expected a duration like 50ms, 10s or 5m".to_owned())
}

/// A duration that something is repeated at.
pub fn interval(text: &str) -> Result<Duration, String> {
    let interval = duration(text)?;
    let long_enough = interval >= Duration::from_millis(1);
    long_enough.then_some(interval).ok_or_else(|| "expected at least 1ms".to_owned())
}

pub fn size(text: &str) -> Result<u64, String> {
    let parsed = text.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&size| size > 0);
    parsed.ok_or_else(|| "expected a size like 4096, 512KiB or 64MiB".to_owned())
}

/// `HOST:PORT`. A port alone means loopback.
pub fn address(text: &str) -> Result<String, String> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    match port.parse::<u16>() {
        Ok(port) if host.is_empty() => Ok(format!("127.0.0.1:{port}")),
        Ok(_) if !host.contains('/') => Ok(text.to_owned()),
        _ => Err("expected HOST:PORT, like 127.0.0.1:38700 or [::1]:38700".to_owned()),
    }
}

pub fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&limit| limit > 0).ok_or("expected a whole number from 1")
}
