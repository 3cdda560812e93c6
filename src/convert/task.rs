//! A task as callers see it.

use super::{
    spec::spec_reply,
    value::{path_segment, timestamp},
};
use crate::{
    engine::View,
    model::{Counts, Definition, Failure, File, Now, Payload, Scope, State, Task},
    proto::{self, task::Outcome, wire_duration},
};

/// How much of a task a reply holds.
#[derive(Clone, Default)]
pub struct Detail {
    pub result: bool,
    /// Only what an end user may see.
    pub shared: bool,
    /// Relatives outside it are left out.
    pub scope: Scope,
}

pub fn task(View { task, wait_reason, payload, now }: &View, detail: &Detail) -> proto::Task {
    let outcome = match task.failure() {
        Some(failed) if detail.shared => Some(Outcome::Failure(proto::Failure {
            reason: failed.reason as i32,
            ..Default::default()
        })),
        Some(failed) => Some(Outcome::Failure(failure(failed))),
        None => {
            let result =
                task.result_in_hand().filter(|_| detail.result && task.state() == State::Succeeded);
            result.map(|result| Outcome::Result(result.clone().into()))
        }
    };
    let shared = proto::Task {
        id: task.id().to_string(),
        state: task.state() as i32,
        wait_reason: wait_reason.map_or(0, |reason| reason as i32),
        progress: task.progress().map(|it| proto::Progress {
            done: it.done,
            total: it.total,
            message: it.message,
        }),
        outcome,
        revision: task.revision(),
        create_time: Some(timestamp(task.definition.created)),
        start_time: task.started().map(timestamp),
        end_time: task.ended().map(timestamp),
        cancel_time: task.cancelled().map(timestamp),
        run_duration: task
            .ended()
            .zip(task.started())
            .map(|(end, start)| wire_duration(end.since(start))),
        next_run_time: task.due().map(|due| timestamp(now.on_wall(due))),
        expire_time: task.status().expiry.map(|expiry| timestamp(now.on_wall(expiry))),
        files: task.files().iter().map(|it| file(task.id(), it)).collect(),
        ..Default::default()
    };
    if detail.shared {
        let spec = proto::TaskSpec { title: task.spec().title.clone(), ..Default::default() };
        return proto::Task { spec: Some(spec), ..shared };
    }
    let attempts = task.attempts().iter().map(|attempt| proto::Attempt {
        number: attempt.number,
        worker: attempt.worker.to_string(),
        start_time: Some(timestamp(attempt.start)),
        end_time: attempt.end.map(timestamp),
        failure: attempt.failure.as_ref().map(failure),
    });
    proto::Task {
        spec: Some(spec(&task.definition, payload.clone(), &detail.scope)),
        spawns: task.spawns(),
        attempts: attempts.collect(),
        children: task.children().map(counts),
        ..shared
    }
}

fn spec(definition: &Definition, payload: Option<Payload>, scope: &Scope) -> proto::TaskSpec {
    let mut spec = spec_reply(&definition.spec, payload);
    spec.queue = definition.placement.queue.to_string();
    spec.priority = definition.placement.priority;
    let hidden = definition.hidden_from(scope);
    spec.depends_on.retain(|id| !hidden.contains(&**id));
    if hidden.contains(&*spec.parent_id) {
        spec.parent_id.clear();
    }
    if definition.follow_up.as_ref().is_some_and(|it| !scope.has_queue(&it.queue)) {
        spec.on_finish.clear();
    }
    spec
}

/// A finished task as the payload of its `on_finish` task.
pub fn describe(finished: &Task, now: Now) -> Payload {
    let view = View { task: finished.clone().into(), wait_reason: None, payload: None, now };
    let task = proto::Task { attempts: Vec::new(), ..task(&view, &Detail::default()) };
    let text = proto::json::to_string(&task).expect("every value was checked on its way in");
    Payload { content_type: proto::JSON.into(), is_text: true, bytes: text.into() }
}

pub(super) fn failure(failure: &Failure) -> proto::Failure {
    proto::Failure {
        reason: failure.reason as i32,
        message: failure.message.clone(),
        permanent: failure.permanent,
    }
}

pub fn file(task_id: &str, file: &File) -> proto::File {
    proto::File {
        name: file.name.clone(),
        content_type: file.content_type.clone(),
        size: file.size,
        sha256: file.sha256.clone(),
        download_path: format!("/files/{}/{}", path_segment(task_id), path_segment(&file.name)),
    }
}

pub(super) fn counts(counts: &Counts) -> proto::Counts {
    let [waiting, queued, running, succeeded, failed, cancelled] =
        State::ALL.map(|state| counts.get(state));
    proto::Counts { waiting, queued, running, succeeded, failed, cancelled }
}
