//! Compares the runs before a change with those after it.

mod caveats;
mod comparison;
mod csv;
mod direction;
mod json;
mod markdown;
mod methods;
mod readings;
mod render;
mod rule;
mod run;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod traffic;
mod view;

pub use comparison::{Comparison, DiffError, DiffOptions};
pub use readings::separate_readings;
pub use render::DiffFormat;
pub use rule::Tolerance;
pub use run::ComparedRun;
