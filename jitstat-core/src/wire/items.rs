//! The items of a frame, and the three values that are read from them.

use std::num::NonZeroU64;

use super::header::{ByteOrder, HEADER_BYTES, Header};

pub const DESCRIPTOR_BYTES: usize = 8;
/// Where the value of a frame's first item lies.
const FIRST_VALUE: usize = HEADER_BYTES + DESCRIPTOR_BYTES;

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
    /// Of the value.
    pub width: u32,
    /// Of the value and its padding.
    pub size: u32,
}

impl Descriptor {
    /// `None` if it is malformed.
    #[inline]
    pub fn read(bytes: [u8; DESCRIPTOR_BYTES], order: ByteOrder) -> Option<Self> {
        let [data_type, trailing, leading, ..] = bytes;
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
        well_formed.then_some(Self { data_type, leading, width, size })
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
