//! Opens a file or stdin, plain or compressed with gzip, zstd or xz.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;

use liblzma::read::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

const MAGIC_BYTES: usize = 6;
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";
/// Twice what `xz -9` needs, and what zstd allows by default.
const MAX_XZ_MEMORY: u64 = 128 << 20;

pub type Reader = Box<dyn Read + Send>;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn is_tar(head: &[u8]) -> bool {
    head.get(257..)
        .is_some_and(|rest| rest.starts_with(b"ustar\0") || rest.starts_with(b"ustar  \0"))
}

/// `-` is stdin.
pub fn open(path: &Path) -> io::Result<Reader> {
    if is_stdin(path) { unpacked(io::stdin()) } else { unpacked(File::open(path)?) }
}

pub fn unpacked(input: impl Read + Send + 'static) -> io::Result<Reader> {
    let (head, input) = peek(input, MAGIC_BYTES)?;
    let refuse = |command| {
        Err(io::Error::other(format!(
            "only gzip, zstd and xz are unpacked; pipe it through `{command}` and give - as the input"
        )))
    };
    match &head[..] {
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => refuse("bzip2 -dc"),
        [0x04, 0x22, 0x4d, 0x18, ..] => refuse("lz4 -dc"),
        [b'P', b'K', 3, 4, ..] => refuse("unzip -p"),
        // niffler stops after the first of several xz streams, and sets no limit on their memory.
        XZ_MAGIC => {
            let stream = Stream::new_stream_decoder(MAX_XZ_MEMORY, CONCATENATED)?;
            Ok(Box::new(XzDecoder::new_stream(input, stream)))
        }
        // pzstd starts with a frame to be skipped, which niffler does not know.
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Box::new(zstd::Decoder::new(input)?)),
        // It also takes any text that starts with BZ for bzip2.
        _ if head.len() < MAGIC_BYTES || head.starts_with(b"BZ") => Ok(Box::new(input)),
        _ => Ok(niffler::send::get_reader(Box::new(input)).map_err(io::Error::other)?.0),
    }
}

/// Up to `length` bytes from the start, and a reader that still has them. An archive that is cut
/// within them gives what there is, and says so again to whoever reads on.
pub fn peek<R: Read>(mut input: R, length: usize) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut head = Vec::new();
    let cut = match input.by_ref().take(length as u64).read_to_end(&mut head) {
        Ok(_) => None,
        Err(error) if error.kind() == ErrorKind::UnexpectedEof && !head.is_empty() => Some(error),
        Err(error) => return Err(error),
    };
    Ok((head.clone(), Cursor::new(head).chain(PendingError(cut)).chain(input)))
}

/// Gives its error once.
struct PendingError(Option<io::Error>);

impl Read for PendingError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}
