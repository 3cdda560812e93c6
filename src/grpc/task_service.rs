use std::fmt::Debug;

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Streaming};

use super::{
    Api, Replies, Reply,
    access::Caller,
    page::{Page, fitting},
    reply,
    request::{Call, open, open_submit},
    status::unreadable,
};
use crate::{
    config::Role,
    convert::{self, Detail, required_id},
    engine::{
        View, control,
        logs::{self, Reading},
        read, submit,
        watch::{self, Following, Update},
    },
    limits,
    model::{
        Draft, Name, Payload, Refusal, Seq,
        decide::{Affected, Edit, Origin, control::Verb},
    },
    proto::{self, task_service_server::TaskService},
    store::{self, Order},
};

fn draft(spec: Option<proto::TaskSpec>) -> Result<Draft, Refusal> {
    let spec = spec.ok_or_else(|| Refusal::invalid("task", "is required"))?;
    convert::draft(spec).map_err(|refusal| refusal.within("task"))
}

fn payload(payload: Option<proto::Payload>) -> Result<Option<Payload>, Refusal> {
    payload.map(|payload| convert::payload("payload", payload, limits::PAYLOAD_BYTES)).transpose()
}

enum Target {
    Id(String),
    Filter(Box<proto::Filter>),
}

/// The target of a Cancel, Retry, Update or Delete, whose messages each declare their own.
macro_rules! target {
    ($request:ident, $module:ident) => {
        match $request.target {
            Some(proto::$module::Target::Id(id)) => {
                required_id(&id).map(|id| Target::Id(id.to_owned()))
            }
            Some(proto::$module::Target::Filter(filter)) => Ok(Target::Filter(filter.into())),
            None => Err(Refusal::invalid("target", "needs an id or a filter")),
        }
    };
}

impl Caller {
    fn detail(&self, result: bool) -> Detail {
        Detail { result, shared: self.is_link(), scope: self.scope.clone() }
    }
}

impl Call {
    async fn control(
        &self,
        verb: Verb,
        target: Target,
        dry_run: bool,
    ) -> Result<(Affected, Option<proto::Task>), Refusal> {
        let Call { engine, caller, .. } = self;
        let action = verb.name();
        let audit = |target: &(dyn Debug + Sync)| {
            if !dry_run {
                caller.audit(action, target);
            }
        };
        match target {
            Target::Id(id) => {
                audit(&id);
                let (affected, view) =
                    control::by_id(engine, verb, id, dry_run, self.origin()).await?;
                Ok((affected, Some(convert::task(&view, &caller.detail(caller.has(Role::Read))))))
            }
            Target::Filter(filter) => {
                let filter = self.non_empty_filter(*filter).await?;
                audit(&filter);
                Ok((control::by_filter(engine, verb, filter, dry_run, self.origin()).await?, None))
            }
        }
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
        let (call, by, request) = open_submit(request);
        let draft = call.identify(0, draft(request.task)?);
        let (view, duplicate) =
            submit::one(&call.engine, draft, by).await.map_err(|it| it.within("task"))?;
        let task = Some(convert::task(&view, &call.caller.detail(true)));
        reply(proto::SubmitResponse { task, duplicate })
    }

    async fn submit_batch(
        &self,
        request: Request<proto::SubmitBatchRequest>,
    ) -> Reply<proto::SubmitBatchResponse> {
        let (call, by, request) = open_submit(request);
        let drafts = convert::batch("tasks", request.tasks)?.into_iter().enumerate();
        let drafts = drafts.map(|(place, draft)| call.identify(place, draft)).collect();
        let accepted = submit::batch(&call.engine, drafts, by).await?;
        reply(proto::SubmitBatchResponse {
            ids: accepted.iter().map(|task| task.id.to_string()).collect(),
            duplicates: accepted.iter().filter(|task| task.duplicate).count() as u32,
        })
    }

    async fn submit_stream(
        &self,
        request: Request<Streaming<proto::SubmitStreamRequest>>,
    ) -> Reply<Self::SubmitStreamStream> {
        let (call, by, requests) = open_submit(request);
        let drafts = requests.map(|request| {
            let request = request.map_err(|status| unreadable(&status))?;
            Ok(draft(request.task).map(Draft::identified))
        });
        let node = call.engine.node.clone();
        let response = move |(id, answer): (Name, Result<bool, Refusal>)| {
            Ok(proto::SubmitStreamResponse {
                id: id.to_string(),
                duplicate: answer.as_ref().is_ok_and(|duplicate| *duplicate),
                refusal: (answer.err().map(proto::Refusal::from))
                    .inspect(|refusal| node.counters.refused(refusal.reason.clone())),
            })
        };
        let member = call.member.clone();
        let origin = move || Origin { kinds: member.kinds.get(), ..by.origin.clone() };
        let answers = self.stepwise(submit::stream(&call.engine, drafts, origin));
        let responses = answers.map_ok(move |answers| stream::iter(answers).map(response.clone()));
        call.reply_stream(responses.try_flatten())
    }

