//! Walks the items of a frame as they stream by, and keeps a hash, some numbers and classes' names.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::sync::LazyLock;

use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::arguments::Speller;
use super::rom_class::{ClassNames, RomClassReader};
use crate::observation::UnnamedCause;
use crate::wire::frame::{
    ByteOrder, DESCRIPTOR_BYTES, Descriptor, EMPTY_VECTOR, HEADER_BYTES, Header, OBJECT,
    SIMPLE_VECTOR, STRING, TUPLE, VECTOR,
};

/// OpenJ9 nests three deep.
const MAX_DEPTH: usize = 16;
/// What may be kept of one frame: names, and the addresses of unloaded classes.
const FRAME_ROOM: usize = 1 << 20;
/// What a class takes besides its names.
pub const CLASS_BYTES: usize = 192;
/// Enough to reach the method's index, the last item of a request that is used.
const KEPT_ITEMS: usize = 20;
/// Among a request's items.
const UNLOADED_ITEM: usize = 8;
const CLASS_ITEM: usize = 10;
/// No other tuple that starts with a string has as many.
const CLASS_TUPLE_ELEMENTS: usize = 24;
pub const POINTER_BYTES: u64 = 8;

/// Where a class lies in the client. Once it is unloaded, another may lie there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClassAddresses {
    pub methods: u64,
    pub class: u64,
    rom_class: u64,
}

/// What is kept of a frame, until its end.
#[derive(Default)]
pub struct BodyFacts {
    /// Why the rest of the frame was not read.
    pub flaw: Option<UnnamedCause>,
    /// Those that came with their ROM class.
    pub classes: Vec<(ClassAddresses, Result<ClassNames, UnnamedCause>)>,
    /// If it is a request: the class of its method.
    pub own_class: Option<ClassAddresses>,
    /// If it is a request: the classes that were unloaded or redefined since the last one.
    pub unloaded: Option<Vec<u64>>,
    /// The first top-level items.
    items: Vec<Item>,
}

struct Item {
    data_type: u8,
    width: u64,
    /// The value, if it has at most 8 bytes.
    number: u64,
}

#[derive(Default)]
pub struct BodyReader {
    pub facts: BodyFacts,
    order: ByteOrder,
    cursor: Cursor,
    /// The frame, and the vectors and tuples that are open in it.
    open: Vec<OpenList>,
    /// Where the next descriptor is.
    next: u64,
    value: Option<OpenValue>,
    tuple: Option<ClassTuple>,
    /// The addresses so far in a request's list of unloaded classes, and the place in that list.
    unloaded: Vec<u64>,
    unloaded_cursor: Cursor,
    /// What is left of [`FRAME_ROOM`].
    room: usize,
    /// Of the items so far, if it is wanted.
    hash: Option<u64>,
    /// Hashes a value that comes in several pieces.
    long_value: Xxh3,
    /// Set it after the start of a frame whose values are wanted as text.
    pub speller: Option<Speller>,
}

struct OpenList {
    data_type: u8,
    end: u64,
    /// Where the descriptor after it is.
    next: u64,
    items: usize,
}

#[derive(Clone, Copy)]
struct OpenValue {
    data_type: u8,
    element: u8,
    start: u64,
    width: u64,
    /// Its bytes so far, if it has at most 8.
    gathered: u64,
}

/// A tuple that starts with a string, and may turn out to describe a class.
struct ClassTuple {
    depth: usize,
    addresses: ClassAddresses,
    rom_class: Option<RomClassReader>,
}

impl BodyFacts {
    pub fn starts_with_null(&self) -> bool {
        self.items.first().is_none_or(|item| item.number == 0)
    }

    /// "No data" is sent as one byte that nothing initialises.
    fn has_no_data(&self) -> bool {
        matches!(self.items[..], [Item { data_type: OBJECT, width: 1, .. }])
    }

    /// A top-level item, if it has this type and width.
    pub fn number(&self, index: usize, data_type: u8, width: u64) -> Option<u64> {
        let item = self.items.get(index)?;
        (item.data_type == data_type && item.width == width).then_some(item.number)
    }
}

impl BodyReader {
    pub fn new() -> Self {
        Self { long_value: Xxh3::with_seed(*SEED), ..Self::default() }
    }

    /// Begins a frame, of which `passed` bytes have gone by. `items` and `open` keep their memory.
    pub fn start(&mut self, header: &Header, passed: u32, hashes: bool) {
        let mut items = std::mem::take(&mut self.facts.items);
        items.clear();
        self.facts = BodyFacts { items, ..BodyFacts::default() };
        self.order = header.order;
        self.cursor = Cursor { position: passed.into(), gathered: 0 };
        self.next = HEADER_BYTES as u64;
        self.value = None;
        self.tuple = None;
        self.speller = None;
        self.unloaded = Vec::new();
        self.unloaded_cursor = Cursor::default();
        self.room = FRAME_ROOM;
        self.hash = hashes.then_some(*SEED);
        let end = header.length.into();
        self.open.clear();
        self.open.push(OpenList { data_type: VECTOR, end, next: end, items: 0 });
    }

