//! The nodes that have joined this leader, itself among them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::RwLock;
use tokio::sync::watch;

use crate::model::{Kinds, Time};

/// A node, with the part of its configuration that holds for the calls that it receives.
pub struct Member {
    pub name: String,
    pub address: String,
    pub is_leader: bool,
    pub version: String,
    pub format: u32,
    pub started: Time,
    pub lease: Duration,
    pub stop_grace: Duration,
    pub keepalive: Duration,
    pub kinds: LiveKinds,
    /// It wants the inbox table read.
    pub inbox: bool,
}

/// The kinds of a node's file, which a reload replaces.
pub struct LiveKinds(RwLock<Arc<Kinds>>);

impl LiveKinds {
    pub fn new(kinds: Arc<Kinds>) -> LiveKinds {
        LiveKinds(RwLock::new(kinds))
    }

    pub fn get(&self) -> Arc<Kinds> {
        self.0.read().clone()
    }

    pub fn set(&self, kinds: Arc<Kinds>) {
        *self.0.write() = kinds;
    }
}

#[derive(Clone, Default)]
pub struct Members(watch::Sender<BTreeMap<u64, Arc<Member>>>);

/// Takes its node off the list when it is dropped.
pub struct Membership(Members, u64, Arc<Member>);

impl Members {
    pub fn join(&self, id: u64, member: Member) -> Membership {
        let member = Arc::new(member);
        self.0.send_modify(|all| drop(all.insert(id, member.clone())));
        Membership(self.clone(), id, member)
    }

    pub fn get(&self, id: u64) -> Option<Arc<Member>> {
        self.0.borrow().get(&id).cloned()
    }

    /// The leader first.
    pub fn all(&self) -> Vec<Arc<Member>> {
        let mut all: Vec<_> = self.0.borrow().values().cloned().collect();
        all.sort_by_key(|member| (!member.is_leader, member.started));
        all
    }

    pub fn wanting_inbox(&self) -> Option<Arc<Member>> {
        self.all().into_iter().find(|member| member.inbox)
    }

    /// Waits for there to be a node that wants the inbox read.
    pub async fn inbox_reader(&self) -> Arc<Member> {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(member) = self.wanting_inbox() {
                return member;
            }
            let _ = changes.changed().await;
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // It may have joined again on a new connection.
        let Membership(members, id, own) = self;
        members.0.send_modify(|all| all.retain(|other, it| other != id || !Arc::ptr_eq(it, own)));
    }
}
