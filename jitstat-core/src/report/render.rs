//! Prints a snapshot in any format.

use super::options::{Format, Grouping, RenderOptions};
use super::view::{self, View};
use super::{csv, html, openj9, phases, text};
use crate::fmt::printable_json;
use crate::snapshot::Snapshot;

#[derive(Debug, Default)]
pub struct Rendered {
    /// For stderr, before the text: what it has no place for, and must not be missed.
    pub warnings: Vec<String>,
    /// For stdout.
    pub text: String,
    /// For stderr, after the text.
    pub notes: Vec<String>,
}

impl RenderOptions {
    /// `previous` is the snapshot of the dump before this one.
    pub fn render(
        &self,
        snapshot: &Snapshot,
        previous: Option<&Snapshot>,
    ) -> anyhow::Result<Rendered> {
        let narrowed = &*view::narrow(snapshot, self.view.client.as_deref())?;
        let mut rendered = Rendered::default();
        for (index, format) in self.formats.iter().enumerate() {
            if index > 0 {
                rendered.text.push('\n');
            }
            rendered.text += &match format {
                Format::Openj9 => openj9::render(narrowed, self.side, &mut rendered.notes)?,
                Format::Summary => {
                    text::render(&View::of(snapshot, previous, &self.view)?, self.color)
                }
                Format::Phases => phases::render(narrowed.total.timing.as_ref(), self.detail),
                Format::Csv => {
                    let name = self
                        .view
                        .type_name
                        .as_ref()
                        .map(|name| view::find_type(&snapshot.total, name));
                    csv::render(narrowed, &self.view, name.transpose()?)?
                }
                Format::Json => {
                    printable_json(&serde_json::to_string(narrowed)?).into_owned() + "\n"
                }
                Format::Html => html::saved(snapshot, &self.view)?,
            };
        }
        self.add_remarks(narrowed, &mut rendered);
        Ok(rendered)
    }

    /// What only the summary and the page have a place for goes to stderr with the other formats.
    fn add_remarks(&self, snapshot: &Snapshot, Rendered { warnings, notes, .. }: &mut Rendered) {
        let shows_view = |format: &Format| matches!(format, Format::Summary | Format::Html);
        if !self.formats.first().is_some_and(shows_view) {
            warnings.extend(view::part(snapshot).into_iter().chain(view::doubts(snapshot)));
        }
        if self.formats.iter().any(shows_view) {
            return;
        }
        warnings.extend(view::empty(snapshot).map(|empty| format!("empty: {empty}")));
        warnings.extend(view::refused_clients(snapshot).into_iter().chain(view::losses(snapshot)));
        notes.extend(view::plain_notes(snapshot).cloned().chain(view::missing_roles(snapshot)));
        if self.view.drill_downs() > 0 && !self.formats.contains(&Format::Csv) {
            notes.push("--by, --type and --repeats shape only summary, csv and html".to_owned());
        } else if self.view.type_name.is_some() {
            notes.extend(view::unknowns(&snapshot.total));
        } else if self.view.by == Grouping::Client {
            warnings.extend(view::left_out_of_export(snapshot));
        } else if self.view.by == Grouping::Method || self.view.repeats {
            let is_known = snapshot.total.inspection.is_some() || snapshot.total.messages() == 0;
            warnings.extend((!is_known).then(|| view::NOT_INSPECTED.to_owned()));
            warnings.extend(match self.view.repeats {
                true => view::repeat_caveats(snapshot),
                false => view::method_caveats(&snapshot.total),
            });
        }
    }
}
