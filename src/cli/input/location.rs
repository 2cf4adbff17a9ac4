//! What an INPUT argument refers to.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jitstat_core::fmt::counted;

use crate::unpack;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location<'a> {
    /// The address of a daemon's gRPC port.
    Grpc(&'a str),
    /// The URL of a daemon's metrics port.
    Http(&'a str),
    /// A file or stdin, and the digits of `#2`.
    File(&'a Path, Option<&'a str>),
}

impl<'a> Location<'a> {
    /// A file that exists is meant, even if its name ends like `#2`.
    pub fn of(input: &'a Path) -> Self {
        let text = input.to_str().unwrap_or_default().trim_end_matches('/');
        if let Some(address) = text.strip_prefix("grpc://") {
            return Self::Grpc(address);
        }
        if text.starts_with("http://") || text.starts_with("https://") {
            let route = ["/metrics", "/snapshot"].iter().find_map(|route| text.strip_suffix(route));
            return Self::Http(route.filter(|url| !url.ends_with('/')).unwrap_or(text));
        }
        let bytes = input.as_os_str().as_bytes();
        let numbered = bytes.iter().rposition(|&byte| byte == b'#').and_then(|at| {
            let digits = str::from_utf8(&bytes[at + 1..]).ok()?;
            let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
            is_number.then(|| Self::File(Path::new(OsStr::from_bytes(&bytes[..at])), Some(digits)))
        });
        numbered.filter(|_| !input.exists()).unwrap_or(Self::File(input, None))
    }

    pub fn is_stdin(self) -> bool {
        matches!(self, Self::File(path, _) if unpack::is_stdin(path))
    }
}

/// How messages speak of an input.
pub fn name(input: &Path) -> String {
    if unpack::is_stdin(input) { "stdin".to_owned() } else { input.display().to_string() }
}

/// How messages speak of the files of one capture.
pub fn names(inputs: &[PathBuf]) -> String {
    match inputs {
        [] => String::new(),
        [only] => name(only),
        [first, others @ ..] => {
            format!("{} and {}", name(first), counted(others.len() as u64, "other file"))
        }
    }
}

/// The device and the inode.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
