//! What the ids of one source mean, chosen from what its traffic states and what the user said.

use std::ptr;
use std::sync::{Arc, LazyLock, OnceLock};

use foldhash::HashMap;
use strum::VariantArray;

use super::{
    ENCRYPTED_TYPE, Edition, FailureReason, NEW_JAVA, Name, OLD_JAVA, Protocol, Release, Role,
    TypeList, status,
};
use crate::observation::Level;

const LAST_MINOR_WITH_REDUCED_WARM: u16 = 89;
/// 0.41 had no build for this Java, which tells the two numberings of 1.53 apart.
const FIRST_JAVA_AFTER_0_41: u16 = 21;

#[derive(Clone, Debug, Default)]
pub struct Numbering {
    edition: Edition,
    /// Only the names that are certain.
    names: Vec<Option<Name>>,
    roles: Vec<Role>,
    /// The likeliest id of each name, for sources that give names.
    ids: HashMap<Name, u32>,
    doubt: Option<String>,
    /// Where the names are from, unless that is the catalog.
    file: Option<Name>,
    /// Nothing has said that the traffic is OpenJ9's.
    assumed: bool,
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

    /// For messages under TLS, which all have the id 0.
    pub fn encrypted() -> &'static Arc<Self> {
        static ENCRYPTED: LazyLock<Arc<Numbering>> = LazyLock::new(|| {
            let numbering = Numbering::of(Edition::default(), vec![Some(ENCRYPTED_TYPE.into())]);
            Arc::new(Numbering { assumed: false, ..numbering })
        });
        &ENCRYPTED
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

    pub(crate) fn declared_role(&self, name: &str) -> Option<Role> {
        self.declared.get(name).copied()
    }

    /// Whether nothing has said that the traffic is OpenJ9's. Its statuses and its way of taking
    /// turns are then not taken for granted.
    pub fn is_assumed(&self) -> bool {
        self.assumed
    }

    /// The edition, unless it is only assumed.
    pub(crate) fn stated_edition(&self) -> Edition {
        if self.assumed { Edition::default() } else { self.edition.clone() }
    }

    /// A stand-in that reads like `self` until it is [settled](Self::settle). Messages counted
    /// under it take their names from the settled numbering, even in retrospect.
    pub fn pending(&self) -> Arc<Self> {
        Arc::new(Self { successor: Some(OnceLock::new()), ..self.clone() })
    }

    /// Does nothing unless this is [pending](Self::pending). `learnt` may be pending in turn.
    pub fn settle(&self, learnt: &Arc<Self>) {
        if let Some(successor) = &self.successor {
            successor.get_or_init(|| learnt.clone());
        }
    }

