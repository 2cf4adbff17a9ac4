//! What the ids of one source mean.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use strum::VariantArray;

use super::{Edition, FailureReason, Name, Role};
use crate::observation::Level;

/// From this protocol minor on: the statuses for a version mismatch and for low memory.
const STATUSES: [(u16, u32, u32); 6] =
    [(0, 56, 41), (5, 58, 41), (17, 59, 41), (22, 64, 41), (38, 51, 33), (80, 52, 33)];
const LAST_MINOR_WITH_REDUCED_WARM: u16 = 89;

#[derive(Clone, Debug, Default)]
pub struct Numbering {
    pub(super) edition: Edition,
    /// Only the names that are certain.
    pub(super) names: Vec<Option<Name>>,
    pub(super) roles: Vec<Role>,
    /// The likeliest id of each name, for sources that give names.
    pub(super) ids: HashMap<Name, u32>,
    pub(super) doubt: Option<String>,
    /// Nothing has said that the traffic is OpenJ9's.
    pub(super) assumed: bool,
    /// The roles that another compiler gave to its names.
    declared: HashMap<Name, Role>,
    /// Present while a better numbering may still be learnt.
    successor: Option<OnceLock<Arc<Numbering>>>,
}

impl Numbering {
    /// Numbers names by their position.
    pub fn of(edition: Edition, names: Vec<Option<Name>>) -> Self {
        let role = |name: &Option<Name>| name.as_deref().map_or(Role::Query, Role::of);
        let ids = names.iter().zip(0..).filter_map(|(name, id)| Some((name.clone()?, id)));
        Self {
            assumed: edition.protocol.is_none() && edition.release.is_none(),
            edition,
            roles: names.iter().map(role).collect(),
            ids: ids.collect(),
            names,
            ..Self::default()
        }
    }

    /// The same, with more roles declared by name.
    pub fn with_roles(&self, roles: impl IntoIterator<Item = (Name, Role)>) -> Self {
        let mut numbering = self.clone();
        for (name, role) in roles {
            if let Some(id) = self.id(&name) {
                numbering.roles[id as usize] = role;
            }
            numbering.declared.insert(name, role);
        }
        numbering
    }

    pub fn declared_role(&self, name: &str) -> Option<Role> {
        self.declared.get(name).copied()
    }

    /// Whether no OpenJ9 version was stated. Ids may then be named as in the newest release, but
    /// its version, its statuses and its way of taking turns are not taken for granted.
    pub fn is_assumed(&self) -> bool {
        self.assumed
    }

    /// The edition, unless it is only assumed.
    pub fn stated_edition(&self) -> Edition {
        if self.assumed { Edition::default() } else { self.edition.clone() }
    }

    /// A stand-in that reads like `self` until it is [settled](Self::settle). Messages counted
    /// under it take their names from the settled numbering, even in retrospect.
    pub fn pending(&self) -> Arc<Self> {
        Arc::new(Self { successor: Some(OnceLock::new()), ..self.clone() })
    }

    /// Does nothing unless this is [pending](Self::pending).
    pub fn settle(&self, learnt: &Arc<Self>) {
        if let Some(successor) = &self.successor {
            successor.get_or_init(|| learnt.clone());
        }
    }

    #[inline]
    pub fn settled(&self) -> Option<&Arc<Self>> {
        self.successor.as_ref()?.get()
    }

    pub fn is_pending(&self) -> bool {
        self.successor.as_ref().is_some_and(|successor| successor.get().is_none())
    }

    pub fn edition(&self) -> &Edition {
        &self.edition
    }

    pub fn name(&self, id: u32) -> Option<&Name> {
        self.names.get(id as usize)?.as_ref()
    }

    /// The likeliest id of a name.
    pub fn id(&self, name: &str) -> Option<u32> {
        self.ids.get(name).copied()
    }

    pub fn certain_id(&self, name: &str) -> Option<u32> {
        self.id(name).filter(|&id| self.name(id).is_some())
    }

    pub fn last_id(&self) -> u32 {
        self.roles.len().saturating_sub(1) as u32
    }

    #[inline]
    pub fn role(&self, id: u32) -> Role {
        self.roles.get(id as usize).copied().unwrap_or(Role::Query)
    }

    /// Why ids lack names, and which flag settles it.
    pub fn doubt(&self) -> Option<&str> {
        self.doubt.as_deref()
    }

    /// Reads the level in a request's optimisation plan.
    pub fn level(&self, hotness: u8) -> Level {
        match Level::VARIANTS.get(usize::from(hotness)) {
            Some(Level::ReducedWarm) if self.minor() > LAST_MINOR_WITH_REDUCED_WARM => {
                Level::Unknown
            }
            level => level.copied().unwrap_or(Level::Unknown),
        }
    }

    /// Reads the status of a `compilationFailure`.
    ///
    /// A server that refuses a client answers in its own release's statuses, so any release's
    /// mismatch status counts when it is the `first_reply` of a connection.
    pub fn failure_reason(&self, status: u32, first_reply: bool) -> FailureReason {
        let own = STATUSES.iter().rfind(|(since, ..)| *since <= self.minor());
        match own {
            _ if self.assumed => FailureReason::OtherStatus,
            Some(&(_, mismatch, _)) if status == mismatch => FailureReason::VersionMismatch,
            Some(&(_, _, low_memory)) if status == low_memory => FailureReason::LowMemory,
            _ if first_reply && STATUSES.iter().any(|&(_, mismatch, _)| status == mismatch) => {
                FailureReason::VersionMismatch
            }
            _ => FailureReason::OtherStatus,
        }
    }

    fn minor(&self) -> u16 {
        self.edition.protocol.map_or(u16::MAX, |protocol| protocol.minor)
    }
}