    /// The frame's next bytes.
    pub fn read(&mut self, mut bytes: &[u8]) {
        while self.facts.flaw.is_none() {
            if let Some(value) = self.value {
                if !self.read_value(value, &mut bytes) {
                    return;
                }
            } else if self.open.len() > 1 && self.open.last().is_some_and(|it| it.end == self.next)
            {
                self.close_list();
            } else {
                let width = DESCRIPTOR_BYTES as u64;
                match self.cursor.number(self.next, width, ByteOrder::Big, &mut bytes) {
                    Some(descriptor) => self.facts.flaw = self.open_item(descriptor).err(),
                    None => return,
                }
            }
        }
    }

    /// Ends the frame, and gives the hash of its values if all were read.
    pub fn finish(&mut self) -> Option<NonZeroU64> {
        if !matches!(&self.open[..], [frame] if frame.end == self.next) {
            self.facts.flaw.get_or_insert(UnnamedCause::Malformed);
        }
        if self.facts.flaw.is_some() {
            return None;
        }
        self.hash.map(|hash| nonzero(if self.facts.has_no_data() { *SEED } else { hash }))
    }

    /// The values of the frame that has ended, if they were wanted.
    pub fn spelt(&mut self) -> Option<String> {
        let text = self.speller.take()?.finish();
        Some(if self.facts.has_no_data() || text.is_empty() { "(none)".to_owned() } else { text })
    }

    fn open_item(&mut self, descriptor: u64) -> Result<(), UnnamedCause> {
        let flaw = if descriptor == 0 { UnnamedCause::Zeroed } else { UnnamedCause::Malformed };
        let item = Descriptor::read(descriptor.to_be_bytes(), self.order).ok_or(flaw)?;
        let (data_type, width) = (item.data_type, item.width.into());
        let depth = self.open.len();
        let start = self.cursor.position + u64::from(item.leading);
        self.next = self.cursor.position + u64::from(item.size);
        let list = self.open.last_mut().ok_or(flaw)?;
        if self.next > list.end || depth > MAX_DEPTH {
            return Err(flaw);
        }
        list.items += 1;
        if list.data_type == TUPLE && list.items == 1 && data_type == STRING {
            let rom_class = (width > 0).then(|| RomClassReader::new(self.order, self.room));
            self.tuple = Some(ClassTuple { depth, addresses: Default::default(), rom_class });
        }
        if matches!(data_type, VECTOR | TUPLE) {
            self.take_value(data_type, 0, 0);
            self.open.push(OpenList { data_type, end: start + width, next: self.next, items: 0 });
            self.next = start;
            self.speller.iter_mut().for_each(Speller::open_list);
        } else {
            self.value =
                Some(OpenValue { data_type, element: item.element, start, width, gathered: 0 });
        }
        Ok(())
    }

    /// Whether the value has ended.
    fn read_value(&mut self, mut value: OpenValue, bytes: &mut &[u8]) -> bool {
        let OpenValue { data_type, start, width, .. } = value;
        let is_first_part = self.cursor.position <= start;
        let mut part = self.cursor.part(start, start + width, bytes);
        let has_ended = self.cursor.position >= start + width;
        let number = match self.hash {
            _ if width <= 8 => {
                value.gathered = gather(value.gathered, part);
                ordered(value.gathered, width, self.order)
            }
            None => 0,
            Some(_) if is_first_part && has_ended => xxh3_64_with_seed(part, *SEED),
            Some(_) => {
                if is_first_part {
                    self.long_value.reset();
                }
                self.long_value.update(part);
                self.long_value.digest()
            }
        };
        let (depth, index) = self.place();
        if let Some(speller) = &mut self.speller {
            let in_vector = depth > 1 && self.open.last().is_some_and(|it| it.data_type == VECTOR);
            speller.extend_value(part);
            if has_ended && in_vector && index == 0 {
                speller.skip_value();
            } else if has_ended {
                speller.end_value(data_type, value.element, self.order);
            }
        }
        if let Some(ClassTuple { rom_class: Some(rom_class), depth: its, .. }) = &mut self.tuple
            && (depth, index) == (*its, 0)
        {
            rom_class.read(part);
        }
        let lists_unloaded = (depth, index) == (1, UNLOADED_ITEM)
            && matches!(data_type, SIMPLE_VECTOR | EMPTY_VECTOR)
            && width <= FRAME_ROOM as u64;
        while lists_unloaded && !part.is_empty() {
            let at = self.unloaded.len() as u64 * POINTER_BYTES;
            let address = self.unloaded_cursor.number(at, POINTER_BYTES, self.order, &mut part);
            self.unloaded.extend(address);
        }

        self.value = (!has_ended).then_some(value);
        if !has_ended {
            return false;
        }
        if lists_unloaded {
            self.facts.unloaded = Some(std::mem::take(&mut self.unloaded));
        }
        self.take_value(data_type, width, number);
        true
    }

