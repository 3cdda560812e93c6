//! Seeded random histories, played through the API. A failure names its seed.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

const SLOTS: usize = 6;

/// What the service should hold, as far as its limits go.
#[derive(Debug, Default)]
struct Model {
    settings: BTreeMap<String, QueueSettings>,
    queued: Vec<TaskSpec>,
    running: Vec<Assignment>,
}

impl Model {
    /// Every true reason for which a queued task may not start.
    fn obstacles(&self, task: &TaskSpec) -> Vec<WaitReason> {
        let settings = &self.settings[&task.queue];
        let in_queue = self.running.iter().filter(|other| other.queue == task.queue);
        let with_key =
            in_queue.clone().filter(|other| other.key == task.key && !task.key.is_empty());
        let reached =
            |limit: Option<u32>, count| limit.is_some_and(|limit| count >= limit as usize);
        let checks = [
            (settings.paused(), WaitReason::QueuePaused),
            (reached(settings.concurrency, in_queue.count()), WaitReason::ConcurrencyLimit),
            (reached(settings.key_concurrency, with_key.count()), WaitReason::KeyLimit),
            (self.running.len() >= SLOTS, WaitReason::WorkersBusy),
        ];
        checks.into_iter().filter_map(|(holds, reason)| holds.then_some(reason)).collect()
    }

    /// Receives assignments for as long as any task could start, and checks that each one could.
    async fn settle(&mut self, worker: &mut ScriptedWorker) {
        while self.queued.iter().any(|task| self.obstacles(task).is_empty()) {
            let attempt = worker.next().await;
            let position = self.queued.iter().position(|task| task.id == attempt.task_id);
            let task = self.queued.remove(position.expect("the task was queued"));
            assert_eq!(self.obstacles(&task), [], "{} started in {self:#?}", task.id);
            self.running.push(attempt);
        }
        worker.assert_idle().await;
    }

    async fn change_settings(&mut self, node: &Api, queue: &str, random: &mut StdRng) {
        let mut limit = |most| random.random_bool(0.7).then(|| random.random_range(1..=most));
        let (concurrency, key_concurrency) = (limit(5), limit(2));
        let settings = msg! {
            "concurrency": concurrency, "key_concurrency": key_concurrency, "paused": random.random_bool(0.2)
        };
        let request = msg! {"name": queue, "allow_missing": true, "update_mask": "paused,concurrency,keyConcurrency"};
        node.try_update_queue(UpdateQueueRequest {
            settings: Some(QueueSettings::clone(&settings)),
            ..request
        })
        .await
        .unwrap();
        self.settings.insert(queue.into(), settings);
    }
}

on_every_database!(no_limit_is_exceeded);
/// Nor does a task wait that could start.
async fn no_limit_is_exceeded(db: Database) {
    let nodes = db.nodes("").await;
    for seed in 0..3 {
        println!("seed {seed}");
        let (mut random, mut model) = (StdRng::seed_from_u64(seed), Model::default());
        let (kind, queues) = (unique(), [unique(), unique()]);
        for queue in &queues {
            model.change_settings(&nodes[0], queue, &mut random).await;
        }
        let mut worker = nodes[0].worker(&kind, SLOTS as u32).await;

        for _ in 0..100 {
            let (node, queue) =
                (nodes.choose(&mut random).unwrap(), queues.choose(&mut random).unwrap());
            match random.random_range(0..10) {
                0..3 => {
                    let specs: Vec<TaskSpec> = (0..random.random_range(1..4))
                        .map(|_| {
                            let (key, priority) = (["", "a", "b"].choose(&mut random), random.random_range(0..2));
                            msg! {"id": unique(), "kind": kind, "queue": queue, "key": key, "priority": priority}
                        })
                        .collect();
                    node.batch(specs.clone()).await;
                    model.queued.extend(specs);
                }
                3..7 if !model.running.is_empty() => {
                    let attempt = model.running.remove(random.random_range(0..model.running.len()));
                    match random.random_bool(0.5) {
                        true => worker.succeed(&attempt, "").await,
                        false => worker.fail_for_good(&attempt).await,
                    }
                }
                7 if !model.queued.is_empty() => {
                    let task = model.queued.remove(random.random_range(0..model.queued.len()));
                    assert_eq!(node.cancel(&task.id).await.state(), State::Cancelled);
                }
                8 if !model.running.is_empty() => {
                    let attempt = model.running.choose(&mut random).unwrap();
                    assert_eq!(node.cancel(&attempt.task_id).await.state(), State::Running);
                }
                _ => model.change_settings(node, queue, &mut random).await,
            }
            model.settle(&mut worker).await;
            if let Some(task) = model.queued.choose(&mut random) {
                let reason = node.get(&task.id).await.wait_reason();
                assert!(
                    model.obstacles(task).contains(&reason),
                    "{}: {reason:?} in {model:#?}",
                    task.id
                );
            }
        }
    }
}

