//! Applies a new configuration to a running server.
//!
//! All that can refuse it comes first, and the leader's commit is the last of those. So a refusal
//! changes nothing.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tonic::Code;

use super::{ServerError, failed, plan::Plan};
use crate::{
    Config,
    cluster::proto::JoinRequest,
    executor::Sessions,
    grpc::{Forwarder, access::Access},
    web::{Certificates, PortSettings},
};

const RETRY: Duration = Duration::from_millis(500);

/// The parts of a server that a reload changes.
pub(super) struct Reloader {
    pub started_with: Config,
    pub access: Arc<Access>,
    pub port: PortSettings,
    pub forwarder: Forwarder,
    /// What this node tells each new leader.
    pub join: watch::Sender<JoinRequest>,
    pub sessions: Arc<Sessions>,
}

impl Reloader {
    pub async fn reload(&self, config: &Config) -> Result<Vec<&'static str>, ServerError> {
        if config.tokens.is_empty() && !self.access.is_open() {
            return Err(failed(
                "it has no tokens, which would let anyone call; restart the server if that is meant",
            ));
        }
        let groups = self.sessions.groups(config).map_err(failed)?;
        let plan = Plan::new(config)?;
        let certificates = Certificates::load(config).await.map_err(failed)?;
        self.tell_leader(plan).await?;

        self.access.reload(&config.tokens);
        self.port.reload(config, certificates);
        self.sessions.run(groups);
        Ok(self.started_with.needing_server_restart(config))
    }

    /// Outlasts an outage, since a token that was meant to go must not come back with the service.
    async fn tell_leader(&self, Plan { kinds, configure, .. }: Plan) -> Result<(), ServerError> {
        let (cluster, mut leader) =
            (&self.forwarder.cluster, self.forwarder.client(Access::host()));
        let mut has_warned = false;
        loop {
            let link = cluster.link();
            match leader.configure(configure.clone()).await {
                Ok(_) => {
                    cluster.node.kinds.set(kinds.clone());
                    self.join.send_modify(|join| join.kinds.clone_from(&configure.kinds));
                    // Otherwise it may just have joined another leader with the old kinds.
                    if link.is_some_and(|link| !link.ended.is_cancelled()) {
                        return Ok(());
                    }
                }
                Err(status) if status.code() == Code::Unavailable => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("the reload must wait: {}", status.message());
                    }
                    tokio::time::sleep(RETRY).await;
                }
                Err(status) => return Err(failed(status.message())),
            }
        }
    }
}
