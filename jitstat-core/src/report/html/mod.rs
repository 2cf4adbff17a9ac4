//! Lays a view out as one page that needs no other file and no network.

mod axis;
mod bars;
mod escape;
mod live;
mod page;
mod pane;
mod saved;
mod table;
#[cfg(test)]
mod tests;

pub use live::{LivePage, PageQuery};
pub use pane::MAX_ROWS;
pub use saved::{render, report, saved};
