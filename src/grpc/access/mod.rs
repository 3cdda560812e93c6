//! Who a caller is, and what it may do.

mod grant;
mod inputs;
mod revocation;
mod share;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use http::HeaderValue;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use self::revocation::Revocation;
pub use self::share::Purpose;
use crate::{
    config::{Role, Token},
    model::{Name, Refusal, Scope, Time},
};

/// By the hash of the secret, so that the time a look-up takes says nothing of it.
type Callers = HashMap<[u8; 32], Arc<Caller>>;

/// The fingerprint of everyone, on a server with no tokens.
const ANYONE: [u8; 32] = [0; 32];

pub struct Access {
    callers: RwLock<Callers>,
    /// Known to every node, and to no caller.
    service_secret: String,
}

#[derive(Clone, Debug)]
pub struct Caller {
    /// The name of its token.
    pub name: Name,
    roles: BTreeSet<Role>,
    pub scope: Scope,
    /// When its share link stops working.
    pub expires: Option<Time>,
    /// Its link is a release path, which reads nothing.
    pub may_release: bool,
    /// It is the server's own executor.
    pub is_embedded: bool,
    /// A hash of its secret. Its share links are signed with this too, and so die with it.
    fingerprint: [u8; 32],
    /// Set on the node that received the call, unless that is from the host.
    pub revocation: Option<Arc<Revocation>>,
}

/// The roles that may make a call, and whether a share link may. `admin` may make any.
fn allowed(method: &str) -> (&'static [Role], bool) {
    use Role::*;
    match method.strip_prefix("/taskyard.v1.").unwrap_or(method) {
        "TaskService/Submit"
        | "TaskService/SubmitBatch"
        | "TaskService/SubmitStream"
        | "TaskService/SubmitAndWatch"
        | "TaskService/Release"
        | "TaskService/Update"
        | "TaskService/Cancel"
        | "TaskService/Retry"
        | "TaskService/Delete" => (&[Submit], false),
        // `work` alone reaches only the inputs of what it runs.
        "TaskService/Get" | "TaskService/List" | "TaskService/Download" => (&[Read, Work], true),
        "TaskService/Watch" | "TaskService/WatchMany" => (&[Read], true),
        // `submit` alone makes only release paths.
        "TaskService/Share" => (&[Read, Submit], false),
        "NodeService/GetCaller" => (&[Read, Submit, Work], false),
        "TaskService/ReadLog"
        | "TaskService/Summarize"
        | "TaskService/GetGraph"
        | "QueueService/GetHistory"
        | "NodeService/ListNodes"
        | "QueueService/ListKeys"
        | "QueueService/GetQueue"
        | "QueueService/ListQueues"
        | "QueueService/WatchQueue"
        | "ScheduleService/GetSchedule"
        | "ScheduleService/ListSchedules" => (&[Read], false),
        "WorkerService/Work" | "WorkerService/Upload" => (&[Work], false),
        "WorkerService/ListWorkers" => (&[Read, Work], false),
        "/google.longrunning.Operations/GetOperation"
        | "/google.longrunning.Operations/ListOperations"
        | "/google.longrunning.Operations/WaitOperation" => (&[Read], true),
        "/google.longrunning.Operations/CancelOperation"
        | "/google.longrunning.Operations/DeleteOperation" => (&[Submit], false),
        "/metrics" => (&[Read], false),
        _ => (&[], false),
    }
}

fn callers(tokens: &BTreeMap<String, Token>) -> Callers {
    let holders = tokens.iter().map(|(name, token)| Caller {
        roles: token.roles.clone(),
        scope: Scope { queues: token.queues.clone().map(Arc::new), grant: None },
        fingerprint: Sha256::digest(token.secret.expose()).into(),
        ..Caller::admin(name)
    });
    let anyone = tokens.is_empty().then(|| Caller::admin("(no token)"));
    let revocable = |it: Caller| Caller { revocation: Some(Arc::default()), ..it };
    holders.chain(anyone).map(|it| (it.fingerprint, revocable(it).into())).collect()
}

impl Access {
    pub fn new(tokens: &BTreeMap<String, Token>, service_secret: String) -> Access {
        Access { callers: RwLock::new(callers(tokens)), service_secret }
    }