    #[inline]
    pub(crate) fn settled(&self) -> Option<&Arc<Self>> {
        let successor = self.successor.as_ref()?.get()?;
        Some(successor.settled().unwrap_or(successor))
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.settled().map_or(self, Arc::as_ref).successor.is_some()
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

    pub(crate) fn file(&self) -> Option<&Name> {
        self.file.as_ref()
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
    pub(crate) fn failure_reason(&self, status: u32, first_reply: bool) -> FailureReason {
        if self.assumed {
            return FailureReason::OtherStatus;
        }
        status::failure_reason(self.minor(), status, first_reply)
    }

    fn minor(&self) -> u16 {
        self.edition.protocol.map_or(u16::MAX, |protocol| protocol.minor)
    }
}

/// The user's `--openj9`, `--java` and `--types`.
///
/// Building a numbering takes tens of microseconds, so sources keep the ones that they use.
#[derive(Clone, Debug, Default)]
pub struct Naming {
    pub release: Option<&'static Release>,
    pub java: Option<u16>,
    pub types: Option<TypeList>,
}

impl Naming {
    /// For a trace or a gRPC stream.
    pub fn declared(&self, stated: &Edition) -> Arc<Numbering> {
        let java = stated.java.or(self.java);
        if let Some(release) = stated.release.as_deref().and_then(|it| Release::named(it).ok()) {
            return self.of_release(release, java);
        }
        if let Some(protocol) = stated.protocol {
            return self.stated(protocol, java, None);
        }
        if stated.release.is_some() {
            return self.newer(Edition { java, ..stated.clone() }, None);
        }
        let mut numbering = Self { java, ..self.clone() }.unstated(None);
        Arc::make_mut(&mut numbering).assumed = self.release.is_none();
        numbering
    }

    /// For a connection whose request, of type `request_id`, states a version.
    pub(crate) fn stated(
        &self,
        protocol: Protocol,
        java: Option<u16>,
        request_id: Option<u32>,
    ) -> Arc<Numbering> {
        let listed_id = self.types.as_ref().and_then(TypeList::request_id);
        if listed_id.zip(request_id).is_some_and(|(listed, sent)| listed != sent) {
            // The list is not of this client, which the server is about to refuse.
            return Self { types: None, ..*self }.stated(protocol, java, request_id);
        }
        let edition = Edition { protocol: Some(protocol), release: None, java };
        let speaking: Vec<_> = Release::speaking(protocol).collect();
        let chosen = self.release.filter(|chosen| speaking.iter().any(|r| ptr::eq(*r, *chosen)));
        let is_the_last = speaking.len() == 1 || java >= Some(FIRST_JAVA_AFTER_0_41);
        let deduced = if is_the_last { speaking.last().copied() } else { None };
        if let Some(release) = chosen.or(deduced) {
            return self.of_release(release, java);
        }
        if !speaking.is_empty() {
            let flags: Vec<_> = speaking.iter().filter_map(|r| r.series().next()).collect();
            let doubt = format!(
                "two OpenJ9 releases number protocol {protocol} differently, so some types are uncertain; settle it with --openj9 {}",
                flags.join(" or --openj9 ")
            );
            return self.agreed(edition, &speaking, Some(doubt));
        }
        let before = Release::all().iter().rfind(|release| release.protocol < protocol);
        let after = Release::all().iter().find(|release| release.protocol > protocol);
        let (Some(before), Some(after)) = (before, after) else {
            return self.newer(edition, request_id);
        };
        let doubt = format!(
            "protocol {protocol} was never released, so types are shown by id from where its neighbours differ; give the build's JDK with --types"
        );
        self.agreed(edition, &[before, after], Some(doubt))
    }

    /// For a connection that states no version. Knowing its `request_id` narrows the releases.
    pub fn unstated(&self, request_id: Option<u32>) -> Arc<Numbering> {
        if let Some(release) = self.release {
            return self.of_release(release, self.java);
        }
        let candidates: Vec<_> = releases_with_request(request_id).collect();
        let doubt = "the traffic states no OpenJ9 version, so types are shown by id; name them with --openj9 RELEASE --java N";
        let edition = Edition { java: self.java, ..Edition::default() };
        self.agreed(edition, &candidates, Some(doubt.to_owned()))
    }

    fn of_release(&self, release: &Release, java: Option<u16>) -> Arc<Numbering> {
        self.agreed(Edition::of(release, java), &[release], None)
    }

    /// Names only the request, whose id the traffic shows. Roles have outlived many releases, so
    /// they are taken from the newest one with that id.
    fn newer(&self, edition: Edition, request_id: Option<u32>) -> Arc<Numbering> {
        if self.types.is_some() {
            return self.agreed(edition, &[], None);
        }
        let likeliest = releases_with_request(request_id).last();
        let names = likeliest.map(|release| release.types.names(edition.java.unwrap_or(NEW_JAVA)));
        let mut numbering = Numbering::of(edition, names.unwrap_or_default());
        numbering.names.clear();
        if let Some(id) = request_id.map(|id| id as usize) {
            numbering.names.resize(id, None);
            numbering.names.push(Some(Role::REQUEST_NAME.into()));
            numbering.roles.resize(numbering.roles.len().max(id + 1), Role::Query);
            numbering.roles[id] = Role::Request;
        }
        numbering.doubt = Some(format!(
            "{} is newer than this jitstat's catalog, so its type ids are uncertain; give the build's JDK with --types",
            numbering.edition.describe()
        ));
        Arc::new(numbering)
    }

    /// Keeps the names on which all candidates agree. `--types` takes the place of them all.
    ///
    /// The traffic may be of a build between them, unless they all speak its protocol. Past their
    /// first difference they agree only by chance then, where one type was added and one removed.
    fn agreed(
        &self,
        edition: Edition,
        candidates: &[&Release],
        doubt: Option<String>,
    ) -> Arc<Numbering> {
        let (lists, doubt): (Vec<&TypeList>, _) = match &self.types {
            Some(types) => (vec![types], None),
            None => (candidates.iter().map(|release| &release.types).collect(), doubt),
        };
        let javas = edition.java.map_or(vec![OLD_JAVA, NEW_JAVA], |java| vec![java]);
        let mut tables: Vec<Vec<Option<Name>>> =
            lists.iter().flat_map(|list| javas.iter().map(|&java| list.names(java))).collect();
        let is_one_of_them = candidates.iter().all(|it| Some(it.protocol) == edition.protocol);
        let mut numbering = Numbering::of(edition, tables.pop().unwrap_or_default());
        numbering.assumed = false;
        numbering.file = self.types.as_ref().and_then(|types| types.file.clone());
        let mut is_disputed = false;
        for (id, (name, role)) in numbering.names.iter_mut().zip(&mut numbering.roles).enumerate() {
            // The few types that start and end compilations keep their ids across many releases.
            let may_be_chance =
                is_disputed && !is_one_of_them && matches!(role, Role::Query | Role::Reply);
            if may_be_chance || tables.iter().any(|table| table.get(id) != Some(&*name)) {
                *name = None;
                *role = Role::Query;
                is_disputed = true;
            }
        }
        let java_doubt =
            "type ids depend on the Java version, which was not stated; give it with --java";
        numbering.doubt = doubt.or(is_disputed.then(|| java_doubt.to_owned()));
        Arc::new(numbering)
    }
}

/// The releases that give a request this id: all of them, if it is unknown.
fn releases_with_request(id: Option<u32>) -> impl Iterator<Item = &'static Release> {
    Release::all().iter().filter(move |release| id.is_none() || release.types.request_id() == id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Outcome;

    fn stated(naming: &Naming, minor: u16, java: u16) -> Arc<Numbering> {
        naming.stated(Protocol { major: 1, minor }, Some(java), Some(8))
    }

    #[test]
    fn protocol_1_53_leaves_disputed_ids_unnamed_until_it_is_settled() {
        let open = stated(&Naming::default(), 53, 8);
        let unnamed: Vec<u32> = (0..200).filter(|&id| open.name(id).is_none()).collect();
        assert_eq!(unnamed, (58..=179).collect::<Vec<_>>());
        assert!(open.doubt().unwrap().contains("--openj9 0.41 or --openj9 0.42"));

        let told = Naming { release: Release::named("0.41").ok(), ..Naming::default() };
        assert_eq!(&**stated(&told, 53, 8).name(132).unwrap(), "VM_getVMInfo");
        assert_eq!(&**stated(&Naming::default(), 53, 21).name(131).unwrap(), "VM_getVMInfo");
    }

    #[test]
    fn a_newer_protocol_names_only_the_request_but_follows_compilations() {
        let numbering = stated(&Naming::default(), 400, 21);
        let named: Vec<u32> = (0..300).filter(|&id| numbering.name(id).is_some()).collect();
        assert_eq!(named, [8]);
        assert_eq!(numbering.role(0), Role::Final(Outcome::Code));
        assert!(numbering.doubt().unwrap().contains("--types"));
    }

    #[test]
    fn an_unreleased_protocol_names_what_its_neighbours_agree_on() {
        let numbering = stated(&Naming::default(), 90, 8);
        assert_eq!(&**numbering.name(10).unwrap(), "clientSessionTerminate");
        assert_eq!(numbering.name(230), None);
    }

    #[test]
    fn a_stated_version_outranks_the_flag() {
        let told = Naming { release: Release::named("0.30.1").ok(), ..Naming::default() };
        assert_eq!(stated(&told, 89, 8).role(8), Role::Request);
        assert_eq!(told.unstated(None).role(6), Role::Request);
    }
}
