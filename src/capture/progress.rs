//! A progress bar for a file that takes a while.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Most files are done before a bar could be read.
const DELAY: Duration = Duration::from_millis(250);
const TEMPLATE: &str = "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left";

/// Shows how much of `file` has been read, if it is a regular file and stderr is a terminal.
/// Wrap a file before unpacking it. The bar goes when the reader is dropped.
pub fn with_progress(file: File) -> impl Read + Send + 'static {
    let length = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let bar = length.map_or_else(ProgressBar::hidden, ProgressBar::new);
    if let Ok(style) = ProgressStyle::with_template(TEMPLATE) {
        bar.set_style(style);
    }
    let bar = bar.with_finish(ProgressFinish::AndClear);
    Progress { file, bar, position: 0, opened: Instant::now() }
}

struct Progress {
    file: File,
    bar: ProgressBar,
    position: u64,
    opened: Instant,
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        if self.opened.elapsed() > DELAY {
            self.bar.set_position(self.position);
        }
        Ok(count)
    }
}