    async fn submit_and_watch(
        &self,
        request: Request<proto::SubmitAndWatchRequest>,
    ) -> Reply<Self::SubmitAndWatchStream> {
        let (call, by, request) = open_submit(request);
        let (Call { engine, caller, member, .. }, draft) =
            (&call, call.identify(0, draft(request.task)?));
        let (id, mut following) = (draft.spec.id.clone(), Following::new(engine, &draft.spec.id));
        let (mut first, _) =
            submit::one(engine, draft, by).await.map_err(|it| it.within("task"))?;
        // A unique key has made it another task.
        if *first.task.id() != id {
            let task;
            (following, task) =
                Following::find(engine, first.task.id(), &caller.scope, store::Detail::Result)
                    .await?;
            first = read::view(engine, task).await?;
        }
        let (views, detail) =
            (self.stepwise(following.stream(first, member.keepalive)), caller.detail(true));
        call.reply_stream(views.map_ok(move |view| proto::SubmitAndWatchResponse {
            task: Some(convert::task(&view, &detail)),
        }))
    }

    async fn get(&self, request: Request<proto::GetRequest>) -> Reply<proto::GetResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        caller.check_input(&engine, &request.id).await?;
        let (id, wait) = (
            required_id(&request.id)?,
            convert::duration("wait", request.wait)?.unwrap_or_default(),
        );
        let wait =
            caller.expires.map_or(wait, |expires| wait.min(expires.since(engine.now().wall)));
        let view = if wait.is_zero() {
            read::get(&engine, id, &caller.scope).await?
        } else {
            let task = watch::wait_for(&engine, id, &caller.scope, wait).await?;
            let mut views = [read::view(&engine, task).await?];
            read::fill(&engine, &mut views).await?;
            let [view] = views;
            view
        };
        reply(proto::GetResponse { task: Some(convert::task(&view, &caller.detail(true))) })
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> Reply<proto::ListResponse> {
        let (call, request) = open(request);
        let filter = call.filter(request.filter.clone()).await?;
        let Call { engine, caller, .. } = call;
        caller.check_listing(&engine, &filter).await?;
        let question = (request.filter.unwrap_or_default(), request.oldest_first);
        let page = Page::new(request.page_size, &question)?;
        let order = if request.oldest_first { Order::OldestFirst } else { Order::NewestFirst };
        let from = (order, page.cursor(&request.page_token)?.map(Seq));
        let (mut views, has_more) =
            read::list(&engine, filter, &caller.scope, from, page.size).await?;
        // Cut before payloads and results are read, which might come to gigabytes.
        let bytes = |view: &View| {
            let bodies = view.task.payload_bytes()
                + view.task.result_bytes()
                + 2 * (limits::TEXT_BYTES + 16);
            convert::task(view, &caller.detail(false)).encoded_len()
                + if request.full { bodies } else { 0 }
        };
        let next_page_token = page.cut(&mut views, has_more, bytes, |view| view.task.seq.0);
        if request.full {
            read::fill(&engine, &mut views).await?;
        }
        let tasks =
            views.iter().map(|view| convert::task(view, &caller.detail(request.full))).collect();
        reply(proto::ListResponse { tasks, next_page_token })
    }

    async fn summarize(
        &self,
        request: Request<proto::SummarizeRequest>,
    ) -> Reply<proto::SummarizeResponse> {
        let (call, request) = open(request);
        reply(call.summarize(request).await?)
    }

    async fn get_graph(
        &self,
        request: Request<proto::GetGraphRequest>,
    ) -> Reply<proto::GetGraphResponse> {
        let (call, request) = open(request);
        reply(call.graph(&request.id).await?)
    }

    async fn watch(&self, request: Request<proto::WatchRequest>) -> Reply<Self::WatchStream> {
        let (call, request) = open(request);
        let Call { engine, caller, member, .. } = &call;
        let views =
            watch::watch(engine, required_id(&request.id)?, &caller.scope, member.keepalive)
                .await?;
        let detail = caller.detail(true);
        let response =
            move |view| proto::WatchResponse { task: Some(convert::task(&view, &detail)) };
        call.reply_stream(self.stepwise(views).map_ok(response))
    }

