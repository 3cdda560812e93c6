use tonic::Request;

use super::{Api, Reply, reply, request::open};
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
}
