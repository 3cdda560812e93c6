use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Streaming};

use super::{
    Api, Replies, Reply,
    access::Caller,
    convert::{self, Detail},
    page::{Page, fitting},
    reply,
    request::{open, submitter},
    status::unreadable,
};
use crate::{
    config::Role,
    engine::{Results, Submitter, Target, Update, Verb, View},
    limits,
    model::{Draft, Filter, Name, Refusal, Seq},
    proto::{self, task_service_server::TaskService},
};

const SHARE_TTL: Duration = Duration::from_secs(60 * 60);
const LONGEST_SHARE_TTL: Duration = Duration::from_secs(30 * 24 * 60 * 60);

fn draft(spec: Option<proto::TaskSpec>) -> Result<Draft, Refusal> {
    let spec = spec.ok_or_else(|| Refusal::invalid("task", "is required"))?;
    convert::draft(spec).map(Draft::identified).map_err(|refusal| refusal.within("task"))
}

fn required(id: &str) -> Result<&str, Refusal> {
    if id.is_empty() { Err(Refusal::invalid("id", "is required")) } else { Ok(id) }
}

/// The target of a Cancel, Retry, Delete or Share, whose messages each declare their own.
macro_rules! target {
    ($request:ident, $module:ident) => {
        match $request.target {
            Some(proto::$module::Target::Id(id)) => {
                required(&id).map(|id| Target::Id(id.to_owned(), None))
            }
            Some(proto::$module::Target::Filter(filter)) => narrow(filter).map(Target::Filter),
            None => Err(Refusal::invalid("target", "needs an id or a filter")),
        }
    };
}

fn narrow(filter: proto::Filter) -> Result<Filter, Refusal> {
    let filter = convert::filter(Some(filter))?;
    if filter == Filter::default() {
        Err(Refusal::invalid("filter", "is empty, and would match every task"))
    } else {
        Ok(filter)
    }
}

impl Caller {
    fn detail(&self, result: bool) -> Detail {
        Detail { result, shared: self.is_link() }
    }
}

impl Api {
    async fn control(
        &self,
        caller: &Caller,
        verb: Verb,
        target: Target,
        dry_run: bool,
    ) -> Result<(u64, Option<proto::Task>), Refusal> {
        let action = format!("{verb:?}").to_lowercase();
        match &target {
            _ if dry_run => {}
            Target::Id(id, _) => caller.audit(&action, id),
            Target::Filter(filter) => caller.audit(&action, filter),
        }
        let (count, view) =
            self.engine.control(verb, target, dry_run, caller.scope.clone()).await?;
        Ok((count, view.map(|view| convert::task(&view, caller.detail(caller.has(Role::Read))))))
    }
}

#[tonic::async_trait]
impl TaskService for Api {
    type SubmitStreamStream = Replies<proto::SubmitStreamResponse>;
    type SubmitAndWatchStream = Replies<proto::SubmitAndWatchResponse>;
    type WatchStream = Replies<proto::WatchResponse>;
    type WatchManyStream = Replies<proto::WatchManyResponse>;
    type ReadLogStream = Replies<proto::ReadLogResponse>;
    type DownloadStream = Replies<proto::DownloadResponse>;

    async fn submit(&self, request: Request<proto::SubmitRequest>) -> Reply<proto::SubmitResponse> {
        let (by, (caller, request)) = (submitter(&request), open(request));
        let (view, duplicate) = self
            .engine
            .submit(draft(request.task)?, by)
            .await
            .map_err(|refusal| refusal.within("task"))?;
        reply(proto::SubmitResponse {
            task: Some(convert::task(&view, caller.detail(true))),
            duplicate,
        })
    }

    async fn submit_batch(
        &self,
        request: Request<proto::SubmitBatchRequest>,
    ) -> Reply<proto::SubmitBatchResponse> {
        let by = submitter(&request);
        let drafts = convert::batch(request.into_inner().tasks)?
            .into_iter()
            .map(Draft::identified)
            .collect();
        let accepted = self.engine.submit_batch(drafts, by).await?;
        reply(proto::SubmitBatchResponse {
            ids: accepted.iter().map(|task| task.id.to_string()).collect(),
            duplicates: accepted.iter().filter(|task| task.duplicate).count() as u32,
        })
    }

