use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Streaming};

use super::{
    Api, Replies, Reply,
    page::Page,
    reply,
    request::{Call, open},
    status::unreadable,
};
use crate::{
    config::Role,
    convert,
    engine::work::{self, WorkerView},
    model::{Refusal, Worker},
    proto::{self, worker_service_server::WorkerService},
};

#[tonic::async_trait]
impl WorkerService for Api {
    type WorkStream = Replies<proto::WorkResponse>;

    async fn work(
        &self,
        request: Request<Streaming<proto::WorkRequest>>,
    ) -> Reply<Self::WorkStream> {
        let (call, requests) = open(request);
        let Call { engine, caller, member, .. } = &call;
        let mut requests = requests.map_err(|status| unreadable(&status));
        let mut first = engine.during(requests.try_next()).await??.unwrap_or_default();
        let hello = first
            .hello
            .take()
            .ok_or_else(|| Refusal::invalid("hello", "must be in the first message"))?;
        let (may_spawn, lease, scope) =
            (caller.has(Role::Submit), member.lease, caller.scope.clone());
        let given = Worker {
            token: caller.name.clone(),
            queues: scope.queues.as_deref().cloned(),
            embedded: caller.is_embedded,
            lease,
            stop_grace: member.stop_grace,
            ..Worker::default()
        };
        let hello = convert::hello(hello, convert::message(first, may_spawn), given)?;
        let messages = requests.map(move |request| match request? {
            request if request.hello.is_some() => {
                Err(Refusal::invalid("hello", "must be in the first message only"))
            }
            request => Ok(convert::message(request, may_spawn)),
        });
        let heartbeat = member.keepalive.min(lease / 5);
        let own = call.clone();
        let instructions =
            work::serve(engine, hello, messages.boxed(), move || own.origin(), heartbeat).await?;
        call.reply_stream(instructions.map_ok(move |all| convert::instructions(all, lease, &scope)))
    }

    async fn upload(
        &self,
        request: Request<Streaming<proto::UploadRequest>>,
    ) -> Reply<proto::UploadResponse> {
        self.receive_file(request).await
    }

    async fn list_workers(
        &self,
        request: Request<proto::ListWorkersRequest>,
    ) -> Reply<proto::ListWorkersResponse> {
        let (Call { engine, caller, member, .. }, request) = open(request);
        let page = Page::new(request.page_size, &"workers")?;
        let after: Option<(String, u64)> = page.cursor(&request.page_token)?;
        let views = work::list(&engine, caller.scope.clone(), member.kinds.get()).await?;
        let workers = views.into_iter().map(
            |WorkerView { id, worker, running, seen, is_draining, is_connected }| {
                let shown = proto::Worker {
                    name: worker.name.to_string(),
                    kinds: worker.kinds.iter().map(ToString::to_string).collect(),
                    queues: worker.queues.into_iter().flatten().collect(),
                    slots: worker.slots,
                    running: running as u32,
                    last_seen_time: Some(convert::timestamp(seen)),
                    draining: is_draining,
                    disconnected: !is_connected,
                };
                ((shown.name.clone(), id.0), shown)
            },
        );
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
