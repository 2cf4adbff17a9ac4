//! The flags that pick a part of a trace or capture.

use std::time::Duration;

use anyhow::ensure;

use super::values;
use crate::clock::micros;
use crate::observation::Window;

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(skip)]
pub struct CutOptions {
    /// Start a trace or capture this long after its first message, like 1500ms or 10s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    from: Option<Duration>,

    /// End it this long after its first message; a message at exactly that time is left out
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    to: Option<Duration>,
}

impl CutOptions {
    pub fn window(&self) -> anyhow::Result<Window> {
        let is_ordered = self.from.zip(self.to).is_none_or(|(from, to)| from <= to);
        ensure!(is_ordered, "--from is later than --to; both count from the first message");
        Ok(Window { from_us: self.from.map(micros), to_us: self.to.map(micros) })
    }
}
