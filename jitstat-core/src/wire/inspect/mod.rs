//! Adds what the bodies of one connection tell to its observations: methods and digests.

mod arguments;
mod body;
mod classes;
mod rom_class;

use std::num::NonZeroU64;
use std::sync::Arc;

use arguments::Speller;
pub use body::digest;
use body::{BodyFacts, BodyReader, ClassAddresses, POINTER_BYTES};
use classes::{Classes, ClientClasses};

use super::frame::{HEADER_BYTES, Header, OBJECT, UINT32};
use crate::catalog::{Numbering, Protocol, Release, Role};
use crate::observation::{Arguments, Method, Observation, Sender, Unnamed, UnnamedCause};

/// OpenJ9 0.32.
const FIRST_KNOWN_LAYOUT: Protocol = Protocol { major: 1, minor: 37 };
/// From 0.44 on. Where no version was seen, a lower id shows a release that may be too old.
const LATEST_REQUEST_ID: u16 = 8;
/// `compilationCode`, which is large and tells nothing.
const CODE_ID: u16 = 0;

const SEQUENCE_ITEM: usize = 1;
/// The number of the last request that listed unloaded classes.
const LAST_LIST_ITEM: usize = 2;
const METHOD_ITEM: usize = 3;
const KIND_ITEM: usize = 7;
const METHOD_HANDLE_THUNK: u64 = 32;
/// Of an element of a class's array of methods.
const METHOD_BYTES: u64 = 32;

/// The names of about ten methods are sent for each that is compiled.
const CLASS_BYTES_PER_METHOD: usize = 600;
const FEWEST_CLASS_BYTES: usize = 12 << 20;

/// What the connections whose bodies are read have in common.
pub struct Bodies {
    classes: Classes,
    spells_arguments: bool,
}

impl Bodies {
    /// The room for classes' names grows with `max_methods`.
    pub fn new(max_methods: usize, spells_arguments: bool) -> Self {
        let bytes = max_methods.saturating_mul(CLASS_BYTES_PER_METHOD).max(FEWEST_CLASS_BYTES);
        Self { classes: Classes::new(bytes), spells_arguments }
    }
}

pub struct Inspector {
    bodies: Arc<Bodies>,
    /// By sender.
    readers: [BodyReader; 2],
    /// From a request until its end, when its class may have come.
    request: Option<RequestFacts>,
    /// The bodies were blanked, as in a capture made fit to share, so all queries look alike.
    zeroed: bool,
}

struct RequestFacts {
    unnamed: Unnamed,
    /// The client and the request's number, if its classes can be relied on.
    origin: Option<(NonZeroU64, u32)>,
    /// The method's class, and its index there.
    place: Option<(ClassAddresses, u32)>,
}

impl Inspector {
    pub fn new(bodies: Arc<Bodies>) -> Self {
        let readers = [BodyReader::new(), BodyReader::new()];
        Self { bodies, readers, request: None, zeroed: false }
    }

    /// The bytes of a frame that follow its `passed` first ones.
    pub fn read(&mut self, sender: Sender, header: &Header, passed: u32, bytes: &[u8]) {
        let reader = &mut self.readers[sender];
        if (passed as usize) < HEADER_BYTES {
            let hashes = self.request.is_some() && !self.zeroed && header.type_id != CODE_ID;
            reader.start(header, passed, hashes);
            if hashes && sender == Sender::Server && self.bodies.spells_arguments {
                reader.speller = Some(Speller::default());
            }
        }
        reader.read(bytes);
    }

    /// A capture lacks the bytes of a frame that follow its `passed` first ones.
    pub fn skip(&mut self, sender: Sender, header: &Header, passed: u32) {
        self.read(sender, header, passed, &[]);
        self.readers[sender].facts.flaw.get_or_insert(UnnamedCause::NotCaptured);
    }

    /// The frame of `message` has ended.
    pub fn annotate(&mut self, message: &mut Observation, header: &Header, numbering: &Numbering) {
        let sender = message.sender;
        let role = numbering.role(message.type_id);
        let reader = &mut self.readers[sender];
        let digest = reader.finish();
        let arguments = reader.spelt().zip(digest);
        let facts = &mut reader.facts;
        if sender == Sender::Client && role == Role::Request {
            self.zeroed = facts.flaw.is_some_and(|it| self.zeroed || it == UnnamedCause::Zeroed);
            message.unloads = facts.unloaded.as_ref().is_none_or(|classes| !classes.is_empty());
            let mut request = RequestFacts::read(facts, header, numbering, message.client);
            message.method = Some(Arc::new(request.start(facts, &self.bodies.classes)));
            self.request = Some(request);
        } else if role.outcome(sender).is_some() {
            let method = self.request.take().and_then(|request| request.end(&self.bodies.classes));
            message.method = method.map(Arc::new);
        } else if let Some(request) = &self.request {
            message.digest = digest;
            message.arguments = arguments.map(|(text, digest)| Arguments { text, digest }.into());
            message.is_null = facts.starts_with_null();
            if let Some((client, sequence)) = request.origin
                && sender == Sender::Client
                && !facts.classes.is_empty()
            {
                self.bodies.classes.of(client, |classes| keep_classes(facts, sequence, classes));
            }
        }
    }
}

