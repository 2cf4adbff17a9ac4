//! Reads the names of a class and its methods from a packed ROM class, as it streams by.
//!
//! Packing puts every text after the methods, so one pass suffices and no bytecode is held.

use super::body::Cursor;
use crate::observation::UnnamedCause;
use crate::wire::frame::ByteOrder;

/// A link is an offset from its own position.
const CLASS_NAME_LINK: u64 = 8;
const METHOD_COUNT: u64 = 32;
/// What may follow a method's bytecode, in order, and the flag that says that it does. The
/// extended flags stand in the upper half.
const PARTS: [(u64, RomField); 11] = [
    (0x0400_0000, RomField::ExtendedFlags),
    (0x0200_0000, RomField::GenericSignature),
    (0x0002_0000, RomField::Catches),
    (0x2000_0000, RomField::Annotations),
    (0x4000_0000, RomField::Annotations),
    (0x8000_0000, RomField::Annotations),
    (1 << 32, RomField::Annotations),
    (2 << 32, RomField::Annotations),
    (0x0004_0000, RomField::DebugInformation),
    (0x1000_0000, RomField::StackMap),
    (0x0080_0000, RomField::ParameterNames),
];

#[derive(Debug, Default)]
pub struct ClassNames {
    /// Where in `texts` the class's name is, and then each method's name and signature.
    starts: Vec<u32>,
    /// Each is a length of two bytes, and modified UTF-8.
    texts: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RomField {
    ClassName,
    MethodCount,
    FirstMethod,
    Name,
    Signature,
    Flags,
    BytecodeLow,
    BytecodeHigh,
    ExtendedFlags,
    GenericSignature,
    Catches,
    Throws,
    Annotations,
    DebugInformation,
    StackMap,
    ParameterNames,
    TextLength,
    Text,
}

#[derive(Clone, Copy)]
enum Progress {
    /// The field to read next, and its offset.
    Awaiting(RomField, u64),
    Done,
    Failed(UnnamedCause),
}

pub struct RomClassReader {
    order: ByteOrder,
    /// The bytes that its names may take.
    room: usize,
    cursor: Cursor,
    progress: Progress,
    methods_left: u64,
    /// The flags of the current method's [`PARTS`] that are yet to come.
    flags: u64,
    /// The length of a text, or the first field's share of a part that two fields measure.
    length: u64,
    /// The offset of each text that is yet to come, and its index in `starts`.
    links: Vec<(u32, u32)>,
    names: ClassNames,
}

impl RomClassReader {
    pub fn new(order: ByteOrder, room: usize) -> Self {
        Self {
            order,
            room,
            cursor: Cursor::default(),
            progress: Progress::Awaiting(RomField::ClassName, CLASS_NAME_LINK),
            methods_left: 0,
            flags: 0,
            length: 0,
            links: Vec::new(),
            names: ClassNames::default(),
        }
    }

    pub fn read(&mut self, mut bytes: &[u8]) {
        while let Progress::Awaiting(field, at) = self.progress {
            let next = if field == RomField::Text {
                let end = at + self.length;
                self.names.texts.extend_from_slice(self.cursor.part(at, end, &mut bytes));
                if self.cursor.position < end {
                    return;
                }
                self.next_text()
            } else {
                match self.cursor.number(at, field.width(), self.order, &mut bytes) {
                    Some(value) => self.after(field, at, value),
                    None => return,
                }
            };
            self.progress = match next {
                _ if self.names.bytes() + 8 * self.links.len() > self.room => {
                    Progress::Failed(UnnamedCause::Limit)
                }
                Some((_, at)) if at < self.cursor.position => {
                    Progress::Failed(UnnamedCause::Malformed)
                }
                Some((field, at)) => Progress::Awaiting(field, at),
                None => Progress::Done,
            };
        }
    }

    pub fn finish(mut self) -> Result<ClassNames, UnnamedCause> {
        self.names.texts.shrink_to_fit();
        match self.progress {
            Progress::Done => Ok(self.names),
            Progress::Failed(cause) => Err(cause),
            // The field lies past the end of the class.
            Progress::Awaiting(..) => Err(UnnamedCause::Malformed),
        }
    }

