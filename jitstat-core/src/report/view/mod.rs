//! A report's tables and findings, built once from a snapshot. Renderers only lay them out.

mod alerts;
mod build;
mod cell;
mod clients;
mod compilations;
mod grid;
mod histogram;
mod key_figures;
mod messages;
mod methods;
mod model;
mod notes;
mod one_client;
mod one_type;
mod phases;
mod repeats;
mod time;
mod trust;

pub use alerts::losses;
pub(super) use alerts::{empty, part, refused_clients, sent_by};
pub(super) use cell::signed_percent;
pub use cell::{Cell, Sample, Unit};
pub(super) use clients::{export as export_clients, left_out_of_export};
pub use grid::{Grid, GridColumn, GridRow, RowKind, Subject, Tone, left, right};
pub(super) use methods::{NOT_INSPECTED, caveats as method_caveats, csv as export_methods};
pub use model::{Finding, KeyFigure, Section, View};
pub(super) use notes::{doubts, is_other_compiler, missing_roles, plain_notes, unknowns};
pub(super) use one_client::narrow;
pub(super) use one_type::{export as export_type, find_type};
pub(super) use repeats::{caveats as repeat_caveats, csv as export_repeats};
