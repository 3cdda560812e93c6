//! Every state against every command.

use State::*;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Held,
    Delayed,
    BackingOff,
    Blocked,
    In(State),
}

#[derive(Clone, Copy, Debug)]
enum Command {
    Release,
    Update,
    Cancel,
    Retry,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    Nothing,
    Becomes(State),
    Removed,
    InUse,
}

/// Makes a task, of a kind of its own that nothing else runs. The worker keeps it running.
async fn prepare(node: &Api, id: &str, start: Start) -> Option<ScriptedWorker> {
    let base: TaskSpec = match start {
        Start::Held => msg! {"hold": true},
        Start::Delayed => msg! {"delay": "3600s"},
        Start::BackingOff => msg! {"retry": {"initial_backoff": "3600s"}},
        Start::Blocked => job_after("", &["never"]),
        Start::In(_) => msg! {},
    };
    node.submit(TaskSpec { id: id.into(), kind: id.into(), ..base }).await;
    if start == Start::In(Cancelled) {
        node.cancel(id).await;
    }
    let (Start::BackingOff | Start::In(Running | Succeeded | Failed)) = start else { return None };

    let mut worker = node.worker(id, 1).await;
    let attempt = worker.next().await;
    worker.send(msg! {"drain": true});
    match start {
        Start::BackingOff => worker.fail(&attempt).await,
        Start::In(Succeeded) => worker.succeed(&attempt, "").await,
        Start::In(Failed) => worker.fail_for_good(&attempt).await,
        _ => {}
    }
    Some(worker)
}

async fn effect(node: &Api, id: &str, command: Command, dry_run: bool) -> (Effect, Option<u64>) {
    let before = node.get(id).await;
    let reply = match command {
        Command::Release => node.try_release(msg! {"id": id}).await.map(|_| None),
        Command::Update => {
            let request = msg! {"id": id, "priority": 1, "dry_run": dry_run};
            node.try_update(request).await.map(|r| Some(r.count))
        }
        Command::Cancel => {
            node.try_cancel(msg! {"id": id, "dry_run": dry_run}).await.map(|r| Some(r.count))
        }
        Command::Retry => {
            node.try_retry(msg! {"id": id, "dry_run": dry_run}).await.map(|r| Some(r.count))
        }
        Command::Delete => {
            node.try_delete(msg! {"id": id, "dry_run": dry_run}).await.map(|r| Some(r.count))
        }
    };
    if !node.exists(id).await {
        return (Effect::Removed, reply.unwrap());
    }
    let after = node.get(id).await;
    match reply {
        Ok(count) if after.revision > before.revision => (Effect::Becomes(after.state()), count),
        Ok(count) => {
            assert_eq!(after, before);
            (Effect::Nothing, count)
        }
        Err(_) => {
            refused(reply, Code::FailedPrecondition, "TASK_IN_USE");
            assert_eq!(after, before);
            (Effect::InUse, None)
        }
    }
}

on_every_database!(every_state_meets_every_command);
async fn every_state_meets_every_command(db: Database) {
    use Effect::*;
    let commands =
        [Command::Release, Command::Cancel, Command::Retry, Command::Delete, Command::Update];
    let table = [
        (Start::Held, [Becomes(Queued), Becomes(Cancelled), Nothing, InUse, Becomes(Waiting)]),
        (Start::Delayed, [Nothing, Becomes(Cancelled), Nothing, InUse, Becomes(Waiting)]),
        (Start::BackingOff, [Nothing, Becomes(Cancelled), Nothing, InUse, Becomes(Waiting)]),
        (Start::Blocked, [Nothing, Becomes(Cancelled), Nothing, InUse, Becomes(Waiting)]),
        (Start::In(Queued), [Nothing, Becomes(Cancelled), Nothing, InUse, Becomes(Queued)]),
        (Start::In(Running), [Nothing, Becomes(Running), Nothing, InUse, Nothing]),
        (Start::In(Succeeded), [Nothing, Nothing, Nothing, Removed, Nothing]),
        (Start::In(Failed), [Nothing, Nothing, Becomes(Queued), Removed, Nothing]),
        (Start::In(Cancelled), [Nothing, Nothing, Becomes(Queued), Removed, Nothing]),
    ];

    let node = db.serve("").await;
    node.submit(job("never")).await;
    for (start, effects) in table {
        for (command, expected) in commands.into_iter().zip(effects) {
            let (id, case) = (unique(), format!("{command:?} on {start:?}"));
            let _worker = prepare(&node, &id, start).await;
            if let Command::Release = command {
                assert_eq!(effect(&node, &id, command, false).await.0, expected, "{case}");
                continue;
            }
            let count = (expected != InUse).then_some(u64::from(expected != Nothing));
            let foreseen = if expected == InUse { InUse } else { Nothing };
            assert_eq!(effect(&node, &id, command, true).await, (foreseen, count), "dry {case}");
            assert_eq!(effect(&node, &id, command, false).await, (expected, count), "{case}");
        }
    }
}

