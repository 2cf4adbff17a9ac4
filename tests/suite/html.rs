//! The page, read as text and in a browser.

mod browser;
mod drill_down;
mod live;
mod saved;