/// Checks a finished task's record against those of its dependencies and children.
fn check_order(task: &Task, all: &[Task]) {
    let spec = task.spec.as_ref().unwrap();
    let is_child = |other: &&Task| other.spec.as_ref().unwrap().parent_id == task.id;
    let awaited: Vec<_> =
        all.iter().filter(|other| is_child(other) || spec.depends_on.contains(&other.id)).collect();
    for start in task.attempts.iter().map(|attempt| time(attempt.start_time)) {
        for other in &awaited {
            let mut earlier = other.attempts.iter().filter(|run| time(run.start_time) <= start);
            let in_order = match spec.always_run {
                true => earlier.all(|run| time(run.end_time) <= start),
                false => earlier.any(|run| time(run.end_time) <= start && run.failure.is_none()),
            };
            assert!(in_order, "{task:#?} started before {other:#?}");
        }
    }
    if task.state() == State::Succeeded && spec.always_run {
        let start = time(task.attempts.last().unwrap().start_time);
        assert!(
            awaited.iter().all(|other| time(other.end_time) <= start),
            "{task:#?} is stale: {awaited:#?}"
        );
    }
    if task.state() == State::Failed && failure(task).reason() == FailureReason::DependencyFailed {
        let justified = awaited.iter().any(|other| other.state() != State::Succeeded);
        assert!(justified && !spec.always_run, "{task:#?} failed for {awaited:#?}");
    }
    let children =
        |state| all.iter().filter(is_child).filter(|child| child.state() == state).count();
    let (succeeded, failed, cancelled) =
        [State::Succeeded, State::Failed, State::Cancelled].map(children).into();
    let expected: Counts = msg! {"succeeded": succeeded, "failed": failed, "cancelled": cancelled};
    assert_eq!(task.children.unwrap_or_default(), expected, "{task:#?}");
}

on_every_database!(every_task_of_a_graph_ends_and_none_starts_before_what_it_waits_for);
async fn every_task_of_a_graph_ends_and_none_starts_before_what_it_waits_for(db: Database) {
    let nodes = db.nodes("").await;
    let play = async |seed| {
        let (mut random, queue) = (StdRng::seed_from_u64(seed), format!("seed{seed}"));
        nodes[0].set_queue(&queue, msg! {}).await;
        let ids: Vec<_> = (0..20).map(|n| format!("{queue}-{n}")).collect();
        let graph = random_graph(&ids, &mut random).into_iter();
        nodes[0]
            .batch(graph.map(|task| TaskSpec { kind: queue.clone(), ..in_queue(&queue, task) }))
            .await;
        let mut worker = nodes.last().unwrap().worker(&queue, 3).await;

        for step in 0.. {
            let (node, id) = (nodes.choose(&mut random).unwrap(), ids.choose(&mut random).unwrap());
            if step < 30 && random.random_bool(0.15) {
                node.cancel(id).await;
            } else if step < 30
                && let Err(status) = node.try_retry(msg! {"id": id}).await
            {
                refused(Err::<(), _>(status), Code::FailedPrecondition, "TASK_IN_USE");
            }
            tokio::select! {
                attempt = worker.next() => match random.random_bool(0.75) {
                    true => worker.succeed(&attempt, "").await,
                    false => worker.fail_for_good(&attempt).await,
                },
                _ = node.drained(&queue) => if step >= 30 { break },
            }
        }
        let all = nodes[0].list(msg! {"queue": queue}).await;
        all.iter().for_each(|task| check_order(task, &all));
    };
    futures::future::join_all((0..16).map(play)).await;
}