    async fn submit_stream(
        &self,
        request: Request<Streaming<proto::SubmitStreamRequest>>,
    ) -> Reply<Self::SubmitStreamStream> {
        let (by, (caller, requests)) =
            (Submitter { deadline: None, ..submitter(&request) }, open(request));
        let drafts = requests.map(|request| {
            request.map(|request| draft(request.task)).map_err(|status| unreadable(&status))
        });
        let engine = self.engine.clone();
        let response = move |(id, answer): (Name, Result<bool, Refusal>)| {
            Ok(proto::SubmitStreamResponse {
                id: id.to_string(),
                duplicate: answer.as_ref().is_ok_and(|duplicate| *duplicate),
                refusal: (answer.err().map(proto::Refusal::from))
                    .inspect(|refusal| engine.meters.refused(refusal.reason.clone())),
            })
        };
        let answers = self.stepwise(self.engine.submit_stream(drafts, by));
        let responses = answers.map_ok(move |answers| stream::iter(answers).map(response.clone()));
        self.reply_stream(&caller, responses.try_flatten())
    }

    async fn submit_and_watch(
        &self,
        request: Request<proto::SubmitAndWatchRequest>,
    ) -> Reply<Self::SubmitAndWatchStream> {
        let (by, (caller, request)) = (submitter(&request), open(request));
        let draft = draft(request.task)?;
        let (following, detail) = (self.engine.follow(&draft.spec.id), caller.detail(true));
        let (first, _) =
            self.engine.submit(draft, by).await.map_err(|refusal| refusal.within("task"))?;
        let views = self.stepwise(following.stream(first));
        self.reply_stream(
            &caller,
            views.map_ok(move |view| proto::SubmitAndWatchResponse {
                task: Some(convert::task(&view, detail)),
            }),
        )
    }

    async fn get(&self, request: Request<proto::GetRequest>) -> Reply<proto::GetResponse> {
        let (caller, request) = open(request);
        caller.check_input(&self.engine, &request.id).await?;
        let wait = convert::duration("wait", request.wait)?.unwrap_or_default();
        let wait =
            caller.expires.map_or(wait, |expires| wait.min(expires.since(self.engine.now())));
        let view = self.engine.get(required(&request.id)?, &caller.scope, wait).await?;
        reply(proto::GetResponse { task: Some(convert::task(&view, caller.detail(true))) })
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> Reply<proto::ListResponse> {
        let (caller, request) = open(request);
        let filter = convert::filter(request.filter)?;
        caller.check_listing(&self.engine, &filter).await?;
        let page = Page::new(request.page_size, &filter)?;
        let before = page.cursor(&request.page_token)?.unwrap_or(Seq::MAX);
        let (mut views, has_more) =
            self.engine.list(filter, &caller.scope, before, page.size).await?;
        // Cut before payloads and results are read, which might come to gigabytes.
        let bytes = |view: &View| {
            let bodies = view.task.payload_bytes()
                + view.task.result_bytes()
                + 2 * (limits::TEXT_BYTES + 16);
            convert::task(view, caller.detail(false)).encoded_len()
                + if request.full { bodies } else { 0 }
        };
        let next_page_token = page.cut(&mut views, has_more, bytes, |view| view.task.seq);
        if request.full {
            self.engine.fill(&mut views).await?;
        }
        let tasks =
            views.iter().map(|view| convert::task(view, caller.detail(request.full))).collect();
        reply(proto::ListResponse { tasks, next_page_token })
    }

    async fn watch(&self, request: Request<proto::WatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, request) = open(request);
        let views = self.stepwise(self.engine.watch(required(&request.id)?, &caller.scope).await?);
        let detail = caller.detail(true);
        self.reply_stream(
            &caller,
            views.map_ok(move |view| proto::WatchResponse {
                task: Some(convert::task(&view, detail)),
            }),
        )
    }

    async fn watch_many(
        &self,
        request: Request<proto::WatchManyRequest>,
    ) -> Reply<Self::WatchManyStream> {
        let (caller, request) = open(request);
        let (filter, since) = (
            convert::filter(request.filter)?,
            convert::time("finished_since", request.finished_since)?,
        );
        if !filter.states.is_empty() {
            return Err(Refusal::invalid(
                "filter.states",
                "cannot be watched, since tasks would leave the filter unseen",
            )
            .into());
        }
        let detail = caller.detail(false);
        let updates = self.engine.watch_many(filter, caller.scope.clone(), since).await?;
        let responses = self.stepwise(updates).map_ok(move |Update { tasks, resume_time }| {
            let mut rest: Vec<_> = tasks.iter().map(|view| convert::task(view, detail)).collect();
            let mut responses = Vec::new();
            while responses.is_empty() || !rest.is_empty() {
                let tasks = rest.drain(..fitting(rest.iter().map(Message::encoded_len))).collect();
                let resume_time = resume_time.filter(|_| rest.is_empty()).map(convert::timestamp);
                responses.push(Ok(proto::WatchManyResponse { tasks, resume_time }));
            }
            stream::iter(responses)
        });
        self.reply_stream(&caller, responses.try_flatten())
    }

