//! Who a caller is, and what it may do.

mod grant;
mod inputs;
mod share;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use http::HeaderValue;
use sha2::{Digest, Sha256};

pub use self::share::Purpose;
use crate::{
    config::{Role, Token},
    model::{Name, Refusal, Scope, Time},
};

pub struct Access {
    /// By the hash of the secret, so that the time a look-up takes says nothing of it.
    tokens: HashMap<[u8; 32], Arc<Caller>>,
    /// Who everyone is on a server with no tokens.
    anyone: Option<Arc<Caller>>,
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

impl Access {
    pub fn new(tokens: &BTreeMap<String, Token>, service_secret: String) -> Access {
        let callers = tokens.iter().map(|(name, token)| {
            let fingerprint = Sha256::digest(token.secret.expose()).into();
            let scope = Scope { queues: token.queues.clone().map(Arc::new), grant: None };
            (
                fingerprint,
                Arc::new(Caller {
                    roles: token.roles.clone(),
                    scope,
                    fingerprint,
                    ..Caller::admin(name)
                }),
            )
        });
        let anyone = tokens.is_empty().then(|| Arc::new(Caller::admin("(no token)")));
        Access { tokens: callers.collect(), anyone, service_secret }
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
        let known =
            bearer.and_then(|secret| self.tokens.get(&<[u8; 32]>::from(Sha256::digest(secret))));
        let caller = match bearer.and_then(Purpose::of) {
            Some((purpose, link)) if known.is_none() => {
                self.open_link(purpose, link, now).map(Arc::new)
            }
            _ => known.or(self.anyone.as_ref()).cloned(),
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
            fingerprint: [0; 32],
        }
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
