//! A seeded random history that mixes the patterns, with a crash of the leader in the middle.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

const SHARED_LIMIT: usize = 3;
const STEPS: usize = 160;

fn config() -> String {
    format!(
        "queues.vendor.concurrency = {SHARED_LIMIT}
        queues.events = {{ within = 'vendor', ordered = true }}
        queues.mixed = {{ within = 'vendor', keys.a.weight = 3 }}"
    )
}

/// What the callers and the worker did, and were told.
struct History {
    random: StdRng,
    /// The tasks of `events`, in the order of their submits.
    events: Vec<String>,
    /// The tasks that were submitted to `mixed`. Only these spawn, or are retried.
    mixed: Vec<String>,
    /// Each task's expiry, until a Retry or a spawn clears it.
    expiries: BTreeMap<String, SystemTime>,
    /// How many children each spawn must have left, by their label `round`.
    rounds: BTreeMap<String, usize>,
    absorbed: usize,
}

impl History {
    async fn submit(&mut self, node: &Api) {
        let random = &mut self.random;
        let queue = *["events", "mixed"].choose(random).unwrap();
        let ttl = random.random_bool(0.3).then(|| format!("0.{:03}s", random.random_range(5..80)));
        let key = ["a", "b"].choose(random);
        let mut spec: TaskSpec = msg! {
            "kind": "job", "queue": queue, "key": key, "ttl": ttl,
            "priority": random.random_range(0..3), "retry": {"initial_backoff": "0.005s"},
        };
        if queue == "mixed" && random.random_bool(0.7) {
            let key = ["x", "y"].choose(random);
            spec.unique = Some(msg! {"key": key, "replace": random.random_bool(0.5)});
        }
        let reply = node.try_submit(spec).await.unwrap();
        let task = reply.task.unwrap();
        match task.expire_time {
            Some(_) => self.expiries.insert(task.id.clone(), time(task.expire_time)),
            None => self.expiries.remove(&task.id),
        };
        match (reply.duplicate, queue) {
            (true, _) => self.absorbed += 1,
            (false, "events") => self.events.push(task.id),
            (false, _) => self.mixed.push(task.id),
        }
    }

    async fn control(&mut self, node: &Api) {
        let (random, all) = (&mut self.random, [&self.events[..], &self.mixed].concat());
        let (Some(any), Some(mixed)) = (all.choose(random), self.mixed.choose(random)) else {
            return;
        };
        match random.random_range(0..3) {
            0 => drop(node.cancel(any).await),
            1 => drop(node.try_update(msg! {"id": any, "priority": 9}).await.unwrap()),
            _ => match node.try_retry(msg! {"id": mixed}).await {
                Ok(reply) if reply.count == 0 => {}
                Ok(_) => drop(self.expiries.remove(mixed)),
                Err(status) => assert_eq!(status.code(), Code::FailedPrecondition, "{status}"),
            },
        }
    }

    /// Chooses how an attempt ends.
    async fn outcome(&mut self, node: &Api, attempt: &Assignment) -> Report {
        let id = &attempt.task_id;
        if self.mixed.contains(id) && attempt.spawns < 2 && self.random.random_bool(0.4) {
            let round = self.rounds.len().to_string();
            let mut children = jobs(2, msg! {"queue": "mixed", "labels": {"round": round}});
            let refused = self.random.random_bool(0.25);
            if refused {
                children[1].queue = "missing".into();
            }
            let stored = !refused && node.get(id).await.cancel_time.is_none();
            if stored {
                self.expiries.remove(id);
            }
            self.rounds.insert(round, if stored { 2 } else { 0 });
            return spawn(children);
        }
        match self.random.random_range(0..8) {
            0 | 1 => msg! {"failure": {"message": "boom"}},
            2 => msg! {"failure": {"message": "boom", "permanent": true}},
            3 => msg! {"snooze": {"delay": "0.01s"}},
            _ => msg! {"result": {}},
        }
    }

    fn a_spawns_children_exist_all_or_none_once(&self, all: &BTreeMap<String, Task>) {
        for (round, expected) in &self.rounds {
            let specs = all.values().flat_map(|task| &task.spec);
            let children = specs.filter(|spec| spec.labels.get("round") == Some(round));
            assert_eq!(children.count(), *expected, "round {round}");
        }
    }

