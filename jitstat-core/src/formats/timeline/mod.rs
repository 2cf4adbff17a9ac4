//! Compilations as intervals, with their queries inside, after MoarVM's telemetry log.

mod encoder;
mod entry;
mod perfetto;
#[cfg(test)]
mod tests;
mod text;

pub use encoder::{TimelineCut, TimelineEncoder, TimelineFormat};
