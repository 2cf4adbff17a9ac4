//! What the connections to one server have shown about its numbering.

use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::header::Version;
use crate::catalog::{Edition, Naming, Numbering, Role};
use crate::tracepoints::tracepoint;

/// A server speaks one version, so only a stream of refused or forged ones gets near this.
const CACHED_NUMBERINGS: usize = 32;
const REMEMBERED_CLIENTS: usize = 1024;

/// Shared by the decoders of one server's connections.
pub struct Server {
    cache: Arc<Cache>,
    learnt: Mutex<Learnt>,
}

#[derive(Default)]
struct Learnt {
    /// Of the latest request that was not refused.
    accepted: Option<Arc<Numbering>>,
    clients: HashMap<NonZeroU64, Arc<Numbering>>,
    /// Stand-ins until a version is accepted, by the id that requests were seen to have.
    pending: Vec<(Option<u16>, Arc<Numbering>)>,
}

struct Cache {
    naming: Naming,
    stated: Mutex<HashMap<(Version, u16), Arc<Numbering>>>,
    /// By the id of requests, of which OpenJ9 has had three.
    unstated: Mutex<HashMap<Option<u16>, Arc<Numbering>>>,
    announced: Mutex<Vec<Edition>>,
}

impl Server {
    pub fn new(naming: Naming) -> Arc<Self> {
        let (stated, unstated, announced) = Default::default();
        let cache = Arc::new(Cache { naming, stated, unstated, announced });
        Arc::new(Self { cache, learnt: Mutex::default() })
    }

    /// A second server, which may be of another release.
    pub fn another(&self) -> Arc<Self> {
        Arc::new(Self { cache: self.cache.clone(), learnt: Mutex::default() })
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
        self.cache.announce(numbering);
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
    }
}

impl Cache {
    fn announce(&self, numbering: &Numbering) {
        let mut announced = self.announced.lock();
        if announced.len() < CACHED_NUMBERINGS && !announced.contains(numbering.edition()) {
            announced.push(numbering.edition().clone());
            tracepoint!(numbering_learnt(numbering.edition().describe()));
            if let Some(doubt) = numbering.doubt() {
                tracepoint!(numbering_uncertain(doubt));
            }
        }
    }
}
