//! Spells out the values of a query: text as text, and anything else in hexadecimal.

use super::body::Cursor;
use super::rom_class::decode;
use crate::wire::frame::{ByteOrder, EMPTY_VECTOR, SIMPLE_VECTOR, STRING};

/// Of the text. The rest is cut off.
const MAX_BYTES: usize = 512;
/// Of a value: enough that its text is cut too, after a whole character.
const KEPT_BYTES: usize = MAX_BYTES + 8;
const NUMBER_BYTES: usize = 8;

#[derive(Default)]
pub struct Speller {
    text: String,
    /// Whether the list under way has an item yet.
    has_item: bool,
    /// The start of the value under way.
    value: Vec<u8>,
}

impl Speller {
    pub fn extend_value(&mut self, bytes: &[u8]) {
        self.value.extend(bytes.iter().take(KEPT_BYTES - self.value.len()));
    }

    /// `element` is the size of a simple vector's elements.
    pub fn end_value(&mut self, data_type: u8, element: u8, order: ByteOrder) {
        let value = std::mem::take(&mut self.value);
        match (data_type, as_text(&value)) {
            (STRING, _) if value.is_empty() => self.push("\"\""),
            (STRING, Some(text)) => self.push(&text),
            (STRING, None) => self.push(&in_hexadecimal(&value)),
            (SIMPLE_VECTOR | EMPTY_VECTOR, _) => {
                self.open_list();
                let elements = value.chunks(element.max(1).into());
                elements.for_each(|element| self.push(&as_number(element, order)));
                self.close_list();
            }
            _ => self.push(&as_number(&value, order)),
        }
    }

    /// For the count that starts a vector, which its elements show.
    pub fn skip_value(&mut self) {
        self.value.clear();
    }

    pub fn open_list(&mut self) {
        self.push("[");
        self.has_item = false;
    }

    pub fn close_list(&mut self) {
        self.has_item = true;
        if self.text.len() <= MAX_BYTES {
            self.text.push(']');
        }
    }

    pub fn finish(mut self) -> String {
        if self.text.len() > MAX_BYTES {
            self.text.truncate(self.text.floor_char_boundary(MAX_BYTES));
            self.text.push('…');
        }
        self.text
    }

    fn push(&mut self, item: &str) {
        if self.text.len() <= MAX_BYTES {
            self.text.extend([if self.has_item { ", " } else { "" }, item]);
        }
        self.has_item = true;
    }
}

/// OpenJ9 sends structs and bytecode as strings too.
fn as_text(bytes: &[u8]) -> Option<String> {
    let may_be_cut = if bytes.len() == KEPT_BYTES { 3 } else { 0 };
    let text = (0..=may_be_cut).find_map(|cut| decode(&bytes[..bytes.len() - cut]));
    text.filter(|text| !text.contains(char::is_control))
}

/// What is too long for a number stays a row of bytes.
fn as_number(mut bytes: &[u8], order: ByteOrder) -> String {
    if !(1..=NUMBER_BYTES).contains(&bytes.len()) {
        return in_hexadecimal(bytes);
    }
    let number = Cursor::default().number(0, bytes.len() as u64, order, &mut bytes);
    format!("{:#x}", number.unwrap_or_default())
}

fn in_hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
