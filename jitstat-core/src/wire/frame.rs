//! The layout of a frame: a header of 16 bytes, and then items that each start with a descriptor.

use std::num::NonZeroU64;

use crate::catalog::Protocol;

pub const HEADER_BYTES: usize = 16;
/// All but the count of items, which counting can do without.
pub const ESSENTIAL_HEADER_BYTES: usize = 14;

/// The only id besides `compilationCode` that every release shares.
pub const FAILURE_ID: u16 = 1;

/// OpenJ9's highest id is 1,210, in 0.20.
const USUAL_TYPE_IDS: u16 = 1280;
/// A request has the most items: 26.
pub const USUAL_ITEMS: u16 = 64;
const USUAL_LENGTH: u32 = 256 << 20;

const JAVA_MASK: u32 = 0xfff;
const COMPRESSED_REFERENCES: u32 = 1 << 12;
const ARCHITECTURE_SHIFT: u32 = 13;
const BIG_ENDIAN_POWER: u32 = 3;

/// Frames are in their sender's own byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    #[default]
    Little,
    /// s390x.
    Big,
}

impl ByteOrder {
    pub const BOTH: [Self; 2] = [Self::Little, Self::Big];

    #[inline]
    fn u16(self, bytes: &[u8], at: usize) -> Option<u16> {
        let number = u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        Some(if self == Self::Big { number.swap_bytes() } else { number })
    }

    #[inline]
    pub(super) fn u32(self, bytes: &[u8], at: usize) -> Option<u32> {
        let number = u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        Some(if self == Self::Big { number.swap_bytes() } else { number })
    }

    pub(super) fn u64(self, bytes: &[u8], at: usize) -> Option<u64> {
        let number = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        Some(if self == Self::Big { number.swap_bytes() } else { number })
    }

    /// Converts a little-endian field to this order, or back.
    pub(super) fn arrange<const N: usize>(self, mut field: [u8; N]) -> [u8; N] {
        if self == Self::Big {
            field.reverse();
        }
        field
    }
}

/// What a connection's first request says about its JVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub protocol: Protocol,
    pub java: u16,
}

impl Version {
    /// The version and config words of a JVM with compressed references.
    pub(super) fn words(self) -> (u32, u32) {
        let version = u32::from(self.protocol.major) << 24 | u32::from(self.protocol.minor) << 8;
        (version, u32::from(self.java) & JAVA_MASK | COMPRESSED_REFERENCES)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub order: ByteOrder,
    /// Of the whole frame.
    pub length: u32,
    version: u32,
    config: u32,
    pub type_id: u16,
    /// Stale in frames without a body.
    pub items: u16,
}

impl Header {
    /// `None` if these bytes cannot start a frame. An order that is not known yet is guessed.
    #[inline]
    pub fn read(bytes: &[u8], order: Option<ByteOrder>) -> Option<Self> {
        match order {
            Some(order) => Self::read_as(bytes, order),
            None => {
                let readings = ByteOrder::BOTH.map(|order| Self::read_as(bytes, order));
                // Prefer a usual header, then one that states a version, then the shorter frame.
                let oddity = |it: &Self| (!it.is_usual(), it.stated().is_none(), it.length);
                readings.into_iter().flatten().min_by_key(oddity)
            }
        }
    }

    #[inline(always)]
    fn read_as(bytes: &[u8], order: ByteOrder) -> Option<Self> {
        let header = Self::unchecked(bytes, order)?;
        // 0.20 leaves junk in the version and config words, so an otherwise usual header passes.
        let credible = header.has_clean_words() || header.is_usual();
        (header.length >= HEADER_BYTES as u32 && credible).then_some(header)
    }

    /// The fields, whether or not they make sense.
    #[inline]
    pub fn unchecked(bytes: &[u8], order: ByteOrder) -> Option<Self> {
        Some(Self {
            order,
            length: order.u32(bytes, 0)?,
            version: order.u32(bytes, 4)?,
            config: order.u32(bytes, 8)?,
            type_id: order.u16(bytes, 12)?,
            items: order.u16(bytes, 14).unwrap_or(0),
        })
    }

    /// What the version and config words say, if it is plausible. Only requests set them.
    pub fn stated(&self) -> Option<Version> {
        let [major, high, low, patch] = self.version.to_be_bytes();
        let protocol = Protocol { major, minor: u16::from_be_bytes([high, low]) };
        let java = (self.config & JAVA_MASK) as u16;
        ((1..=9).contains(&major) && patch == 0 && (8..256).contains(&java))
            .then_some(Version { protocol, java })
    }

    /// Whether the version and config words are zero or plausible, and so not junk.
    #[inline]
    pub fn has_clean_words(&self) -> bool {
        self.version | self.config == 0 || self.stated().is_some()
    }

