//! What one caller does in one go.

use rand::{RngExt, rngs::SmallRng};
use uuid::Uuid;

use super::{callers::Callers, failover::overlaps, *};

pub fn spec(id: &str, kind: &str, payload: &str) -> TaskSpec {
    TaskSpec {
        id: id.into(),
        kind: kind.into(),
        payload: Some(Payload::text(payload, "")),
        // All that a task keeps, so that faults alone fail none and no attempt drops off the record.
        retry: Some(RetryPolicy { max_attempts: 20, ..RetryPolicy::default() }),
        ..TaskSpec::default()
    }
}

pub fn job(id: &str, script: &str) -> TaskSpec {
    spec(id, "job", script)
}

/// A batch of plain tasks, and then one of the stories below.
pub struct Round {
    pub callers: Arc<Callers>,
    pub number: u64,
    pub rng: SmallRng,
}

impl Round {
    pub async fn play(mut self, size: u64) {
        let start = SystemTime::now();
        let played = async {
            self.bulk(size).await?;
            match self.rng.random_range(0..11) {
                0 => self.within_limits().await,
                1 => self.delayed().await,
                2 => self.cancelled().await,
                3 => self.pipeline().await,
                4 => self.held_group().await,
                5 => self.unique().await,
                6 => self.spawning().await,
                7 => self.ordered().await,
                8 => self.expiring().await,
                9 => self.approval().await,
                _ => self.export().await,
            }
        };
        if let Err(status) = played.await {
            let mut history = self.callers.history();
            // A failover may have lost the tasks that it named.
            if !overlaps(&history.lost_times, start..SystemTime::now()) {
                history.surprises.push(format!("round {}: {status}", self.number));
            }
        }
    }

    fn id(&self, name: impl std::fmt::Display) -> String {
        format!("r{:06}-{name}", self.number)
    }

    async fn bulk(&mut self, size: u64) -> Result<(), Status> {
        let mut tasks = vec![job(&self.id("slow"), "300")];
        // As the client libraries choose ids, which the leader need not look up.
        let is_time_ordered = self.number.is_multiple_of(2);
        for index in 1..size {
            let id = if is_time_ordered { Uuid::now_v7().to_string() } else { self.id(index) };
            let task = match self.rng.random_range(0..10) {
                ..3 => job(&id, "0"),
                other => match packages::kinds().get(other - 3) {
                    Some(kind) => spec(&id, kind, "{}"),
                    None => spec(&id, "echo", &id),
                },
            };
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
        let limited = ["limited", "within-limited"].repeat(5);
        for (index, queue) in limited.into_iter().chain(["paced", "within-paced"]).enumerate() {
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
            false => drop(self.callers.release(&group, None).await?),
        }
        self.callers.watch(&group).await.map(drop)
    }

    /// Rounds compete for a few unique keys. A repeat must get the same task, even once it has ended.
    async fn unique(&mut self) -> Result<(), Status> {
        let mode = self.rng.random_range(0..3);
        let unique =
            msg! {"key": format!("u{mode}"), "replace": mode == 1, "until_finished": mode == 2};
        let task = |name| TaskSpec {
            unique: Some(Unique::clone(&unique)),
            ..job(&self.id(name), "30").delay(ms(150))
        };
        let [first, second] = ["unique0", "unique1"].map(task);
        let (_, holder) =
            tokio::try_join!(self.callers.offer(&first), self.callers.offer(&second))?;
        let held = holder.spec.as_ref().and_then(|spec| spec.unique.as_ref());
        expect(held == Some(&unique), format!("{} was absorbed by {holder:?}", second.id))?;
        self.callers.watch(&holder.id).await?;
        let again = self.callers.offer(&second).await?;
        expect(
            again.id == holder.id,
            format!("{} was {} and then {}", second.id, holder.id, again.id),
        )
    }

    async fn spawning(&mut self) -> Result<(), Status> {
        let id = self.id("spawning");
        self.callers.submit(job(&id, "spawn")).await?;
        self.callers.watch(&id).await.map(drop)
    }

    /// Later tasks of a key have every chance to overtake: a higher priority, or a retry before them.
    async fn ordered(&mut self) -> Result<(), Status> {
        let key = format!("k{}", self.rng.random_range(0..6));
        let task = |index| {
            let script = ["0", "10", "stumble"][self.rng.random_range(0..3)];
            let task = job(&self.id(format!("ordered{index}")), script).backoff(ms(30), ms(30));
            task.queue("ordered").key(&key).priority(index)
        };
        let tasks = (0..4).map(task).collect();
        self.callers.batch(tasks).await
    }

    /// Their expiries race a rate limit and a backoff.
    async fn expiring(&mut self) -> Result<(), Status> {
        let task = |(queue, script)| {
            let ttl = ms(self.rng.random_range(1..300)).try_into().unwrap();
            let task = job(&self.id(format!("expiring-{queue}")), script).backoff(ms(100), ms(100));
            TaskSpec { expiry: Some(task_spec::Expiry::Ttl(ttl)), ..task.queue(queue) }
        };
        let tasks = [("paced", "0"), ("limited", "10"), ("default", "stumble")].map(task);
        self.callers.batch(tasks.into()).await
    }

    async fn approval(&mut self) -> Result<(), Status> {
        let id = self.id("approval");
        self.callers.offer(&spec(&id, "echo", "asked").hold()).await?;
        self.callers.update(&msg! {"id": id, "priority": 5}).await?;
        self.callers.release(&id, Some(Payload::text("approved", ""))).await?;
        self.callers.watch(&id).await?;
        let task = self.callers.get(&id).await?;
        let has_both = task.spec.as_ref().is_some_and(|spec| spec.priority == 5)
            && task.outcome == Some(task::Outcome::Result(Payload::text("approved", "")));
        expect(has_both, format!("an Update or a Release was lost: {task:?}"))
    }

    async fn export(&mut self) -> Result<(), Status> {
        self.callers.submit(spec(&self.id("export"), "export", "")).await
    }
}

fn expect(holds: bool, otherwise: String) -> Result<(), Status> {
    holds.then_some(()).ok_or_else(|| Status::internal(otherwise))
}