impl RequestFacts {
    fn read(
        facts: &BodyFacts,
        header: &Header,
        numbering: &Numbering,
        client: Option<NonZeroU64>,
    ) -> Self {
        let protocol = numbering.edition().protocol;
        // Older releases have the method one item sooner or later, but always as the first object.
        let address = (METHOD_ITEM - 1..=METHOD_ITEM + 1)
            .find_map(|index| facts.number(index, OBJECT, POINTER_BYTES));
        let sequence = facts.number(SEQUENCE_ITEM, UINT32, 4).map(|number| number as u32);
        let is_numbered = protocol.is_none_or(|protocol| protocol.minor > 0);
        let sequence = if is_numbered { sequence } else { None };

        let place = address.and_then(|address| place_of_method(address, facts));
        // Up to 0.43 a request has 24 items, and the index is one sooner.
        let stated_index = facts.number(if header.items == 24 { 18 } else { 19 }, UINT32, 4);
        let agrees = place.is_some_and(|(_, index)| Some(u64::from(index)) == stated_index);
        let is_too_old = protocol
            .map_or(header.type_id < LATEST_REQUEST_ID, |protocol| protocol < FIRST_KNOWN_LAYOUT);
        let is_catalogued = protocol.zip(Release::all().last());
        let is_catalogued = is_catalogued.is_some_and(|(it, newest)| it <= newest.protocol);
        // The layout of any other protocol is believed where the request bears it out.
        let is_known = !is_too_old && (is_catalogued || agrees);

        let kind = facts.number(KIND_ITEM, OBJECT, 4).or(facts.number(KIND_ITEM, UINT32, 4));
        let thunk = is_known && kind.is_some_and(|kind| kind & METHOD_HANDLE_THUNK != 0);
        let cause = match facts.flaw {
            Some(flaw) if !is_too_old => flaw,
            _ if is_known => UnnamedCause::Malformed,
            _ => UnnamedCause::UnknownLayout,
        };
        Self {
            unnamed: Unnamed { address, sequence, thunk, cause },
            origin: if is_known { client.zip(sequence) } else { None },
            place: place.filter(|_| agrees || stated_index.is_none()),
        }
    }

    /// Records the classes that the request brings and unloads, and names its method.
    fn start(&mut self, facts: &mut BodyFacts, classes: &Classes) -> Method {
        let Some((client, sequence)) = self.origin else { return Method::Unnamed(self.unnamed) };
        let after = match facts.number(LAST_LIST_ITEM, UINT32, 4) {
            // The request for a crash dump does not say, so the one before it may have had a list.
            None | Some(0) => sequence.saturating_sub(1),
            Some(after) => after as u32,
        };
        let has_its_class = facts.classes.iter().any(|(class, _)| Some(*class) == facts.own_class);
        let method = classes.of(client, |classes| {
            classes.request(sequence, after, facts.unloaded.as_deref());
            keep_classes(facts, sequence, classes);
            self.method(classes)
        });
        if has_its_class {
            // The end of the compilation can add nothing.
            self.place = None;
        }
        method
    }

    /// The method's name, if its class is known by the end of the compilation.
    fn end(self, classes: &Classes) -> Option<Method> {
        let ((client, _), _) = self.origin.zip(self.place)?;
        let method = classes.of(client, |classes| self.method(classes));
        matches!(method, Method::Named(_)).then_some(method)
    }

    fn method(&self, classes: &ClientClasses) -> Method {
        let name = || {
            let ((class, index), (_, sequence)) =
                self.place.zip(self.origin).ok_or(self.unnamed.cause)?;
            classes.get(&class, sequence)?.method(index).ok_or(UnnamedCause::Malformed)
        };
        match name() {
            Ok(name) if self.unnamed.thunk => Method::thunk(&name),
            Ok(name) => Method::named(&name),
            Err(cause) => Method::Unnamed(Unnamed { cause, ..self.unnamed }),
        }
    }
}

/// The class of the request's method at `address`, and the method's index there.
fn place_of_method(address: u64, facts: &BodyFacts) -> Option<(ClassAddresses, u32)> {
    let class = facts.own_class?;
    let offset = address.checked_sub(class.methods)?;
    if !offset.is_multiple_of(METHOD_BYTES) || is_damaged(facts) {
        return None;
    }
    Some((class, (offset / METHOD_BYTES).try_into().ok()?))
}

/// What came before missing bytes is sound. What came before wrong ones may be wrong too.
fn is_damaged(facts: &BodyFacts) -> bool {
    facts.flaw.is_some_and(|flaw| flaw != UnnamedCause::NotCaptured)
}

fn keep_classes(facts: &mut BodyFacts, sequence: u32, classes: &mut ClientClasses) {
    let is_damaged = is_damaged(facts);
    for (addresses, names) in std::mem::take(&mut facts.classes) {
        let names = if is_damaged { Err(UnnamedCause::Malformed) } else { names };
        classes.insert(addresses, sequence, names);
    }
}
