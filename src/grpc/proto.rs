//! The code generated from `proto/`, and its conversions.

use jitstat_core::{catalog, observation, snapshot};

tonic::include_proto!("jitstat.v1");

pub(super) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

impl From<observation::Sender> for Sender {
    fn from(sender: observation::Sender) -> Self {
        match sender {
            observation::Sender::Client => Self::Client,
            observation::Sender::Server => Self::Server,
        }
    }
}

impl GetSnapshotRequest {
    pub(super) fn for_json(scope: snapshot::Scope) -> Self {
        let (scope, client) = match scope {
            snapshot::Scope::All => (Scope::Unspecified, 0),
            snapshot::Scope::Totals => (Scope::Totals, 0),
            snapshot::Scope::ClientTotals => (Scope::ClientTotals, 0),
            snapshot::Scope::Client(number) => (Scope::OneClient, number),
        };
        Self { lossless: true, scope: scope.into(), client }
    }

    /// The least that answers it. A scope of a later release gets everything.
    pub(super) fn needs(&self) -> snapshot::Scope {
        match self.scope() {
            _ if !self.lossless => snapshot::Scope::Totals,
            Scope::Unspecified => snapshot::Scope::All,
            Scope::Totals => snapshot::Scope::Totals,
            Scope::ClientTotals => snapshot::Scope::ClientTotals,
            Scope::OneClient => snapshot::Scope::Client(self.client),
        }
    }
}

/// What each role of the API means.
pub const ROLES: [(Role, catalog::Role); 6] = [
    (Role::Query, catalog::Role::Query),
    (Role::Request, catalog::Role::Request),
    (Role::Code, catalog::Role::Final(catalog::Outcome::Code)),
    (Role::Failure, catalog::Role::Final(catalog::Outcome::Failure)),
    (Role::Interruption, catalog::Role::Interrupted),
    (Role::Close, catalog::Role::ConnectionTerminate),
];