    /// `number` is the value, or the hash of a long one.
    #[inline]
    fn take_value(&mut self, data_type: u8, width: u64, number: u64) {
        let (depth, index) = self.place();
        if let Some(hash) = &mut self.hash {
            let shape = width << 16 | (depth as u64) << 8 | u64::from(data_type);
            let item = u128::from(shape) << 64 | u128::from(number);
            *hash = xxh3_64_with_seed(&item.to_le_bytes(), *hash);
        }
        if depth == 1 && index < KEPT_ITEMS {
            self.facts.items.push(Item { data_type, width, number });
        }
        if let Some(tuple) = &mut self.tuple
            && (depth, width) == (tuple.depth, POINTER_BYTES)
        {
            match index {
                1 => tuple.addresses.methods = number,
                2 => tuple.addresses.class = number,
                17 => tuple.addresses.rom_class = number,
                _ => {}
            }
        }
    }

    fn close_list(&mut self) {
        let depth = self.open.len();
        let Some(list) = self.open.pop() else { return };
        self.next = list.next;
        self.speller.iter_mut().for_each(Speller::close_list);
        let Some(tuple) = self.tuple.take_if(|tuple| tuple.depth == depth) else { return };
        if list.items < CLASS_TUPLE_ELEMENTS {
            return;
        }
        if self.place() == (1, CLASS_ITEM) {
            self.facts.own_class = Some(tuple.addresses);
        }
        if let Some(rom_class) = tuple.rom_class
            && self.room > 0
        {
            let names = rom_class.finish();
            let bytes = CLASS_BYTES + names.as_ref().map_or(0, ClassNames::bytes);
            self.room = self.room.saturating_sub(bytes);
            self.facts.classes.push((tuple.addresses, names));
        }
    }

    /// The depth of the latest item, from 1, and its index in its list.
    #[inline]
    fn place(&self) -> (usize, usize) {
        (self.open.len(), self.open.last().map_or(0, |list| list.items.saturating_sub(1)))
    }
}

/// Random, so that the hashes of values mean nothing outside this process.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));

/// Stands for a key that a reporter stated for a query or an answer.
pub fn digest(key: &[u8]) -> NonZeroU64 {
    nonzero(xxh3_64_with_seed(key, *SEED))
}

fn nonzero(hash: u64) -> NonZeroU64 {
    NonZeroU64::new(hash).unwrap_or(NonZeroU64::MIN)
}

/// Picks fields out of bytes that arrive in pieces. It never goes back.
#[derive(Default)]
pub struct Cursor {
    /// How many bytes have gone by.
    pub position: u64,
    /// The bytes so far of a number that a piece ended in.
    gathered: u64,
}

impl Cursor {
    /// Takes from `bytes` all that lies before `end`, and returns what of it lies from `start` on.
    #[inline]
    pub fn part<'a>(&mut self, start: u64, end: u64, bytes: &mut &'a [u8]) -> &'a [u8] {
        let within = |offset: u64| offset.saturating_sub(self.position).min(bytes.len() as u64);
        let (taken, rest) = bytes.split_at(within(end) as usize);
        let part = taken.get(within(start) as usize..).unwrap_or_default();
        self.position += taken.len() as u64;
        *bytes = rest;
        part
    }

    /// The number of `width` bytes, from 1 to 8, at `start`. `None` until its last byte has come.
    #[inline]
    pub fn number(
        &mut self,
        start: u64,
        width: u64,
        order: ByteOrder,
        bytes: &mut &[u8],
    ) -> Option<u64> {
        // Most numbers lie well within a piece.
        if let Some(before) = start.checked_sub(self.position)
            && let Some(&word) = bytes.get(before as usize..).and_then(<[u8]>::first_chunk)
        {
            self.position = start + width;
            *bytes = &bytes[(before + width) as usize..];
            return Some(ordered(u64::from_be_bytes(word) >> (64 - 8 * width), width, order));
        }
        let part = self.part(start, start + width, bytes);
        self.gathered = gather(self.gathered, part);
        let is_whole = self.position >= start + width;
        is_whole.then(|| ordered(std::mem::take(&mut self.gathered), width, order))
    }
}

/// Appends up to 8 bytes to those that came before, the first being the most significant.
#[inline]
fn gather(before: u64, part: &[u8]) -> u64 {
    match part.first_chunk() {
        Some(&whole) => u64::from_be_bytes(whole),
        None => part.iter().fold(before, |number, &byte| number << 8 | u64::from(byte)),
    }
}

/// What `width` gathered bytes mean.
#[inline]
fn ordered(gathered: u64, width: u64, order: ByteOrder) -> u64 {
    match (order, width) {
        (ByteOrder::Little, 1..=8) => gathered.swap_bytes() >> (64 - 8 * width),
        _ => gathered,
    }
}
