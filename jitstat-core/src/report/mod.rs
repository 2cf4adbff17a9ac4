//! Pure functions from snapshots to text.

pub mod csv;
pub mod diff;
pub mod html;
mod ids;
pub mod metrics;
mod openj9;
mod options;
mod phases;
pub mod rates;
mod render;
mod text;
pub mod view;

pub use options::{Detail, Format, Grouping, RenderOptions, Side, Sort, ViewOptions};
pub use render::Rendered;
