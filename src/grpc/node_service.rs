use tonic::Request;

use super::{
    Api, Reply, reply,
    request::{Call, open},
};
use crate::{
    convert,
    model::Refusal,
    proto::{self, node_service_server::NodeService},
};

#[tonic::async_trait]
impl NodeService for Api {
    async fn list_nodes(
        &self,
        request: Request<proto::ListNodesRequest>,
    ) -> Reply<proto::ListNodesResponse> {
        let (call, _) = open(request);
        if call.caller.scope.queues.is_some() {
            return Err(Refusal::NotAllowed("this needs a token for all queues".into()).into());
        }
        call.engine.confirm().await?;
        let nodes = call.engine.members.all().into_iter().map(|member| proto::Node {
            name: member.name.clone(),
            address: member.address.clone(),
            leader: member.is_leader,
            version: member.version.clone(),
            format: member.format,
            start_time: Some(convert::timestamp(member.started)),
        });
        reply(proto::ListNodesResponse { nodes: nodes.collect() })
    }

    async fn get_caller(
        &self,
        request: Request<proto::GetCallerRequest>,
    ) -> Reply<proto::GetCallerResponse> {
        let (Call { engine, caller, .. }, _) = open(request);
        let queues = caller.scope.queues.as_deref();
        reply(proto::GetCallerResponse {
            name: if caller.is_anonymous() { String::new() } else { caller.name.to_string() },
            roles: caller.role_names(),
            all_queues: queues.is_none(),
            queues: queues.into_iter().flatten().cloned().collect(),
            time: Some(convert::timestamp(engine.now().wall)),
        })
    }
}
