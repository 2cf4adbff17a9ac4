//! The page, read as text and in a browser.

mod browser;
pub mod busy;
mod controls;
mod drill_down;
mod live;
mod saved;
