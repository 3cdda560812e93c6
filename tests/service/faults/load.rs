//! A steady, seeded mix of what users do: batches, limits, graphs, schedules, files and cancels.

use std::collections::HashMap;

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    callers::{ADMIN, Callers, TENANT},
    history::Record,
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

/// As [`eventually`], but gives up quietly.
async fn patiently(mut check: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !check().await && Instant::now() < deadline {
        tokio::time::sleep(ms(50)).await;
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

fn spec(id: &str, kind: &str, payload: &str) -> TaskSpec {
    TaskSpec {
        id: id.into(),
        kind: kind.into(),
        payload: Some(Payload::text(payload, "")),
        // All that a task keeps, so that faults alone fail none and no attempt drops off the record.
        retry: Some(RetryPolicy { max_attempts: 20, ..RetryPolicy::default() }),
        ..TaskSpec::default()
    }
}

fn job(id: &str, script: &str) -> TaskSpec {
    spec(id, "job", script)
}

/// A batch of plain tasks, and then one of the stories below.
struct Round {
    callers: Arc<Callers>,
    number: u64,
    rng: SmallRng,
}

impl Round {
    async fn play(mut self, size: u64) {
        let played = async {
            self.bulk(size).await?;
            match self.rng.random_range(0..7) {
                0 => self.within_limits().await,
                1 => self.delayed().await,
                2 => self.cancelled().await,
                3 => self.pipeline().await,
                4 => self.held_group().await,
                _ => self.export().await,
            }
        };
        if let Err(status) = played.await {
            self.callers.history().surprises.push(format!("round {}: {status}", self.number));
        }
    }

    fn id(&self, name: impl std::fmt::Display) -> String {
        format!("r{:06}-{name}", self.number)
    }

    async fn bulk(&mut self, size: u64) -> Result<(), Status> {
        let mut tasks = vec![job(&self.id("slow"), "300")];
        for index in 1..size {
            let id = self.id(index);
            let task =
                if self.rng.random_bool(0.3) { job(&id, "0") } else { spec(&id, "echo", &id) };
            let (key, priority) = (self.rng.random_range(0..50), self.rng.random_range(0..3));
            tasks.push(TaskSpec { key: format!("k{key}"), priority, ..task });
        }
        match self.rng.random_bool(0.25) {
            true => self.callers.stream(&tasks).await,
            false => self.callers.batch(tasks).await,
        }
    }

    async fn within_limits(&mut self) -> Result<(), Status> {
        let mut tasks = Vec::new();
        for (index, queue) in ["limited"; 10].into_iter().chain(["paced"; 3]).enumerate() {
            let key = format!("k{}", self.rng.random_range(0..8));
            let task = job(&self.id(format!("{queue}{index}")), "10");
            tasks.push(TaskSpec { queue: queue.into(), key, ..task });
        }
        self.callers.batch(tasks).await?;
        self.callers.pry(&self.id("paced10")).await;
        Ok(())
    }

    async fn delayed(&mut self) -> Result<(), Status> {
        let (id, due) = (self.id("delayed"), SystemTime::now() + ms(self.rng.random_range(0..900)));
        let not_before = Some(task_spec::NotBefore::RunTime(due.into()));
        let task = spec(&id, "sleep", r#"{"seconds": 0.3}"#);
        self.callers.submit(TaskSpec { not_before, on_finish: "echo".into(), ..task }).await?;
        self.callers.watch(&id).await.map(drop)
    }

    async fn cancelled(&mut self) -> Result<(), Status> {
        let (id, pause) = (self.id("cancelled"), ms(self.rng.random_range(0..400)));
        self.callers.submit(TaskSpec { on_finish: "echo".into(), ..job(&id, "300") }).await?;
        let cancel = async {
            tokio::time::sleep(pause).await;
            self.callers.cancel(&id).await
        };
        tokio::try_join!(self.callers.watch(&id), cancel).map(drop)
    }

    /// A diamond under a parent. If its first step fails, it is retried.
    async fn pipeline(&mut self) -> Result<(), Status> {
        let (parent, first) = (self.id("pipeline"), ["0", "flaky"][self.rng.random_range(0..2)]);
        let step = |name, script, after: &[&str]| TaskSpec {
            parent_id: parent.clone(),
            depends_on: after.iter().map(|other| self.id(other)).collect(),
            ..job(&self.id(name), script)
        };
        let family = vec![
            job(&parent, "0"),
            step("a", first, &[]),
            step("b", "30", &["a"]),
            step("c", "0", &["a"]),
            step("d", "0", &["b", "c"]),
        ];
        self.callers.batch(family.clone()).await?;
        if self.callers.watch(&parent).await? == Some(State::Failed) {
            self.callers.retry(&parent, &family).await?;
            self.callers.watch(&parent).await?;
        }
        Ok(())
    }

    async fn held_group(&mut self) -> Result<(), Status> {
        let group = self.id("group");
        self.callers.submit(TaskSpec { hold: true, ..spec(&group, "group", "") }).await?;
        let child = |index| {
            let id = self.id(format!("child{index}"));
            TaskSpec { parent_id: group.clone(), ..job(&id, "50") }
        };
        self.callers.stream(&(0..8).map(child).collect::<Vec<_>>()).await?;
        match self.rng.random_bool(0.3) {
            true => self.callers.cancel(&group).await?,
            false => self.callers.release(&group).await?,
        }
        self.callers.watch(&group).await.map(drop)
    }

    async fn export(&mut self) -> Result<(), Status> {
        self.callers.submit(spec(&self.id("export"), "export", "")).await
    }
}
