//! What the connections to one server have shown about its numbering, and its clients' classes.

use std::num::NonZeroU64;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::classes::Classes;
use super::header::Version;
use crate::catalog::{Edition, Naming, Numbering, Role};

/// A server speaks one version, so only a stream of refused or forged ones gets near this.
const CACHED_NUMBERINGS: usize = 32;
const REMEMBERED_CLIENTS: usize = 1024;
const REMEMBERED_ALIASES: usize = 64;
/// The names of about ten methods are sent for each that is compiled.
const CLASS_BYTES_PER_METHOD: usize = 600;
const FEWEST_CLASS_BYTES: usize = 12 << 20;

/// Shared by the decoders of one server's connections.
pub struct Server {
    cache: Arc<NumberingCache>,
    learnt: Mutex<Learnt>,
    /// Present if bodies are read.
    classes: Option<Arc<Classes>>,
}

#[derive(Default)]
struct Learnt {
    /// Of the latest request that was not refused.
    accepted: Option<Arc<Numbering>>,
    clients: HashMap<NonZeroU64, Arc<Numbering>>,
    /// Stand-ins until a version is accepted, by the id that requests were seen to have.
    pending: Vec<(Option<u16>, Arc<Numbering>)>,
    /// The same server under other addresses, to be told when a version is accepted.
    aliases: Vec<Weak<Server>>,
}

struct NumberingCache {
    naming: Naming,
    stated: Mutex<HashMap<(Version, u16), Arc<Numbering>>>,
    /// By the id of requests, of which OpenJ9 has had three.
    unstated: Mutex<HashMap<Option<u16>, Arc<Numbering>>>,
    editions: Mutex<Vec<Edition>>,
}

impl Server {
    pub fn new(naming: Naming) -> Arc<Self> {
        Self::with(naming, None)
    }

    /// Its decoders also read bodies. The room for classes' names grows with `max_methods`.
    pub fn inspected(naming: Naming, max_methods: usize) -> Arc<Self> {
        let bytes = max_methods.saturating_mul(CLASS_BYTES_PER_METHOD).max(FEWEST_CLASS_BYTES);
        Self::with(naming, Some(Arc::new(Classes::new(bytes))))
    }

    fn with(naming: Naming, classes: Option<Arc<Classes>>) -> Arc<Self> {
        let (stated, unstated, editions) = Default::default();
        let cache = Arc::new(NumberingCache { naming, stated, unstated, editions });
        Arc::new(Self { cache, learnt: Mutex::default(), classes })
    }

    /// A second server, which may be of another release.
    pub fn another(&self) -> Arc<Self> {
        Arc::new(Self {
            cache: self.cache.clone(),
            learnt: Mutex::default(),
            classes: self.classes(),
        })
    }

    /// `other` has turned out to be this server behind NAT or a proxy, so it has this numbering.
    pub fn share_numbering(&self, other: &Arc<Self>) {
        let (mut learnt, alias) = (self.learnt.lock(), Arc::downgrade(other));
        if let Some(accepted) = learnt.accepted.clone() {
            drop(learnt);
            other.adopt(&accepted);
        } else if learnt.aliases.len() < REMEMBERED_ALIASES
            && !learnt.aliases.iter().any(|known| known.ptr_eq(&alias))
        {
            learnt.aliases.push(alias);
        }
    }

    fn adopt(&self, numbering: &Arc<Numbering>) {
        if self.learnt.lock().accepted.is_none() {
            self.accept(numbering);
        }
    }

    pub(super) fn classes(&self) -> Option<Arc<Classes>> {
        self.classes.clone()
    }

    /// What a version would mean if the frame that states it, of type `type_id`, is a request.
    pub(super) fn stated(&self, version: Version, type_id: u16) -> Arc<Numbering> {
        let mut stated = self.cache.stated.lock();
        if stated.len() >= CACHED_NUMBERINGS {
            stated.clear();
        }
        let build =
            || self.cache.naming.stated(version.protocol, Some(version.java), Some(type_id.into()));
        stated.entry((version, type_id)).or_insert_with(build).clone()
    }

    /// For a connection that states no version: its client's, or else the server's.
    pub(super) fn unstated(
        &self,
        client: Option<NonZeroU64>,
        request_id: Option<u16>,
    ) -> Arc<Numbering> {
        let mut learnt = self.learnt.lock();
        let own = client.and_then(|client| learnt.clients.get(&client));
        if let Some(known) = own.or(learnt.accepted.as_ref()) {
            return known.clone();
        }
        let fits = |id: Option<u16>| id == request_id || request_id.is_none();
        if let Some((_, pending)) = learnt.pending.iter().rfind(|(id, _)| fits(*id)) {
            return pending.clone();
        }
        let build = || self.cache.naming.unstated(request_id.map(u32::from));
        let pending = self.cache.unstated.lock().entry(request_id).or_insert_with(build).pending();
        learnt.pending.push((request_id, pending.clone()));
        pending
    }

    /// A client has stated its version, which the server may yet refuse.
    pub(super) fn introduce(&self, client: Option<NonZeroU64>, numbering: &Arc<Numbering>) {
        let Some(client) = client else { return };
        let clients = &mut self.learnt.lock().clients;
        if clients.len() >= REMEMBERED_CLIENTS {
            clients.clear();
        }
        clients.insert(client, numbering.clone());
    }

    pub(super) fn accept(&self, numbering: &Arc<Numbering>) {
        let mut learnt = self.learnt.lock();
        learnt.accepted = Some(numbering.clone());
        for (request_id, pending) in learnt.pending.drain(..) {
            // A server that was replaced meanwhile says nothing of its predecessor's traffic.
            if request_id.is_none_or(|id| numbering.role(id.into()) == Role::Request) {
                pending.settle(numbering);
            }
        }
        let aliases = std::mem::take(&mut learnt.aliases);
        drop(learnt);
        aliases.iter().filter_map(Weak::upgrade).for_each(|alias| alias.adopt(numbering));
    }

    /// True once for each edition.
    pub(super) fn is_first_of_its_edition(&self, numbering: &Numbering) -> bool {
        let mut seen = self.cache.editions.lock();
        let is_first = seen.len() < CACHED_NUMBERINGS && !seen.contains(numbering.edition());
        seen.extend(is_first.then(|| numbering.edition().clone()));
        is_first
    }
}