on_every_database!(a_cancelled_task_keeps_its_slot_until_its_handler_stops);
async fn a_cancelled_task_keeps_its_slot_until_its_handler_stops(db: Database) {
    let node = db.serve("[queues.default]\nconcurrency = 1").await;
    let mut worker = node.worker("job", 9).await;
    node.batch([job("a"), job("b")]).await;
    let attempt = worker.next().await;

    let asked = node.cancel("a").await;
    assert!(asked.state() == Running && asked.cancel_time.is_some(), "{asked:#?}");
    let stop = worker.stop().await;
    assert_eq!((&stop.attempt_id, stop.reason()), (&attempt.attempt_id, FailureReason::Cancelled));
    assert_eq!(node.try_cancel(msg! {"id": "a"}).await.unwrap().count, 0);
    worker.assert_idle().await;

    worker.fail(&attempt).await;
    let task = node.get("a").await;
    assert_eq!((task.state(), failure(&task).reason()), (Cancelled, FailureReason::Cancelled));
    assert_eq!(task.cancel_time, asked.cancel_time);
    assert_eq!(worker.next().await.task_id, "b");
}

on_every_database!(after_a_cancel_every_ending_but_success_is_cancelled);
async fn after_a_cancel_every_ending_but_success_is_cancelled(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    for (report, state) in [
        (msg! {"result": {}}, Succeeded),
        (msg! {"failure": {"permanent": true}}, Cancelled),
        (msg! {"failure": {"reason": "FAILURE_REASON_INTERRUPTED"}}, Cancelled),
        (msg! {"snooze": {"delay": "1s"}}, Cancelled),
    ] {
        let id = node.submit(job("")).await.id;
        let attempt = worker.next().await;
        node.cancel(&id).await;
        worker.finish(&attempt, report).await;
        assert_eq!(node.get(&id).await.state(), state);
    }
}

on_every_database!(a_released_task_still_waits_for_its_time);
async fn a_released_task_still_waits_for_its_time(db: Database) {
    let node = db.serve("").await;
    let task = node.submit(msg! {"id": "a", "kind": "echo", "hold": true, "delay": "3600s"}).await;
    assert_eq!(standing(&task), (Waiting, WaitReason::Held));
    assert_eq!(standing(&node.release("a").await), (Waiting, WaitReason::Delayed));
}

on_every_database!(on_finish_submits_a_task_with_each_final_state);
async fn on_finish_submits_a_task_with_each_final_state(db: Database) {
    let node = db.serve("[queues.hooks]\n[kinds.hook]\nqueue = 'hooks'").await;
    node.submit(msg! {"id": "a", "kind": "job", "on_finish": "hook", "payload": {"text": "in"}})
        .await;
    node.cancel("a").await;
    assert_eq!(node.list(msg! {"kind": "hook"}).await.len(), 1);
    node.retry("a").await;
    let _worker = eager_worker(&[&node], 1);
    node.finished("a").await;

    let hooks = node.list(msg! {"kind": "hook", "queue": "hooks"}).await;
    assert_eq!(hooks.len(), 2);
    for (hook, state) in hooks.into_iter().zip([Succeeded, Cancelled]) {
        let payload = hook.spec.unwrap().payload.unwrap();
        let told: Task = json::from_slice(payload.as_bytes()).unwrap();
        assert_eq!((told.id.as_str(), told.state(), &*payload.content_type), ("a", state, JSON));
        assert!(!matches!(told.outcome, Some(task::Outcome::Result(_))));
        assert!(told.attempts.is_empty() && told.spec.unwrap().payload.is_none());
    }
}
