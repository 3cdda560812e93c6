use futures::TryStreamExt;
use tonic::Request;

use super::{Api, Replies, Reply, access::Caller, convert, page::Page, reply, request::open};
use crate::{
    model::Refusal,
    proto::{self, queue_service_server::QueueService},
};

/// A queue outside a token's does not exist for it.
fn visible<'a>(caller: &Caller, name: &'a str) -> Result<&'a str, Refusal> {
    convert::name("name", name)?;
    if caller.scope.has_queue(name) {
        Ok(name)
    } else {
        Err(Refusal::QueueNotFound(name.to_owned()))
    }
}

#[tonic::async_trait]
impl QueueService for Api {
    type WatchQueueStream = Replies<proto::WatchQueueResponse>;

    async fn update_queue(
        &self,
        request: Request<proto::UpdateQueueRequest>,
    ) -> Reply<proto::UpdateQueueResponse> {
        let (caller, request) = open(request);
        if request.allow_missing {
            caller.may_use(&request.name)?;
        }
        let name = visible(&caller, &request.name)?;
        let settings = convert::queue_settings(request.settings.unwrap_or_default());
        let settings = settings.map_err(|refusal| refusal.within("settings"))?;
        let fields = convert::queue_fields(request.update_mask, &settings)?;
        caller.audit(
            "update queue",
            &(name, fields.iter().map(|field| field.name).collect::<Vec<_>>()),
        );
        let view =
            self.engine.update_queue(name.into(), settings, fields, request.allow_missing).await?;
        reply(proto::UpdateQueueResponse { queue: Some(convert::queue(view)) })
    }

    async fn get_queue(
        &self,
        request: Request<proto::GetQueueRequest>,
    ) -> Reply<proto::GetQueueResponse> {
        let (caller, request) = open(request);
        let view = self.engine.queue(visible(&caller, &request.name)?).await?;
        reply(proto::GetQueueResponse { queue: Some(convert::queue(view)) })
    }

    async fn list_queues(
        &self,
        request: Request<proto::ListQueuesRequest>,
    ) -> Reply<proto::ListQueuesResponse> {
        let (caller, request) = open(request);
        let page = Page::new(request.page_size, &"queues")?;
        let after: String = page.cursor(&request.page_token)?.unwrap_or_default();
        let mut views = self.engine.queues(&caller.scope).await?;
        views.retain(|view| *view.name > *after);
        let next_page_token = page.cut(&mut views, false, |_| 0, |view| view.name.clone());
        reply(proto::ListQueuesResponse {
            queues: views.into_iter().map(convert::queue).collect(),
            next_page_token,
        })
    }

    async fn watch_queue(
        &self,
        request: Request<proto::WatchQueueRequest>,
    ) -> Reply<Self::WatchQueueStream> {
        let (caller, request) = open(request);
        let views = self.engine.watch_queue(visible(&caller, &request.name)?).await?;
        self.reply_stream(
            &caller,
            self.stepwise(views)
                .map_ok(|view| proto::WatchQueueResponse { queue: Some(convert::queue(view)) }),
        )
    }

    async fn delete_queue(
        &self,
        request: Request<proto::DeleteQueueRequest>,
    ) -> Reply<proto::DeleteQueueResponse> {
        let (caller, request) = open(request);
        let name = visible(&caller, &request.name)?;
        caller.audit("delete queue", &name);
        self.engine.delete_queue(name.into()).await?;
        reply(proto::DeleteQueueResponse {})
    }
}
