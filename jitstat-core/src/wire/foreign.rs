//! Names traffic that is not JITServer's.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Tls,
    Http,
    Other,
}

impl Foreign {
    pub const ALL: [Self; 3] = [Self::Tls, Self::Http, Self::Other];

    /// Judges by the bytes that start a connection or a packet.
    pub fn recognise(bytes: &[u8]) -> Self {
        const HTTP: [&[u8]; 7] =
            [b"GET ", b"HEAD ", b"POST ", b"PUT ", b"OPTIONS ", b"PRI * ", b"HTTP/"];
        match bytes {
            // A record's content type, version and length of at most 18 KiB.
            [0x14..=0x17, 3, 1..=4, 0..=0x48, _, ..] => Self::Tls,
            _ if HTTP.iter().any(|start| bytes.starts_with(start)) => Self::Http,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tls => {
                "it is TLS, which only a relay that holds the key can read (--relay-tls-cert, --relay-tls-key, --upstream-root-certs)"
            }
            Self::Http => "it is HTTP, not JITServer's protocol; check the port",
            Self::Other => "it is not JITServer's protocol of OpenJ9 0.20 or later",
        })
    }
}
