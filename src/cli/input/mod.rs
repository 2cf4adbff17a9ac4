//! Opens any input, and tells by its content what it is.

mod file;
mod location;
mod reader;

pub use location::{Location, is_same_file, name, names};
pub use reader::{Input, InputReader};
