//! Chooses a numbering from what traffic states and what the user said.

use std::ptr;
use std::sync::Arc;

use super::{Edition, Name, Numbering, Protocol, Release, Role, TypeList};

const OLD_JAVA: u16 = 8;
const NEW_JAVA: u16 = 17;
/// 0.41 had no build for this Java, which tells the two numberings of 1.53 apart.
const FIRST_JAVA_AFTER_0_41: u16 = 21;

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
    /// For a trace or a gRPC stream. What states nothing is numbered as the newest release.
    pub fn declared(&self, stated: &Edition) -> Arc<Numbering> {
        let named = stated.release.as_deref().and_then(|version| Release::named(version).ok());
        let java = stated.java.or(self.java);
        match (named, stated.protocol, self.release.or(Release::all().last())) {
            (Some(release), ..) => self.agreed(Edition::of(release, java), &[release], None),
            (None, Some(protocol), _) => self.stated(protocol, java, None),
            (None, None, Some(release)) if stated.release.is_none() => {
                let java = java.or(self.release.is_none().then_some(NEW_JAVA));
                let mut numbering = self.agreed(Edition::of(release, java), &[release], None);
                Arc::make_mut(&mut numbering).assumed = self.release.is_none();
                numbering
            }
            (None, None, _) => self.newer(Edition { java, ..stated.clone() }, None),
        }
    }

    /// For a connection whose request, of type `request_id`, states a version.
    pub fn stated(
        &self,
        protocol: Protocol,
        java: Option<u16>,
        request_id: Option<u32>,
    ) -> Arc<Numbering> {
        let edition = Edition { protocol: Some(protocol), release: None, java };
        let speaking: Vec<_> = Release::speaking(protocol).collect();
        let chosen = self.release.filter(|chosen| speaking.iter().any(|r| ptr::eq(*r, *chosen)));
        let deduced =
            speaking.last().filter(|_| speaking.len() == 1 || java >= Some(FIRST_JAVA_AFTER_0_41));
        if let Some(release) = chosen.or(deduced.copied()) {
            return self.agreed(Edition::of(release, java), &[release], None);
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
            "protocol {protocol} was never released, so only the types on which its neighbours agree are certain; give the build's MessageTypes.hpp with --types"
        );
        self.agreed(edition, &[before, after], Some(doubt))
    }

    /// For a connection that states no version. Knowing its `request_id` narrows the releases.
    pub fn unstated(&self, request_id: Option<u32>) -> Arc<Numbering> {
        if let Some(release) = self.release {
            return self.agreed(Edition::of(release, self.java), &[release], None);
        }
        let candidates: Vec<_> = numbering_requests_as(request_id).collect();
        let doubt = "the traffic states no OpenJ9 version, so types are shown by id; name them with --openj9 RELEASE --java N";
        let edition = Edition { java: self.java, ..Edition::default() };
        self.agreed(edition, &candidates, Some(doubt.to_owned()))
    }

    /// Names only the request, whose id the traffic shows. Roles have outlived many releases, so
    /// they are taken from the newest one with that id.
    fn newer(&self, edition: Edition, request_id: Option<u32>) -> Arc<Numbering> {
        if self.types.is_some() {
            return self.agreed(edition, &[], None);
        }
        let likeliest = numbering_requests_as(request_id).last();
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
            "{} is newer than this jitstat's catalog, so its type ids are uncertain; give the build's MessageTypes.hpp with --types",
            numbering.edition.describe()
        ));
        Arc::new(numbering)
    }

    /// Keeps the names on which all candidates agree.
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
        let mut numbering = Numbering::of(edition, tables.pop().unwrap_or_default());
        numbering.assumed = false;
        let mut disputed = false;
        for (id, (name, role)) in numbering.names.iter_mut().zip(&mut numbering.roles).enumerate() {
            if tables.iter().any(|table| table.get(id) != Some(&*name)) {
                (*name, *role, disputed) = (None, Role::Query, true);
            }
        }
        let java_doubt =
            "type ids depend on the Java version, which was not stated; give it with --java";
        numbering.doubt = doubt.or(disputed.then(|| java_doubt.to_owned()));
        Arc::new(numbering)
    }
}

fn numbering_requests_as(id: Option<u32>) -> impl Iterator<Item = &'static Release> {
    Release::all().iter().filter(move |release| {
        let request = release.types.numbered(NEW_JAVA).find(|it| **it.1 == *Role::REQUEST_NAME);
        id.is_none_or(|id| request.is_some_and(|(its, _)| its == id as usize))
    })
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
