//! A comparison for a terminal, which ends with its result.

use super::comparison::Comparison;
use super::{caveats, view};
use crate::report::text::{FAINT, PLAIN, TextReport, style};
use crate::report::view::Tone;

pub fn render(comparison: &Comparison, color: bool) -> String {
    let (view, mut report) = (view::of(comparison, None), TextReport::new(color));
    if !view.alerts.is_empty() {
        report.title("Inputs", "");
        view.alerts.iter().for_each(|alert| report.finding(alert));
    }
    for section in &view.sections {
        if section.detail {
            report.title(&section.title, &format!("{} (--all lists them)", section.lead));
        } else {
            report.section(section);
        }
    }
    report.title("Notes", "");
    view.origin.iter().for_each(|side| report.sentence(PLAIN, side));
    report.sentence(FAINT, &view::rule(comparison));
    view.notes.iter().for_each(|note| report.sentence(PLAIN, &format!("Note: {note}")));
    for warning in caveats::warnings(comparison) {
        report.sentence(style(Tone::Caution), &format!("Warning: {warning}"));
    }
    report.title("Result", &view.headline.text);
    view::failures(comparison).iter().for_each(|grown| report.sentence(style(Tone::Bad), grown));
    report.into_text()
}