    /// Whether its length, type and count are such as OpenJ9 sends.
    pub fn is_usual(&self) -> bool {
        self.length.is_multiple_of(4)
            && self.length <= USUAL_LENGTH
            && self.type_id < USUAL_TYPE_IDS
            && (self.items <= USUAL_ITEMS || self.length == HEADER_BYTES as u32)
    }

    /// Only builds after 0.62 state their architecture.
    pub fn is_from_big_endian_power(&self) -> bool {
        self.order == ByteOrder::Big && (self.config >> ARCHITECTURE_SHIFT) & 7 == BIG_ENDIAN_POWER
    }
}

pub const DESCRIPTOR_BYTES: usize = 8;
/// Where the value of a frame's first item lies.
pub const FIRST_VALUE: usize = HEADER_BYTES + DESCRIPTOR_BYTES;

const INT32: u8 = 0;
const INT64: u8 = 1;
pub const UINT32: u8 = 2;
pub const UINT64: u8 = 3;
const BOOL: u8 = 4;
pub const STRING: u8 = 5;
pub const OBJECT: u8 = 6;
pub const VECTOR: u8 = 8;
pub const SIMPLE_VECTOR: u8 = 9;
pub const EMPTY_VECTOR: u8 = 10;
pub const TUPLE: u8 = 11;

/// In an optimisation plan, the level follows one pointer.
pub const LEVEL_IN_PLAN: usize = 8;

/// The start of a frame: its header and as much of the rest as was kept.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub header: Header,
    pub bytes: &'a [u8],
    /// A capture lacks bytes that would have been kept.
    pub cut: bool,
}

#[derive(Clone, Copy)]
pub struct HeadItem {
    pub data_type: u8,
    value_at: usize,
    /// Where the next descriptor starts.
    pub end: usize,
}

/// What precedes an item's value.
pub struct Descriptor {
    pub data_type: u8,
    /// The padding before the value.
    pub leading: u8,
    /// The size of each element of a simple vector.
    pub element: u8,
    /// Of the value.
    pub width: u32,
    /// Of the value and its padding.
    pub size: u32,
}

impl Descriptor {
    /// `None` if it is malformed.
    #[inline]
    pub fn read(bytes: [u8; DESCRIPTOR_BYTES], order: ByteOrder) -> Option<Self> {
        let [data_type, trailing, leading, element, ..] = bytes;
        let size = order.u32(&bytes, 4)?;
        let width = size.checked_sub(u32::from(trailing) + u32::from(leading))?;
        let fits_its_type = match data_type {
            INT32 | UINT32 => width == 4,
            INT64 | UINT64 => width == 8,
            BOOL => width == 1,
            EMPTY_VECTOR => width == 0,
            _ => data_type <= TUPLE,
        };
        let well_formed = fits_its_type && trailing < 4 && matches!(leading, 0 | 4);
        well_formed.then_some(Self { data_type, leading, element, width, size })
    }
}

impl Head<'_> {
    /// The top-level items, up to the first that is malformed or out of sight.
    pub fn items(&self) -> impl Iterator<Item = HeadItem> {
        std::iter::successors(self.item_at(HEADER_BYTES), |item| self.item_at(item.end))
    }

    pub fn starts_with_uid(&self) -> bool {
        self.item_at(HEADER_BYTES).is_some_and(|item| item.data_type == UINT64)
    }

    /// Of a `compilationRequest` or a `clientSessionTerminate`.
    pub fn uid(&self) -> Option<NonZeroU64> {
        self.header.order.u64(self.bytes, FIRST_VALUE).and_then(NonZeroU64::new)
    }

    /// Of a `compilationFailure`.
    pub fn status(&self) -> Option<u32> {
        self.header.order.u32(self.bytes, FIRST_VALUE)
    }

    /// Of a `compilationRequest`. The plan's index varies with the release, but it is always the
    /// third object, after the method and the class.
    pub fn hotness(&self, four_bytes_wide: bool) -> Option<u8> {
        let plan = self.items().filter(|item| item.data_type == OBJECT).nth(2)?;
        let at = plan.value_at + LEVEL_IN_PLAN + if four_bytes_wide { 3 } else { 0 };
        self.bytes.get(at).copied().filter(|_| at < plan.end)
    }

    fn item_at(&self, at: usize) -> Option<HeadItem> {
        let Descriptor { data_type, leading, size, .. } =
            Descriptor::read(*self.bytes.get(at..)?.first_chunk()?, self.header.order)?;
        let end = (at + DESCRIPTOR_BYTES).checked_add(size as usize)?;
        let value_at = at + DESCRIPTOR_BYTES + usize::from(leading);
        (end <= self.header.length as usize).then_some(HeadItem { data_type, value_at, end })
    }
}
