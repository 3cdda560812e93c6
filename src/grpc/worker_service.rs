use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Streaming};

use super::{Api, Replies, Reply, convert, page::Page, reply, request::open, status::unreadable};
use crate::{
    model::{Refusal, WorkerId},
    proto::{self, worker_service_server::WorkerService},
};

impl Api {
    /// A stream's first message, which must not keep the server from stopping.
    async fn first<T>(&self, messages: &mut Streaming<T>) -> Result<Option<T>, Refusal> {
        tokio::select! {
            message = messages.message() => message.map_err(|status| unreadable(&status)),
            () = self.engine.closed() => Err(Refusal::ShuttingDown),
        }
    }
}

#[tonic::async_trait]
impl WorkerService for Api {
    type WorkStream = Replies<proto::WorkResponse>;

    async fn work(
        &self,
        request: Request<Streaming<proto::WorkRequest>>,
    ) -> Reply<Self::WorkStream> {
        let (caller, mut requests) = open(request);
        let mut first = self.first(&mut requests).await?.unwrap_or_default();
        let hello = first
            .hello
            .take()
            .ok_or_else(|| Refusal::invalid("hello", "must be in the first message"))?;
        let messages = requests.map(|request| match request {
            Ok(request) if request.hello.is_some() => {
                Err(Refusal::invalid("hello", "must be in the first message only"))
            }
            request => request.map(convert::message).map_err(|status| unreadable(&status)),
        });
        let orders = self
            .engine
            .work(convert::hello(hello, &caller)?, convert::message(first), messages.boxed())
            .await?;
        let lease = self.engine.settings.lease;
        self.reply_stream(&caller, orders.map_ok(move |orders| convert::orders(orders, lease)))
    }

    async fn upload(
        &self,
        request: Request<Streaming<proto::UploadRequest>>,
    ) -> Reply<proto::UploadResponse> {
        let (caller, mut requests) = open(request);
        let proto::UploadRequest { attempt_id, name, content_type, data } =
            self.first(&mut requests).await?.unwrap_or_default();
        convert::file_name("name", &name)?;
        convert::text("content_type", &content_type)?;
        let attempt = attempt_id.parse().map_err(|()| Refusal::AttemptEnded)?;
        let rest = requests.map_ok(|request| request.data).map_err(|status| unreadable(&status));
        let data = stream::iter([Ok(data)]).chain(rest);
        let (task_id, file) =
            self.engine.upload(attempt, caller.name.clone(), (name, content_type), data).await?;
        reply(proto::UploadResponse { file: Some(convert::file(&task_id, &file)) })
    }

    async fn list_workers(
        &self,
        request: Request<proto::ListWorkersRequest>,
    ) -> Reply<proto::ListWorkersResponse> {
        let (caller, request) = open(request);
        let page = Page::new(request.page_size, &"workers")?;
        let after: Option<(String, WorkerId)> = page.cursor(&request.page_token)?;
        let workers =
            self.engine.workers(&caller.scope).await?.into_iter().map(|(id, worker, running)| {
                let shown = proto::Worker {
                    name: worker.name.to_string(),
                    kinds: worker.kinds.into_iter().collect(),
                    queues: worker.queues.into_iter().flatten().collect(),
                    slots: worker.slots,
                    running: running as u32,
                    last_seen_time: Some(convert::timestamp(worker.seen)),
                };
                ((shown.name.clone(), id), shown)
            });
        let mut workers: Vec<_> =
            workers.filter(|(place, _)| Some(place) > after.as_ref()).collect();
        workers.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let next_page_token = page.cut(
            &mut workers,
            false,
            |(_, worker)| worker.encoded_len(),
            |(place, _)| place.clone(),
        );
        reply(proto::ListWorkersResponse {
            workers: workers.into_iter().map(|(_, worker)| worker).collect(),
            next_page_token,
        })
    }
}
