//! What nodes ask of the leader on their own behalf.

use std::time::Duration;

use tonic::Request;

use super::{
    Api, Replies, Reply, reply,
    request::{Call, open},
};
use crate::{
    cluster::proto::{leader_service_server::LeaderService, *},
    convert,
    engine::{Engine, queues, read, stats},
    intake,
    model::{
        AttemptId, Core, File, Refusal,
        decide::{Origin, files, submit::Need},
    },
    store::{Detail, records::Recorded},
};

/// Not for ever, since the item that waits may be removed, or taken by another node.
const ROOM_WAIT: Duration = Duration::from_secs(5);

fn attempt(id: &str) -> Result<AttemptId, Refusal> {
    id.parse().map_err(|()| Refusal::AttemptEnded)
}

#[tonic::async_trait]
impl LeaderService for Api {
    type JoinStream = Replies<JoinResponse>;

    async fn join(&self, request: Request<JoinRequest>) -> Reply<Self::JoinStream> {
        let engine: Engine = request.extensions().get().cloned().expect("only a leader is joined");
        let request = request.into_inner();
        let membership = engine.members.join(request.id, convert::member(request)?);
        reply(Box::pin(async_stream::stream! {
            let _membership = membership;
            yield Ok(JoinResponse::default());
            engine.ended.cancelled().await;
            if let Refusal::DatabaseUnavailable(cause) = engine.cause() {
                yield Ok(JoinResponse { database_fault: Some(cause) });
            }
        }))
    }

    async fn configure(&self, request: Request<ConfigureRequest>) -> Reply<ConfigureResponse> {
        let (call, mut request) = open(request);
        let kinds = convert::kinds(std::mem::take(&mut request.kinds))?;
        let (configuration, member) = (convert::configuration(request)?, call.member.clone());
        let by = Origin { kinds, ..call.origin() };
        // In one decision, so that no schedule fires between the new queues and the new kinds.
        let apply = move |core: &mut Core| {
            configuration.apply(core, &by)?;
            member.kinds.set(by.kinds.clone());
            if member.is_leader {
                core.kinds = by.kinds.clone();
            }
            Ok(())
        };
        call.engine.decide(apply).await?;
        reply(ConfigureResponse {})
    }

    async fn choose_file_store(
        &self,
        request: Request<ChooseFileStoreRequest>,
    ) -> Reply<ChooseFileStoreResponse> {
        let (Call { engine, .. }, ChooseFileStoreRequest { known, offered }) = open(request);
        let is_alone = engine.members.all().len() == 1;
        let choose = move |core: &mut Core| {
            let chosen =
                offered.as_ref().map(|it| files::offer_store(core, known.as_ref(), it, is_alone));
            Ok(chosen.or_else(|| files::store(core).cloned()))
        };
        reply(ChooseFileStoreResponse { id: engine.decide(choose).await? })
    }

    async fn begin_upload(
        &self,
        request: Request<BeginUploadRequest>,
    ) -> Reply<BeginUploadResponse> {
        let (Call { engine, caller, .. }, BeginUploadRequest { attempt_id, name }) = open(request);
        let attempt = attempt(&attempt_id)?;
        engine.decide(move |core| files::begin_upload(core, attempt, &caller.name, &name)).await?;
        reply(BeginUploadResponse {})
    }

    async fn end_upload(&self, request: Request<EndUploadRequest>) -> Reply<EndUploadResponse> {
        let (Call { engine, .. }, EndUploadRequest { attempt_id, file }) = open(request);
        let (attempt, file) = (attempt(&attempt_id)?, file.and_then(File::from_record));
        let id = engine.decide(move |core| files::end_upload(core, attempt, file.as_ref())).await?;
        reply(EndUploadResponse { task_id: id.to_string() })
    }

    async fn find_file(&self, request: Request<FindFileRequest>) -> Reply<FindFileResponse> {
        let (Call { engine, caller, .. }, FindFileRequest { id, name }) = open(request);
        caller.check_input(&engine, &id).await?;
        let task =
            read::find(&engine, convert::required_id(&id)?, &caller.scope, Detail::Brief).await?;
        let found = task.files().iter().find(|file| file.name == name).zip(task.uploader());
        let (file, attempt) =
            found.ok_or_else(|| Refusal::FileNotFound { task: task.id().clone(), name })?;
        reply(FindFileResponse {
            task: attempt.task.0,
            attempt: attempt.number,
            file: Some(file.record()),
        })
    }

    async fn take_items(&self, request: Request<TakeItemsRequest>) -> Reply<TakeItemsResponse> {
        let (call, request) = open(request);
        reply(intake::take_items(&call.engine, request, call.origin()).await?)
    }

    async fn wait_for_room(
        &self,
        request: Request<WaitForRoomRequest>,
    ) -> Reply<WaitForRoomResponse> {
        let (call, WaitForRoomRequest { queue, key }) = open(request);
        let need = Need { queue: queue.into(), key: key.into(), tasks: 1 };
        queues::wait_for_room(&call.engine, vec![need], ROOM_WAIT).await?;
        reply(WaitForRoomResponse {})
    }

    async fn get_stats(&self, request: Request<GetStatsRequest>) -> Reply<GetStatsResponse> {
        let (call, _) = open(request);
        let stats::Stats { queues, schedules } = stats::read(&call.engine, call.origin()).await?;
        let queues = queues.into_iter().map(|it| QueueStats {
            unserved: it.unserved,
            kinds: Vec::from_iter(it.workers.into_iter().map(|(kind, (workers, slots))| {
                KindStats { kind: kind.to_string(), workers, slots }
            })),
            backlogs: Vec::from_iter(it.backlogs.into_iter().map(|(kind, it)| KindBacklog {
                kind: kind.to_string(),
                queued: it.queued,
                running: it.running,
                oldest_queued_seconds: it.oldest_queued_age.as_secs_f64(),
            })),
            paused_keys: it.paused_keys,
            shared_running: it.view.shared_running,
            queue: Some(convert::queue(it.view, &call.caller.scope)),
        });
        let schedules = schedules.into_iter().map(|it| ScheduleStats {
            name: it.name.to_string(),
            next_time: it.next.map(convert::timestamp),
            last_success_time: it.last_success.map(convert::timestamp),
            is_blocked: it.is_blocked,
        });
        let nodes = call.engine.members.all().len() as u32;
        reply(GetStatsResponse { queues: queues.collect(), schedules: schedules.collect(), nodes })
    }
}