    async fn watch_many(
        &self,
        request: Request<proto::WatchManyRequest>,
    ) -> Reply<Self::WatchManyStream> {
        let (call, request) = open(request);
        let Call { engine, caller, member, .. } = &call;
        let (filter, since) = (
            call.filter(request.filter).await?,
            convert::time("finished_since", request.finished_since)?,
        );
        filter.refuse_outcomes("in a watch")?;
        if !filter.states.is_empty() {
            return Err(Refusal::invalid(
                "filter.states",
                "cannot be watched, since tasks would leave the filter unseen",
            )
            .into());
        }
        let detail = caller.detail(false);
        let updates =
            watch::watch_many(engine, (filter, caller.scope.clone()), since, member.keepalive)
                .await?;
        let responses = self.stepwise(updates).map_ok(move |Update { tasks, resume_time }| {
            let mut rest: Vec<_> = tasks.iter().map(|view| convert::task(view, &detail)).collect();
            let mut responses = Vec::new();
            while responses.is_empty() || !rest.is_empty() {
                let tasks = rest.drain(..fitting(rest.iter().map(Message::encoded_len))).collect();
                let resume_time = resume_time.filter(|_| rest.is_empty()).map(convert::timestamp);
                responses.push(Ok(proto::WatchManyResponse { tasks, resume_time }));
            }
            stream::iter(responses)
        });
        call.reply_stream(responses.try_flatten())
    }

    async fn read_log(
        &self,
        request: Request<proto::ReadLogRequest>,
    ) -> Reply<Self::ReadLogStream> {
        let (call, proto::ReadLogRequest { id, attempt, follow, cursor }) = open(request);
        let after = (!cursor.is_empty()).then(|| cursor.parse()).transpose()?;
        let reading = Reading { attempt, follow, after, keepalive: call.member.keepalive };
        let log = logs::read(&call.engine, required_id(&id)?, &call.caller.scope, reading).await?;
        call.reply_stream(self.stepwise(log).map_ok(|(cursor, text)| proto::ReadLogResponse {
            attempt: cursor.attempt.number,
            text,
            cursor: cursor.to_string(),
        }))
    }

    async fn download(
        &self,
        request: Request<proto::DownloadRequest>,
    ) -> Reply<Self::DownloadStream> {
        self.send_file(request).await
    }

    async fn release(
        &self,
        request: Request<proto::ReleaseRequest>,
    ) -> Reply<proto::ReleaseResponse> {
        let (Call { engine, caller, .. }, request) = open(request);
        if !caller.may_release {
            required_id(&request.id)?;
        }
        let view =
            control::release(&engine, request.id, payload(request.payload)?, caller.scope.clone())
                .await?;
        let task = convert::task(&view, &caller.detail(caller.has(Role::Read)));
        reply(proto::ReleaseResponse { task: (!caller.may_release).then_some(task) })
    }

    async fn update(&self, request: Request<proto::UpdateRequest>) -> Reply<proto::UpdateResponse> {
        let (call, request) = open(request);
        let target = target!(request, update_request)?;
        let edit = Edit {
            priority: request.priority,
            run_time: convert::time("run_time", request.run_time)?,
        };
        if edit.priority.is_none() && edit.run_time.is_none() {
            return Err(Refusal::invalid("priority", "or run_time is required").into());
        }
        let (Affected { count, spared, .. }, task) =
            call.control(Verb::Update(edit), target, request.dry_run).await?;
        reply(proto::UpdateResponse { count, task, spared })
    }

    async fn cancel(&self, request: Request<proto::CancelRequest>) -> Reply<proto::CancelResponse> {
        let (call, request) = open(request);
        let (Affected { count, relatives, spared }, task) =
            call.control(Verb::Cancel, target!(request, cancel_request)?, request.dry_run).await?;
        reply(proto::CancelResponse { count, task, relatives, spared })
    }

    async fn retry(&self, request: Request<proto::RetryRequest>) -> Reply<proto::RetryResponse> {
        let (call, request) = open(request);
        let (payload, target) = (payload(request.payload)?, target!(request, retry_request)?);
        if payload.is_some() && matches!(target, Target::Filter(_)) {
            return Err(Refusal::invalid("payload", "can be replaced only by id").into());
        }
        let (Affected { count, relatives, spared }, task) =
            call.control(Verb::Retry(payload), target, request.dry_run).await?;
        reply(proto::RetryResponse { count, task, relatives, spared })
    }

    async fn delete(&self, request: Request<proto::DeleteRequest>) -> Reply<proto::DeleteResponse> {
        let (call, request) = open(request);
        let (Affected { count, relatives, spared }, _) =
            call.control(Verb::Delete, target!(request, delete_request)?, request.dry_run).await?;
        reply(proto::DeleteResponse { count, relatives, spared })
    }

    async fn share(&self, request: Request<proto::ShareRequest>) -> Reply<proto::ShareResponse> {
        let (call, request) = open(request);
        reply(self.make_links(call, request).await?)
    }
}
