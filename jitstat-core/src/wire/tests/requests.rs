//! Writes frames with bodies, as OpenJ9 0.56 does. It imports nothing, so other crates can share it.

#![allow(dead_code)]

pub const REQUEST_ID: u16 = 8;
pub const CODE_ID: u16 = 0;
const METHOD_BYTES: u64 = 32;

#[derive(Clone, Debug)]
pub enum BodyItem {
    Uint32(u32),
    Uint64(u64),
    Bool(bool),
    Pointer(u64),
    Enum(u32),
    Object(Vec<u8>),
    Text(Vec<u8>),
    Pointers(Vec<u64>),
    Vector(Vec<BodyItem>),
    Tuple(Vec<BodyItem>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BodyWriter {
    pub big_endian: bool,
    /// What padding holds, since OpenJ9 does not clear it.
    pub junk: u8,
}

#[derive(Clone, Debug)]
pub struct JavaClass {
    pub address: u64,
    pub name: Vec<u8>,
    pub methods: Vec<JavaMethod>,
}

#[derive(Clone, Debug)]
pub struct JavaMethod {
    pub name: Vec<u8>,
    pub signature: Vec<u8>,
    pub flags: u32,
    pub bytecode_length: u32,
    /// What follows the bytecode.
    pub parts: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct CompilationRequest {
    pub client: u64,
    pub sequence: u32,
    /// The last earlier request that listed unloaded classes.
    pub last_news: u32,
    pub class: JavaClass,
    pub encloses_class: bool,
    pub index: u32,
    pub kind: u32,
    pub unloaded: Vec<u64>,
    /// The protocol's minor version, or 0 to state none.
    pub minor: u32,
}

impl JavaClass {
    /// Each method takes nothing and returns nothing.
    pub fn new(address: u64, name: impl Into<Vec<u8>>, methods: &[&str]) -> Self {
        let method = |name: &&str| JavaMethod {
            name: name.as_bytes().into(),
            signature: b"()V".into(),
            flags: 1,
            bytecode_length: 5,
            parts: Vec::new(),
        };
        Self { address, name: name.into(), methods: methods.iter().map(method).collect() }
    }

    pub fn method_address(&self, index: u32) -> u64 {
        self.address + 0x100 + METHOD_BYTES * u64::from(index)
    }

    /// For its first method, with the class enclosed.
    pub fn request(&self, sequence: u32) -> CompilationRequest {
        CompilationRequest {
            client: 77,
            sequence,
            last_news: sequence.min(2) - 1,
            class: self.clone(),
            encloses_class: true,
            index: 0,
            kind: 1,
            unloaded: Vec::new(),
            minor: 89,
        }
    }
}

impl CompilationRequest {
    /// For a class that the client believes the server to have.
    pub fn without_class(self) -> Self {
        Self { encloses_class: false, ..self }
    }
}

impl BodyWriter {
    pub fn number(self, value: u64, width: usize) -> Vec<u8> {
        let mut bytes = value.to_le_bytes()[..width].to_vec();
        if self.big_endian {
            bytes.reverse();
        }
        bytes
    }

    pub fn frame(self, type_id: u16, items: &[BodyItem]) -> Vec<u8> {
        let mut frame = vec![0; 12];
        frame.extend([type_id.into(), items.len() as u64].map(|it| self.number(it, 2)).concat());
        items.iter().for_each(|item| self.item(item, &mut frame));
        let length = self.number(frame.len() as u64, 4);
        frame[..4].copy_from_slice(&length);
        frame
    }

    pub fn request(self, request: &CompilationRequest) -> Vec<u8> {
        let mut frame = self.frame(REQUEST_ID, &self.request_items(request));
        if request.minor > 0 {
            let words = [1 << 24 | u64::from(request.minor) << 8, 0x1008];
            frame[4..12].copy_from_slice(&words.map(|word| self.number(word, 4)).concat());
        }
        frame
    }

    pub fn request_items(self, request: &CompilationRequest) -> Vec<BodyItem> {
        use BodyItem::*;
        let (class, mut plan) = (&request.class, vec![0; 64]);
        plan[8] = 2;
        let mut items = vec![
            Uint64(request.client),
            Uint32(request.sequence),
            Uint32(request.last_news),
            Pointer(class.method_address(request.index)),
            Pointer(class.address),
            Object(plan),
            Text(vec![7; 48]),
            Enum(request.kind),
            Pointers(request.unloaded.clone()),
            Pointers(Vec::new()),
            self.class_tuple(class, request.encloses_class),
        ];
        items.resize(26, Bool(false));
        items[19] = Uint32(request.index);
        items
    }

    pub fn class_tuple(self, class: &JavaClass, with_rom_class: bool) -> BodyItem {
        let mut elements = vec![BodyItem::Uint32(0); 27];
        elements[0] =
            BodyItem::Text(if with_rom_class { self.rom_class(class) } else { Vec::new() });
        elements[1] = BodyItem::Pointer(class.method_address(0));
        elements[2] = BodyItem::Pointer(class.address);
        elements[17] = BodyItem::Pointer(0x7f00_0000_0000 + class.address);
        BodyItem::Tuple(elements)
    }

    pub fn rom_class(self, class: &JavaClass) -> Vec<u8> {
        let (mut bytes, mut links) = (vec![self.junk; 64], vec![(8, &class.name)]);
        let count_and_link = [class.methods.len() as u64, 64 - 36];
        bytes[32..40].copy_from_slice(&count_and_link.map(|it| self.number(it, 4)).concat());
        for method in &class.methods {
            links.extend([(bytes.len(), &method.name), (bytes.len() + 4, &method.signature)]);
            bytes.extend([0; 8]);
            bytes.extend(self.number(method.flags.into(), 4));
            bytes.extend([self.junk; 2]);
            bytes.extend(self.number(method.bytecode_length.into(), 2));
            bytes.extend([(method.bytecode_length >> 16) as u8, self.junk, self.junk, self.junk]);
            bytes.extend(vec![self.junk; method.bytecode_length.next_multiple_of(4) as usize]);
            bytes.extend(&method.parts);
        }
        // Equal texts are shared, and come in an order of their own.
        links.sort_by_key(|&(_, text)| text);
        for shared in links.chunk_by(|a, b| a.1 == b.1) {
            for &(at, _) in shared {
                let link = self.number((bytes.len() - at) as u64, 4);
                bytes[at..at + 4].copy_from_slice(&link);
            }
            bytes.extend(self.number(shared[0].1.len() as u64, 2));
            bytes.extend(shared[0].1);
        }
        bytes
    }

    fn item(self, item: &BodyItem, frame: &mut Vec<u8>) {
        let at = frame.len();
        frame.extend([0; 8]);
        let (data_type, value) = match item {
            BodyItem::Uint32(value) => (2, self.number((*value).into(), 4)),
            BodyItem::Uint64(value) => (3, self.number(*value, 8)),
            BodyItem::Bool(value) => (4, vec![(*value).into()]),
            BodyItem::Text(text) => (5, text.clone()),
            BodyItem::Pointer(value) => (6, self.number(*value, 8)),
            BodyItem::Enum(value) => (6, self.number((*value).into(), 4)),
            BodyItem::Object(bytes) => (6, bytes.clone()),
            BodyItem::Pointers(all) if all.is_empty() => (10, Vec::new()),
            BodyItem::Pointers(all) => (9, all.iter().flat_map(|&it| self.number(it, 8)).collect()),
            BodyItem::Vector(items) => {
                self.item(&BodyItem::Uint32(items.len() as u32), frame);
                items.iter().for_each(|item| self.item(item, frame));
                (8, Vec::new())
            }
            BodyItem::Tuple(items) => {
                items.iter().for_each(|item| self.item(item, frame));
                (11, Vec::new())
            }
        };
        let leading = if data_type != 5 && value.len() > 4 { frame.len() % 8 } else { 0 };
        let trailing = value.len().next_multiple_of(4) - value.len();
        frame.extend([vec![self.junk; leading], value, vec![self.junk; trailing]].concat());
        let size = self.number((frame.len() - at - 8) as u64, 4);
        let element = if data_type == 9 { 8 } else { 0 };
        frame[at..at + 4].copy_from_slice(&[data_type, trailing as u8, leading as u8, element]);
        frame[at + 4..at + 8].copy_from_slice(&size);
    }
}