    /// Takes in the `value` of a field, and says which is next.
    fn after(&mut self, field: RomField, at: u64, value: u64) -> Option<(RomField, u64)> {
        use RomField::*;
        let target = at.saturating_add_signed((value as i32).into());
        if matches!(field, ClassName | Name | Signature) {
            self.links.push((target.try_into().unwrap_or(u32::MAX), self.links.len() as u32));
        }
        let padded = |length: u64| length.next_multiple_of(4);
        match field {
            ClassName => Some((MethodCount, METHOD_COUNT)),
            MethodCount => {
                self.methods_left = value;
                (value > 0).then_some((FirstMethod, at + 4))
            }
            FirstMethod => self.next_part(target),
            Name => Some((Signature, at + 4)),
            Signature => Some((Flags, at + 4)),
            Flags => {
                self.flags = value;
                Some((BytecodeLow, at + 6))
            }
            BytecodeLow => {
                self.length = value;
                Some((BytecodeHigh, at + 2))
            }
            BytecodeHigh => self.next_part(at + 4 + padded(self.length + (value << 16))),
            ExtendedFlags => {
                self.flags |= value << 32;
                self.next_part(at + 4)
            }
            Catches => {
                self.length = 16 * value;
                Some((Throws, at + 2))
            }
            Throws => self.next_part(at + 2 + self.length + 4 * value),
            Annotations => self.next_part(at + 4 + padded(value)),
            DebugInformation if value % 2 == 1 => self.next_part(at + value - 1),
            GenericSignature | DebugInformation => self.next_part(at + 4),
            StackMap => self.next_part(at + value),
            ParameterNames => self.next_part(at + padded(1 + 6 * value)),
            TextLength | Text => {
                self.length = value;
                let start = self.names.texts.len() as u32;
                while let Some((_, index)) = self.links.pop_if(|link| u64::from(link.0) == at) {
                    self.names.starts[index as usize] = start;
                }
                self.names.texts.extend((value as u16).to_le_bytes());
                Some((Text, at + 2))
            }
        }
    }

    /// The method's next part, or else the next method, or else the first text.
    fn next_part(&mut self, at: u64) -> Option<(RomField, u64)> {
        if let Some(&(flag, field)) = PARTS.iter().find(|(flag, _)| self.flags & flag != 0) {
            self.flags &= !flag;
            return Some((field, at));
        }
        if self.methods_left > 0 {
            self.methods_left -= 1;
            return Some((RomField::Name, at));
        }
        self.links.sort_unstable_by_key(|&(offset, _)| std::cmp::Reverse(offset));
        self.names.starts = vec![0; self.links.len()];
        self.next_text()
    }

    fn next_text(&self) -> Option<(RomField, u64)> {
        self.links.last().map(|&(offset, _)| (RomField::TextLength, offset.into()))
    }
}

impl RomField {
    fn width(self) -> u64 {
        match self {
            Self::BytecodeHigh | Self::ParameterNames => 1,
            Self::BytecodeLow | Self::Catches | Self::Throws | Self::TextLength => 2,
            _ => 4,
        }
    }
}

impl ClassNames {
    pub fn bytes(&self) -> usize {
        4 * self.starts.len() + self.texts.len()
    }

    /// As the verbose log writes it. `None` if there is no such method, or its texts are no names.
    pub fn method(&self, index: u32) -> Option<String> {
        let name_at = (index as usize).checked_mul(2)? + 1;
        let (class, name, signature) =
            (self.text(0)?, self.text(name_at)?, self.text(name_at + 1)?);
        (!class.is_empty() && !name.is_empty() && signature.starts_with('('))
            .then(|| format!("{class}.{name}{signature}"))
    }

    fn text(&self, index: usize) -> Option<String> {
        let rest = self.texts.get(*self.starts.get(index)? as usize..)?;
        let (&length, rest) = rest.split_first_chunk()?;
        decode(rest.get(..u16::from_le_bytes(length).into())?)
    }
}

/// Java encodes each UTF-16 unit by itself, and NUL in two bytes. Half a pair becomes an escape.
pub fn decode(mut bytes: &[u8]) -> Option<String> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Some(text.to_owned());
    }
    let mut units = Vec::new();
    while let Some(first) = bytes.split_off_first() {
        let (bits, more) = match first {
            ..0x80 => (*first, 0),
            0xc0..0xe0 => (first & 0x1f, 1),
            0xe0..0xf0 => (first & 0x0f, 2),
            _ => return None,
        };
        units.push(bytes.split_off(..more)?.iter().try_fold(u16::from(bits), |unit, byte| {
            (byte & 0xc0 == 0x80).then(|| unit << 6 | u16::from(byte & 0x3f))
        })?);
    }
    let characters = char::decode_utf16(units).map(|character| match character {
        Ok(character) => character.to_string(),
        Err(half) => format!("\\u{{{:x}}}", half.unpaired_surrogate()),
    });
    Some(characters.collect())
}
