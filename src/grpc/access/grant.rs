//! A caller's rights, on their way from the node that found them to the leader.

use std::sync::Arc;

use super::{ANYONE, Caller};
use crate::{
    cluster::proto::Grant,
    config::Role,
    model::{Filter, Scope, Time},
    store::records::Recorded,
};

const ROLES: [Role; 4] = [Role::Submit, Role::Read, Role::Work, Role::Admin];

pub(super) fn name(role: Role) -> &'static str {
    ["submit", "read", "work", "admin"][role as usize]
}

impl Caller {
    /// The roles that it has, also through `admin`.
    pub fn role_names(&self) -> Vec<String> {
        ROLES.into_iter().filter(|role| self.has(*role)).map(|role| name(role).to_owned()).collect()
    }

    /// Whether it is just anyone, on a server with no tokens.
    pub fn is_anonymous(&self) -> bool {
        self.fingerprint == ANYONE
    }

    pub fn grant(&self) -> Grant {
        let claim = self.expires.zip(self.scope.grant.as_deref().cloned());
        Grant {
            name: self.name.to_string(),
            roles: self.roles.iter().map(|role| name(*role).to_owned()).collect(),
            queues: self.scope.queues.as_ref().map(Recorded::record),
            claim: claim.as_ref().map(Recorded::record),
            may_release: self.may_release,
            is_embedded: self.is_embedded,
            fingerprint: self.fingerprint.to_vec().into(),
            ..Grant::default()
        }
    }

    pub fn granted(grant: Grant) -> Option<Caller> {
        let (expires, filter) = match grant.claim {
            Some(claim) => Some(<(Time, Filter)>::from_record(claim)?).unzip(),
            None => (None, None),
        };
        let queues = grant.queues.map(|queues| Arc::new(queues.names.into_iter().collect()));
        Some(Caller {
            name: grant.name.into(),
            roles: ROLES
                .into_iter()
                .filter(|role| grant.roles.iter().any(|it| it == name(*role)))
                .collect(),
            scope: Scope { queues, grant: filter.map(Arc::new) },
            expires,
            may_release: grant.may_release,
            is_embedded: grant.is_embedded,
            fingerprint: grant.fingerprint[..].try_into().ok()?,
            revocation: None,
        })
    }
}
