//! Reads the file of `--types`.

use std::io::Read;

use anyhow::bail;

use super::lines::{Lines, TextLine};
use crate::catalog::TypeList;

/// Holds 65,536 names of the greatest length.
const MAX_FILE_BYTES: usize = 20 << 20;

pub fn parse(input: impl Read) -> anyhow::Result<TypeList> {
    let mut lines = Lines::new(input);
    let mut text = String::new();
    while let Some(line) = lines.next_line()? {
        match line {
            TextLine::Text(line) => text.extend([line, "\n"]),
            TextLine::TooLong => {
                bail!("line {} is longer than 1 MiB; is this a list of types?", lines.number())
            }
        }
        if text.len() > MAX_FILE_BYTES {
            bail!("it is larger than 20 MiB; is this a list of types?");
        }
    }
    TypeList::parse(&text).map_err(anyhow::Error::msg)
}