    async fn read_log(
        &self,
        request: Request<proto::ReadLogRequest>,
    ) -> Reply<Self::ReadLogStream> {
        let (caller, request) = open(request);
        let log = self
            .engine
            .read_log(required(&request.id)?, request.attempt, request.follow, &caller.scope)
            .await?;
        self.reply_stream(
            &caller,
            self.stepwise(log).map_ok(|(attempt, text)| proto::ReadLogResponse { attempt, text }),
        )
    }

    async fn download(
        &self,
        request: Request<proto::DownloadRequest>,
    ) -> Reply<Self::DownloadStream> {
        let (caller, request) = open(request);
        caller.check_input(&self.engine, &request.id).await?;
        let task =
            self.engine.find(required(&request.id)?, &caller.scope, Results::Without).await?;
        let chunks = self.engine.download(&task, &request.name, request.offset).await?;
        // One under way outlasts its link.
        reply(chunks.map_ok(|data| proto::DownloadResponse { data }).err_into().boxed())
    }

    async fn release(
        &self,
        request: Request<proto::ReleaseRequest>,
    ) -> Reply<proto::ReleaseResponse> {
        let (caller, request) = open(request);
        let view =
            self.engine.release(required(&request.id)?.to_owned(), caller.scope.clone()).await?;
        reply(proto::ReleaseResponse {
            task: Some(convert::task(&view, caller.detail(caller.has(Role::Read)))),
        })
    }

    async fn cancel(&self, request: Request<proto::CancelRequest>) -> Reply<proto::CancelResponse> {
        let (caller, request) = open(request);
        let (count, task) = self
            .control(&caller, Verb::Cancel, target!(request, cancel_request)?, request.dry_run)
            .await?;
        reply(proto::CancelResponse { count, task })
    }

    async fn retry(&self, request: Request<proto::RetryRequest>) -> Reply<proto::RetryResponse> {
        let (caller, request) = open(request);
        let payload = request
            .payload
            .map(|payload| convert::payload("payload", payload, limits::PAYLOAD_BYTES))
            .transpose()?;
        let target = match target!(request, retry_request)? {
            Target::Id(id, _) => Target::Id(id, payload),
            _ if payload.is_some() => {
                return Err(Refusal::invalid("payload", "can be replaced only by id").into());
            }
            filter => filter,
        };
        let (count, task) = self.control(&caller, Verb::Retry, target, request.dry_run).await?;
        reply(proto::RetryResponse { count, task })
    }

    async fn delete(&self, request: Request<proto::DeleteRequest>) -> Reply<proto::DeleteResponse> {
        let (caller, request) = open(request);
        let (count, _) = self
            .control(&caller, Verb::Delete, target!(request, delete_request)?, request.dry_run)
            .await?;
        reply(proto::DeleteResponse { count })
    }

    async fn share(&self, request: Request<proto::ShareRequest>) -> Reply<proto::ShareResponse> {
        let (caller, request) = open(request);
        let ttl = convert::duration("ttl", request.ttl)?
            .filter(|ttl| !ttl.is_zero())
            .unwrap_or(SHARE_TTL);
        if ttl > LONGEST_SHARE_TTL {
            return Err(Refusal::invalid("ttl", "is over the limit of 30 days").into());
        }
        let (grant, suffix) = match target!(request, share_request)? {
            Target::Id(id, _) => {
                // By number, so that the link does not pass to a later task of the same id.
                let task = self.engine.find(&id, &caller.scope, Results::Without).await?;
                (
                    Filter { only: Some(task.seq), ..Filter::default() },
                    format!("&id={}", convert::path_segment(&id)),
                )
            }
            Target::Filter(filter) if filter.names_an_owner() => {
                (self.engine.pin_parent(filter).await?, String::new())
            }
            Target::Filter(_) => {
                return Err(Refusal::invalid(
                    "filter",
                    "must name a key, a label or a parent, none of them empty",
                )
                .into());
            }
        };
        let expires = self.engine.now() + ttl;
        let token = self.access.share(&caller, &grant, expires)?;
        reply(proto::ShareResponse {
            path: format!("/share#{token}{suffix}"),
            token,
            expire_time: Some(convert::timestamp(expires)),
        })
    }
}
