//! The version of the programs.

/// What `--version` prints after the program's name.
pub fn version() -> String {
    let sizes = if jitstat_core::snapshot::SIZES_MEASURED { "with" } else { "without" };
    format!("{} ({sizes} message-size-stats)", env!("CARGO_PKG_VERSION"))
}
