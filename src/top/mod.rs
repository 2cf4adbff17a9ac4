//! `jitstat top`: the rates and tables of a running daemon or an interface.

mod keys;
mod plain;
mod readings;
mod screen;
mod state;
mod table;
mod terminal;

pub(crate) use plain::print_blocks;
pub(crate) use readings::Watched;
pub(crate) use terminal::show;
