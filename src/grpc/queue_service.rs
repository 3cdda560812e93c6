use futures::TryStreamExt;
use tonic::Request;

use super::{
    Api, Replies, Reply,
    access::Caller,
    page::Page,
    reply,
    request::{Call, open},
};
use crate::{
    convert,
    engine::{history, queues},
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
        let (Call { engine, caller, .. }, request) = open(request);
        if request.allow_missing {
            caller.may_use(&request.name)?;
        }
        let name = visible(&caller, &request.name)?;
        let settings = convert::queue_settings(request.settings.unwrap_or_default());
        let settings = settings.map_err(|refusal| refusal.within("settings"))?;
        let fields = convert::fields(request.update_mask, &settings)?;
        caller.audit(
            "update queue",
            &(name, fields.iter().map(|field| field.name).collect::<Vec<_>>()),
        );
        let view = queues::update(
            &engine,
            name.into(),
            (settings, fields),
            request.allow_missing,
            caller.scope.clone(),
        )
        .await?;
        reply(proto::UpdateQueueResponse { queue: Some(convert::queue(view, &caller.scope)) })
    }

    async fn update_key(
        &self,
        request: Request<proto::UpdateKeyRequest>,
    ) -> Reply<proto::UpdateKeyResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        let names = convert::key_names(&request.queue, &request.key)?;
        visible(&caller, &request.queue)?;
        let settings = convert::key_settings(request.settings.unwrap_or_default());
        let settings = settings.map_err(|refusal| refusal.within("settings"))?;
        let fields = convert::fields(request.update_mask, &settings)?;
        caller
            .audit("update key", &(&names, Vec::from_iter(fields.iter().map(|field| field.name))));
        let view = queues::update_key(&engine, names, (settings, fields)).await?;
        reply(proto::UpdateKeyResponse { key: Some(convert::key(view)) })
    }

    async fn list_keys(
        &self,
        request: Request<proto::ListKeysRequest>,
    ) -> Reply<proto::ListKeysResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        convert::name("queue", &request.queue)?;
        let queue = visible(&caller, &request.queue)?;
        let page = Page::new(request.page_size, &("keys", queue))?;
        let after: String = page.cursor(&request.page_token)?.unwrap_or_default();
        let mut views = match request.busiest_first {
            true => queues::busiest_keys(&engine, queue.into(), page.size).await?,
            false => queues::list_keys(&engine, queue.into(), after, page.size + 1).await?,
        };
        let next_page_token = page.cut(&mut views, false, |_| 0, |view| view.key.to_string());
        reply(proto::ListKeysResponse {
            keys: views.into_iter().map(convert::key).collect(),
            next_page_token,
        })
    }

    async fn get_history(
        &self,
        request: Request<proto::GetHistoryRequest>,
    ) -> Reply<proto::GetHistoryResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        let question = convert::history_question(request, engine.now().wall)?;
        let step = question.resolution.step;
        reply(convert::history(step, history::read(&engine, question, &caller.scope).await?))
    }

    async fn get_queue(
        &self,
        request: Request<proto::GetQueueRequest>,
    ) -> Reply<proto::GetQueueResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        let view = queues::get(&engine, visible(&caller, &request.name)?.into()).await?;
        reply(proto::GetQueueResponse { queue: Some(convert::queue(view, &caller.scope)) })
    }

    async fn list_queues(
        &self,
        request: Request<proto::ListQueuesRequest>,
    ) -> Reply<proto::ListQueuesResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        let page = Page::new(request.page_size, &"queues")?;
        let after: String = page.cursor(&request.page_token)?.unwrap_or_default();
        let mut views = queues::list(&engine, caller.scope.clone(), after, page.size + 1).await?;
        let next_page_token = page.cut(&mut views, false, |_| 0, |view| view.name.to_string());
        reply(proto::ListQueuesResponse {
            queues: views.into_iter().map(|view| convert::queue(view, &caller.scope)).collect(),
            next_page_token,
        })
    }

    async fn watch_queue(
        &self,
        request: Request<proto::WatchQueueRequest>,
    ) -> Reply<Self::WatchQueueStream> {
        let (call, request) = open(request);
        let (name, scope) = (visible(&call.caller, &request.name)?, call.caller.scope.clone());
        let views = queues::watch(&call.engine, name.into(), call.member.keepalive).await?;
        let response =
            move |view| proto::WatchQueueResponse { queue: Some(convert::queue(view, &scope)) };
        call.reply_stream(self.stepwise(views).map_ok(response))
    }

    async fn delete_queue(
        &self,
        request: Request<proto::DeleteQueueRequest>,
    ) -> Reply<proto::DeleteQueueResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        let name = visible(&caller, &request.name)?;
        caller.audit("delete queue", &name);
        queues::delete(&engine, name.into()).await?;
        reply(proto::DeleteQueueResponse {})
    }
}
