//! Reads the file of `--types`: a header, a list of names or a JIT library.

use std::io::{Cursor, Read};

use anyhow::{bail, ensure};

use super::jit_library;
use super::lines::{Lines, TextLine};
use crate::catalog::TypeList;

/// Holds 65,536 names of the greatest length.
const MAX_FILE_BYTES: u64 = 20 << 20;
/// Room for a library with its debugging information.
const MAX_LIBRARY_BYTES: u64 = 2 << 30;

pub fn parse(mut input: impl Read) -> anyhow::Result<TypeList> {
    let mut bytes = Vec::new();
    input.by_ref().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.starts_with(&jit_library::MAGIC) {
        input.take(MAX_LIBRARY_BYTES).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_LIBRARY_BYTES, "it is larger than 2 GiB; strip a copy");
        return Ok(jit_library::parse(Cursor::new(bytes))?);
    }
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is larger than 20 MiB; is this a list of types?"
    );
    let mut lines = Lines::new(&bytes[..]);
    let mut text = String::new();
    while let Some(line) = lines.next_line()? {
        match line {
            TextLine::Text(line) => text.extend([line, "\n"]),
            TextLine::TooLong => {
                bail!("line {} is longer than 1 MiB; is this a list of types?", lines.number())
            }
        }
    }
    TypeList::parse(&text).map_err(anyhow::Error::msg)
}
