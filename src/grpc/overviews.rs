//! The calls that look at many tasks at once: Summarize and GetGraph.

use prost::Message;

use super::{
    page::{Page, fitting},
    request::Call,
};
use crate::{
    convert::{self, Detail},
    engine::{graph, summary},
    model::Refusal,
    proto,
};

/// The most tasks in a GetGraph reply.
const GRAPH_TASKS: usize = 500;

impl Call {
    pub(super) async fn summarize(
        &self,
        request: proto::SummarizeRequest,
    ) -> Result<proto::SummarizeResponse, Refusal> {
        let (filter, by) =
            (self.filter(request.filter.clone()).await?, convert::group_by(request.group_by)?);
        let page =
            Page::new(request.limit, &()).map_err(|_| Refusal::invalid("limit", "is negative"))?;
        let summary =
            summary::summarize(&self.engine, filter, &self.caller.scope, by, page.size).await?;
        let mut response = convert::summary(summary, &request.filter.unwrap_or_default())?;
        response.groups.truncate(fitting(response.groups.iter().map(Message::encoded_len)));
        Ok(response)
    }

    pub(super) async fn graph(&self, id: &str) -> Result<proto::GetGraphResponse, Refusal> {
        let detail = Detail { scope: self.caller.scope.clone(), ..Detail::default() };
        let (views, is_partial) =
            graph::around(&self.engine, convert::required_id(id)?, &detail.scope, GRAPH_TASKS)
                .await?;
        let brief = |view| proto::Task { attempts: Vec::new(), ..convert::task(view, &detail) };
        let mut tasks: Vec<_> = views.iter().map(brief).collect();
        tasks.truncate(fitting(tasks.iter().map(Message::encoded_len)));
        Ok(proto::GetGraphResponse { partial: is_partial || tasks.len() < views.len(), tasks })
    }
}
