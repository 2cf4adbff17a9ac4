//! Opens a file or stdin, gzipped or not.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub type Reader = Box<dyn Read + Send>;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// `-` is stdin.
pub fn open(path: &Path) -> io::Result<Reader> {
    if is_stdin(path) { unpacked(io::stdin()) } else { unpacked(File::open(path)?) }
}

pub fn unpacked(input: impl Read + Send + 'static) -> io::Result<Reader> {
    let (head, input) = peek(input, GZIP_MAGIC.len())?;
    Ok(if head == GZIP_MAGIC { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) })
}

/// Up to `length` bytes from the start, and a reader that still has them.
pub fn peek<R: Read>(mut input: R, length: usize) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut head = Vec::new();
    input.by_ref().take(length as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}