    fn an_ordered_key_never_overtakes(&self, all: &BTreeMap<String, Task>) {
        let key = |task: &Task| task.spec.as_ref().unwrap().key.clone();
        for (place, later) in self.events.iter().map(|id| &all[id]).enumerate() {
            let earlier = self.events[..place].iter().map(|id| &all[id]);
            for earlier in earlier.filter(|earlier| key(earlier) == key(later)) {
                let waited =
                    later.start_time.is_none() || time(later.start_time) >= time(earlier.end_time);
                assert!(waited, "{later:#?} overtook {earlier:#?}");
            }
        }
    }

    fn nothing_starts_after_its_expiry(&self, all: &BTreeMap<String, Task>) {
        for (id, expiry) in &self.expiries {
            let in_time = all[id].attempts.iter().all(|run| time(run.start_time) <= *expiry);
            assert!(in_time, "{:#?} started after {expiry:?}", all[id]);
        }
    }
}

async fn never_two_unstarted_tasks_with_one_unique_key(node: &Api) {
    let tasks =
        node.list(msg! {"queue": "mixed", "states": ["STATE_WAITING", "STATE_QUEUED"]}).await;
    let unstarted = tasks.iter().filter(|task| task.attempts.is_empty());
    let mut held = BTreeSet::new();
    for unique in unstarted.flat_map(|task| &task.spec.as_ref().unwrap().unique) {
        assert!(held.insert(&unique.key), "{} is held twice in {tasks:#?}", unique.key);
    }
}

on_every_database!(the_five_promises_of_the_patterns_hold_in_a_random_history);
async fn the_five_promises_of_the_patterns_hold_in_a_random_history(db: Database) {
    // Each database plays another history.
    let mut history = History {
        random: StdRng::seed_from_u64(db.product as u64),
        events: Vec::new(),
        mixed: Vec::new(),
        expiries: BTreeMap::new(),
        rounds: BTreeMap::new(),
        absorbed: 0,
    };
    let mut nodes = db.nodes(&config()).await;
    let mut worker = nodes[0].worker("job", 9).await;
    let mut crashed = false;

    for step in 0.. {
        // On a slow machine more tasks expire, and it takes longer to have tried everything.
        if step >= STEPS && crashed && history.absorbed > 0 && !history.rounds.is_empty() {
            break;
        }
        assert!(step < 5 * STEPS, "the history tried too little");
        let node = Api::clone(nodes.choose(&mut history.random).unwrap());
        match history.random.random_range(0..10) {
            0..5 => history.submit(&node).await,
            5 => history.control(&node).await,
            _ => worker.sync().await,
        }
        never_two_unstarted_tasks_with_one_unique_key(&node).await;
        // The worker lags, so that tasks wait for the limit, expire and are absorbed.
        if history.random.random_bool(0.25) {
            continue;
        }
        let Some(attempt) = worker.assignments.pop_front() else { continue };
        let report = history.outcome(&node, &attempt).await;
        worker.report(&attempt, report.clone());
        if step >= STEPS / 2 && !crashed {
            crashed = true;
            let place = leader(&nodes).await;
            nodes[place].restart().await;
            for node in &nodes {
                eventually("a leader", async || {
                    node.try_get_queue(msg! {"name": "vendor"}).await.is_ok()
                })
                .await;
            }
            worker = worker.reconnect(&nodes[0], &[&attempt]).await;
        }
        worker.finish(&attempt, report).await;
    }
    let node = &nodes[0];
    loop {
        tokio::select! {
            attempt = worker.next() => worker.succeed(&attempt, "").await,
            _ = async { tokio::join!(node.drained("events"), node.drained("mixed")) } => break,
        }
    }

    let tasks = node.list(msg! {}).await;
    assert_eq!(
        most_at_once(&tasks),
        SHARED_LIMIT,
        "the shared limit is reached, and never exceeded"
    );
    let all = tasks.into_iter().map(|task| (task.id.clone(), task)).collect();
    history.a_spawns_children_exist_all_or_none_once(&all);
    history.an_ordered_key_never_overtakes(&all);
    history.nothing_starts_after_its_expiry(&all);
}
