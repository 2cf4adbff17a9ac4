//! The formats of a scrape, and which one a scraper wants.

use prometheus_client::encoding::prometheus_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposition {
    /// Text format 0.0.4, which every scraper reads.
    Text,
    OpenMetrics,
    /// The only one that carries native histograms.
    Protobuf,
}

impl Exposition {
    /// The best for an `Accept` header: the highest `q`, and among equals the first.
    /// A scraper that accepts none of them gets text, as from Prometheus's own exporters.
    pub fn accepted(accept: &str) -> Self {
        let wanted = accept.split(',').filter_map(Self::named).filter(|&(_, weight)| weight > 0.0);
        let best = wanted.reduce(|best, next| if next.1 > best.1 { next } else { best });
        best.map_or(Self::Text, |(exposition, _)| exposition)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }

    /// What one media range asks for, and its weight.
    fn named(range: &str) -> Option<(Self, f32)> {
        let range = range.to_ascii_lowercase();
        let mut parts = range.split(';').map(str::trim);
        let media_type = parts.next()?;
        let parameter = |name: &str| {
            let (_, value) =
                parts.clone().filter_map(|p| p.split_once('=')).find(|p| p.0.trim() == name)?;
            Some(value.trim().trim_matches('"'))
        };
        let exposition = match (media_type, parameter("version")) {
            ("text/plain", None | Some("0.0.4")) | ("text/*" | "*/*", _) => Self::Text,
            ("application/openmetrics-text", None | Some("1.0.0" | "0.0.1")) => Self::OpenMetrics,
            ("application/vnd.google.protobuf", _)
                if parameter("proto") == Some("io.prometheus.client.metricfamily")
                    && parameter("encoding") == Some("delimited") =>
            {
                Self::Protobuf
            }
            _ => return None,
        };
        Some((exposition, parameter("q").map_or(Some(1.0), |weight| weight.parse().ok())?))
    }
}

#[cfg(test)]
mod tests {
    use super::Exposition::{self, OpenMetrics, Protobuf, Text};

    const PROTOBUF: &str = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";
    const PROMETHEUS_2: &str = "application/openmetrics-text;version=1.0.0,\
        application/openmetrics-text;version=0.0.1;q=0.75,text/plain;version=0.0.4;q=0.5,*/*;q=0.1";
    const PROMETHEUS_3: &str = "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.5,\
        application/openmetrics-text;version=0.0.1;q=0.4,\
        text/plain;version=1.0.0;escaping=allow-utf-8;q=0.3,text/plain;version=0.0.4;q=0.2,*/*;q=0.1";

    #[test]
    fn the_heaviest_format_that_is_known_wins() {
        for (accept, expected) in [
            ("", Text),
            ("*/*", Text),
            ("application/json", Text),
            ("text/html,application/xml;q=0.9,*/*;q=0.8", Text),
            (PROMETHEUS_2, OpenMetrics),
            (PROMETHEUS_3, OpenMetrics),
            (&format!("{PROTOBUF},{PROMETHEUS_2}"), Protobuf),
            (&format!("{PROMETHEUS_3},{PROTOBUF};q=0.6"), Protobuf),
            (&format!("{PROTOBUF};q=0.1, text/plain;q=0.2"), Text),
            (&format!("{PROTOBUF};q=0"), Text),
            (&format!("{PROTOBUF};q=NaN"), Text),
            (&PROTOBUF.replace("delimited", "text"), Text),
            ("application/openmetrics-text;version=2.0.0", Text),
            ("Application/OpenMetrics-Text ; Version=\"1.0.0\" ; Q=0.5", OpenMetrics),
            (";;,=,;q=", Text),
        ] {
            assert_eq!(Exposition::accepted(accept), expected, "{accept}");
        }
    }
}
