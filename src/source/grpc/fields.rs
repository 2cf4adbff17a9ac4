//! Protobuf's fields, borrowed from the request. This is where `Record` spends most of its time,
//! and prost's functions for it are neither inlined nor part of its API.

pub const MALFORMED: &str = "it is not valid protobuf, or is cut short";

pub enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// Of a wire type that the API does not use.
    Fixed,
}

/// The field's number and value, or `None` if the input is malformed.
#[inline(always)]
pub fn next_field<'a>(input: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let key = varint(input)?;
    let field = match key & 7 {
        0 => Field::Number(varint(input)?),
        1 => input.split_off(..8).map(|_| Field::Fixed)?,
        2 => {
            let length = usize::try_from(varint(input)?).ok()?;
            Field::Bytes(input.split_off(..length)?)
        }
        5 => input.split_off(..4).map(|_| Field::Fixed)?,
        _ => return None,
    };
    (key >= 8).then_some((key >> 3, field))
}

#[inline(always)]
fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28, 35, 42, 49, 56, 63] {
        let &byte = input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