    /// Whether anyone may call, as on a server with no tokens.
    pub fn is_open(&self) -> bool {
        self.callers.read().contains_key(&ANYONE)
    }

    /// Replaces the tokens. Open calls of those that are gone or changed end, and the rest carry on.
    pub fn reload(&self, tokens: &BTreeMap<String, Token>) {
        let (mut new, mut current) = (callers(tokens), self.callers.write());
        for (fingerprint, old) in current.drain() {
            let cause = match new.get_mut(&fingerprint) {
                Some(same) if same.has_rights_of(&old) => {
                    *same = old;
                    continue;
                }
                Some(_) => Refusal::TokenChanged,
                None => Refusal::BadToken,
            };
            tracing::info!(token = &*old.name, "a token is gone or changed, so its open calls end");
            old.revocation.iter().for_each(|it| it.revoke(cause.clone()));
        }
        *current = new;
    }

    /// Who sent this `authorization` header.
    pub fn identify(
        &self,
        authorization: Option<&HeaderValue>,
        now: Time,
    ) -> Result<Arc<Caller>, Refusal> {
        let parts = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = parts
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let find = |fingerprint: [u8; 32]| self.callers.read().get(&fingerprint).cloned();
        let known = bearer.and_then(|secret| find(Sha256::digest(secret).into()));
        let caller = match bearer.and_then(Purpose::of) {
            Some((purpose, link)) if known.is_none() => {
                self.open_link(purpose, link, now).map(Arc::new)
            }
            _ => known.or_else(|| find(ANYONE)),
        };
        caller.ok_or(Refusal::BadToken)
    }

    /// The program that the server runs in. Its share links are signed like any token's.
    pub fn host() -> Arc<Caller> {
        Arc::new(Caller {
            is_embedded: true,
            fingerprint: [1; 32],
            ..Caller::admin("(this server)")
        })
    }
}

impl Caller {
    fn admin(name: &str) -> Caller {
        let roles = [Role::Admin].into();
        Caller {
            name: name.into(),
            roles,
            scope: Scope::default(),
            expires: None,
            may_release: false,
            is_embedded: false,
            fingerprint: ANYONE,
            revocation: None,
        }
    }

    fn has_rights_of(&self, other: &Caller) -> bool {
        self.name == other.name
            && self.roles == other.roles
            && self.scope.queues == other.scope.queues
    }

    /// The caller that was found for a request.
    pub fn of<T>(request: &tonic::Request<T>) -> Arc<Caller> {
        request
            .extensions()
            .get::<Arc<Caller>>()
            .expect("every guarded route identifies its caller")
            .clone()
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role) || self.roles.contains(&Role::Admin)
    }

    pub fn is_link(&self) -> bool {
        self.expires.is_some()
    }

    /// Whether it reads only the inputs of the tasks that it runs.
    pub fn reads_only_inputs(&self) -> bool {
        !self.has(Role::Read) && !self.is_link()
    }

    pub fn may_call(&self, method: &str) -> Result<(), Refusal> {
        let (roles, links) = allowed(method);
        let links =
            if self.may_release { method == "/taskyard.v1.TaskService/Release" } else { links };
        if self.has(Role::Admin)
            || roles.iter().any(|role| self.has(*role))
            || (links && self.is_link())
        {
            return Ok(());
        }
        Err(self.lacks(*roles.first().unwrap_or(&Role::Admin)))
    }

    pub fn needs(&self, role: Role) -> Result<(), Refusal> {
        self.has(role).then_some(()).ok_or_else(|| self.lacks(role))
    }

    pub fn lacks(&self, role: Role) -> Refusal {
        Refusal::NotAllowed(format!("this needs a token with the role {:?}", grant::name(role)))
    }

    pub fn may_use(&self, queue: &str) -> Result<(), Refusal> {
        self.scope.has_queue(queue).then_some(()).ok_or_else(|| Refusal::outside_scope(queue))
    }

    /// Logs who asks for a change. It comes first, since a caller may leave before the change is done.
    pub fn audit(&self, action: &str, target: &dyn std::fmt::Debug) {
        let target = crate::limits::cut(format!("{target:?}"), 1 << 10);
        tracing::info!(target: "taskyard::audit", token = &*self.name, action, %target);
    }
}
