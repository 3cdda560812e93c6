//! A steady, seeded mix of what users do: a schedule, watches, and many `round`s at once.

use std::collections::HashMap;

use rand::{SeedableRng, rngs::SmallRng};
use taskyard::Client;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    callers::{ADMIN, Callers, TENANT},
    history::Record,
    round::{Round, job},
    *,
};

const ROUNDS_A_SECOND: u64 = 20;
/// While the service is away, no more rounds than this pile up.
const ROUNDS_AT_ONCE: usize = 150;

pub struct Load {
    callers: Arc<Callers>,
    stop: CancellationToken,
    rounds: AbortOnDropHandle<JoinSet<()>>,
    _feeds: AbortOnDropHandle<()>,
}

impl Load {
    pub fn start(callers: &Arc<Callers>, seed: u64, tasks_a_second: u64) -> Self {
        let stop = CancellationToken::new();
        let rounds = produce(callers.clone(), seed, tasks_a_second, stop.clone());
        Load {
            callers: callers.clone(),
            stop,
            rounds: AbortOnDropHandle::new(tokio::spawn(rounds)),
            _feeds: AbortOnDropHandle::new(tokio::spawn(follow(callers.clone()))),
        }
    }

    /// Lets the work run out, and reads the service's record. What is stuck is left to the checks.
    pub async fn finish(self, cluster: &Cluster) -> Record {
        self.stop.cancel();
        release_forgotten(&self.callers).await;
        let _ = timeout(PATIENCE, self.rounds.await.unwrap().join_all()).await;
        let callers = &self.callers;
        let request: &DeleteScheduleRequest = &msg! {"name": "tick"};
        // NOT_FOUND only means that a reply was lost.
        let _ = callers
            .insist(ADMIN, |client| async move {
                client.schedules().delete_schedule(request.clone()).await
            })
            .await;

        let nodes: Vec<_> = cluster.members.iter().map(|it| it.node.with_token(ADMIN)).collect();
        for node in &nodes {
            patiently(async || node.try_list_queues(msg! {}).await.is_ok_and(is_idle)).await;
        }
        let tasks = nodes[0].list(msg! {}).await.into_iter().map(|task| (task.id.clone(), task));
        let mut record =
            Record { tasks: HashMap::from_iter(tasks), queues: Vec::new(), files: Vec::new() };
        for node in &nodes {
            record.queues.extend(node.try_list_queues(msg! {}).await.unwrap().queues);
        }
        let exports = record.tasks.values().filter(|task| !task.files.is_empty());
        for (task, node) in exports.zip(nodes.iter().cycle()) {
            let content = node.try_download(msg! {"id": task.id, "name": "out"}).await;
            record.files.push((task.id.clone(), content));
        }
        let mut unfed: Vec<_> = record.tasks.values().collect();
        patiently(async || {
            let mut history = callers.history();
            unfed.retain(|task| history.task(&task.id).fed < task.revision);
            unfed.is_empty()
        })
        .await;
        record
    }
}

/// A failover may have lost the Release or the Cancel of a held task, and its round does not know.
async fn release_forgotten(callers: &Callers) {
    let Some(lost) = callers.history().lost_times.last().cloned() else { return };
    let filter =
        &Filter { created_before: Some(lost.end.into()), ..msg! {"states": ["STATE_WAITING"]} };
    let list = |client: Client| async move {
        client
            .tasks()
            .list(ListRequest { filter: Some(filter.clone()), ..msg! {"page_size": 1000} })
            .await
    };
    for task in callers.insist(ADMIN, list).await.unwrap().into_inner().tasks {
        if task.wait_reason() == WaitReason::Held {
            // Its round may have released or cancelled it meanwhile.
            let _ = callers.release(&task.id, None).await;
        }
    }
}

fn is_idle(reply: ListQueuesResponse) -> bool {
    let mut counts = reply.queues.into_iter().filter_map(|queue| queue.counts);
    counts.all(|counts| counts.waiting + counts.queued + counts.running == 0)
}

async fn follow(callers: Arc<Callers>) {
    let all = callers.feed(ADMIN, |history, task| {
        let told = history.saw(task);
        told.fed = told.fed.max(task.revision);
    });
    let own = callers.feed(TENANT, |history, task| {
        if task.spec.as_ref().unwrap().queue != "limited" {
            history.leaks.push(format!("WatchMany sent {}", task.id));
        }
    });
    let ended = tokio::try_join!(all, own);
    callers.history().surprises.push(format!("WatchMany: {ended:?}"));
}

/// Starts rounds until told to stop, and gives those that are still under way.
async fn produce(
    callers: Arc<Callers>,
    seed: u64,
    tasks_a_second: u64,
    stop: CancellationToken,
) -> JoinSet<()> {
    let steps = [job("a", "0"), TaskSpec { depends_on: vec!["a".into()], ..job("b", "0") }];
    let schedule = msg! {"name": "tick", "cron": "* * * * * *", "allow_overlap": true};
    let request =
        &PutScheduleRequest { schedule: Some(Schedule { tasks: steps.into(), ..schedule }) };
    let put = callers.insist(ADMIN, |client| async move {
        client.schedules().put_schedule(request.clone()).await
    });
    put.await.unwrap();

    let (mut seeds, mut rounds) = (SmallRng::seed_from_u64(seed), JoinSet::new());
    let mut pace = tokio::time::interval(ms(1_000 / ROUNDS_A_SECOND));
    for number in 0.. {
        let turn = async {
            while rounds.len() >= ROUNDS_AT_ONCE {
                rounds.join_next().await.unwrap().unwrap();
            }
            pace.tick().await;
        };
        if stop.run_until_cancelled(turn).await.is_none() {
            break;
        }
        let (callers, rng) = (callers.clone(), SmallRng::from_rng(&mut seeds));
        let round = Round { callers, number, rng };
        rounds.spawn(round.play(tasks_a_second / ROUNDS_A_SECOND));
    }
    rounds
}
