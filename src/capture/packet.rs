//! A packet as a file or the kernel hands it over.

use jitstat_core::time::Timestamp;
use pcap_parser::Linktype;

/// tcpdump writes at most 256 KiB for a packet, so a much longer one is a damaged length.
pub const MAX_PACKET_BYTES: usize = 16 << 20;

pub struct Packet<'a> {
    pub link: Linktype,
    pub vantage: Vantage,
    pub time: PacketTime,
    pub bytes: &'a [u8],
    /// On the wire.
    pub length: u32,
}

/// Where a packet was seen, as far as its capture tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Vantage {
    /// Tells apart the files that cover the same time.
    pub file: u32,
    /// In pcapng.
    pub interface: u32,
    /// The kernel's index of the interface, under `tcpdump -i any`.
    pub device: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PacketTime {
    /// Always good enough to order packets and to end waits.
    pub at: Timestamp,
    /// Whether it may also go into the figures.
    pub is_exact: bool,
}

impl PacketTime {
    pub fn exactly(at: Timestamp) -> Self {
        Self { at, is_exact: true }
    }

    pub fn exact(self) -> Option<Timestamp> {
        self.is_exact.then_some(self.at)
    }
}

/// What the front of a file's unread bytes turned out to be.
pub enum FileRecord<'a> {
    Incomplete,
    Malformed,
    /// It claims so many bytes, which is past [`MAX_PACKET_BYTES`].
    TooLong(usize),
    Read {
        length: usize,
        packet: Option<Packet<'a>>,
    },
}

/// For an error: `105 (IEEE802_11)`.
pub fn link_name(link: Linktype) -> String {
    let name = match link.0 {
        9 => "PPP",
        10 => "FDDI",
        50 => "PPP_HDLC",
        104 => "C_HDLC",
        105 => "IEEE802_11",
        117 => "PFLOG",
        127 => "IEEE802_11_RADIOTAP",
        147..=162 => "USER",
        189 | 220 => "USB_LINUX",
        197 => "ERF",
        239 => "NFLOG",
        242 => "IPOIB",
        252 => "WIRESHARK_UPPER_PDU",
        253 => "NETLINK",
        258 => "PKTAP",
        number => return number.to_string(),
    };
    format!("{} ({name})", link.0)
}
