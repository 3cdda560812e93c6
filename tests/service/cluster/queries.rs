//! No kind of commit makes a query for each item.
//!
//! Each test does one thing to [`MANY`] items, and allows far fewer queries than that. The allowance
//! leaves room for upkeep, which goes on meanwhile.

use futures::future::join_all;

use super::*;

const MANY: u64 = 500;
const ALLOWED: u64 = MANY / 8;
/// All but `election`, which goes by time and not by work.
const WORK: &[&str] = &["write", "load", "read"];

/// So long that renewing a lease is no commit of its own.
const CONFIG: &str = "lease = '1h'\n";

async fn assert_few<T>(node: &Node, what: &str, action: impl Future<Output = T>) -> T {
    let before = node.queries(WORK).await;
    let outcome = action.await;
    let made = node.queries(WORK).await - before;
    assert!(made <= ALLOWED, "{what} made {made} queries for {MANY} items");
    outcome
}

async fn assert_few_since_start(node: &Node, what: &str) {
    let made = node.queries(WORK).await;
    assert!(made <= 2 * ALLOWED, "{what} made {made} queries for {MANY} items");
}

/// Restarts a node, so that it must load what it needs.
async fn forget(node: &mut Node) {
    node.terminate().await;
    node.restart().await;
}

fn many<T>(item: impl Fn(u64) -> T) -> Vec<T> {
    (0..MANY).map(item).collect()
}

fn as_the_libraries_choose() -> String {
    uuid::Uuid::now_v7().to_string()
}

on_every_database!(a_time_ordered_id_is_known_to_be_taken_whoever_made_it_and_whenever);
async fn a_time_ordered_id_is_known_to_be_taken_whoever_made_it_and_whenever(db: Database) {
    let mut node = db.serve(CONFIG).await;
    let spec = |id: &str| msg! {"id": id, "kind": "idle", "unique": {"key": "u"}};
    let (holder, alias) = (as_the_libraries_choose(), as_the_libraries_choose());
    let generated = node.submit(TaskSpec::new("idle")).await.id;
    // From a caller whose clock is centuries ahead.
    let ahead = format!("0f{}", &as_the_libraries_choose()[2..]);
    node.batch([spec(&holder), spec(&alias), msg! {"id": ahead, "kind": "idle"}]).await;
    for _ in 0..2 {
        // Until the cache has let go of them.
        for _ in 0..5 {
            node.submit(TaskSpec::new("idle")).await;
        }
        for id in [&holder, &alias, &generated, &ahead] {
            let other = node.try_submit(msg! {"id": id, "kind": "other"}).await;
            assert_eq!(other.unwrap_err().code(), Code::AlreadyExists, "{id}");
        }
        node.kill().await;
        node.restart().await;
    }
}

on_every_database!(a_submit_is_one_round_trip_and_a_chosen_id_adds_one_at_most);
async fn a_submit_is_one_round_trip_and_a_chosen_id_adds_one_at_most(db: Database) {
    const SUBMITS: u64 = 50;
    const UPKEEP: u64 = 10;
    let nodes = db.nodes(CONFIG).await;
    let place = leader(&nodes).await;
    let (leader, receiver) = (&nodes[place], &nodes[(place + 1) % nodes.len()]);
    for (id, loads_allowed) in
        [(String::new as fn() -> String, 0), (as_the_libraries_choose, 0), (unique, SUBMITS)]
    {
        let counts = async || (leader.queries(&["write"]).await, leader.queries(&WORK[1..]).await);
        let before = counts().await;
        for _ in 0..SUBMITS {
            receiver.submit(msg! {"id": id(), "kind": "job", "key": "k"}).await;
        }
        let after = counts().await;
        let (writes, loads) = (after.0 - before.0, after.1 - before.1);
        assert!((SUBMITS..=SUBMITS + UPKEEP).contains(&writes), "{writes} writes");
        assert!(loads <= loads_allowed + UPKEEP, "{loads} loads and reads");
    }
}

on_every_database!(a_watch_that_follows_a_submit_needs_no_read);
async fn a_watch_that_follows_a_submit_needs_no_read(db: Database) {
    const SUBMITS: u64 = 40;
    let node = db.serve(CONFIG).await;
    let before = node.queries(&["read"]).await;
    for _ in 0..SUBMITS {
        let id = node.client.submit(TaskSpec::new("idle")).await.unwrap().id;
        let mut watch = node.try_watch(msg! {"id": id}).await.unwrap();
        assert_eq!(next(&mut watch).await.task.unwrap().wait_reason(), WaitReason::NoWorker);
    }
    let reads = node.queries(&["read"]).await - before;
    assert!(reads < SUBMITS / 2, "{reads} reads");
}

on_server_databases!(the_counter_of_queries_agrees_with_the_wire);
async fn the_counter_of_queries_agrees_with_the_wire(db: Database) {
    const SUBMITS: u64 = 100;
    let (proxied, proxy) = db.behind_proxy().await;
    let node = proxied.serve(CONFIG).await;
    node.submit(TaskSpec::new("job")).await;
    let all = ["write", "load", "read", "election"];

    let (counted, written) = (node.queries(&all).await, node.queries(&["write"]).await);
    let (requests, commits) = (proxy.count(""), proxy.count(COMMIT_MARK));
    for _ in 0..SUBMITS {
        node.submit(TaskSpec::new("job")).await;
    }
    let (requests, commits) = (requests(), commits());
    let counted = node.queries(&all).await - counted;
    let written = node.queries(&["write"]).await - written;
    // A BEGIN, a COMMIT or a ping that went uncounted would add one for each submit.
    assert!(requests <= counted + SUBMITS / 4, "{requests} requests, of which {counted} counted");
    assert!(commits >= SUBMITS && commits.abs_diff(written) <= 10, "{commits} and {written}");
}

on_every_database!(batches_take_few_queries);
async fn batches_take_few_queries(db: Database) {
    let mut node = db.serve(CONFIG).await;
    assert_few(&node, "a batch", node.batch(many(|_| TaskSpec::new("idle")))).await;
    let chosen =
        many(|n| msg! {"id": format!("t{n}"), "kind": "idle", "labels": {"n": n.to_string()}});
    assert_few(&node, "chosen ids", node.batch(chosen.clone())).await;
    let unique = many(|n| msg! {"kind": "idle", "unique": {"key": n.to_string()}});
    assert_few(&node, "unique keys", node.batch(unique.clone())).await;

    forget(&mut node).await;
    assert_few(&node, "repeated ids", node.batch(chosen)).await;
    assert_few(&node, "repeated unique keys", node.batch(unique)).await;
    let dependents = many(|n| msg! {"kind": "idle", "depends_on": [format!("t{n}")]});
    assert_few(&node, "dependents", node.batch(dependents)).await;
    let listed = assert_few(&node, "a list", node.list(msg! {})).await;
    assert_eq!(listed.len() as u64, 4 * MANY);
}

on_every_database!(starts_and_reports_take_few_queries);
async fn starts_and_reports_take_few_queries(db: Database) {
    let mut node = db.serve(CONFIG).await;
    let pipeline = |n| {
        let (parent, first) = (format!("p{n}"), format!("a{n}"));
        [
            msg! {"id": parent, "kind": "group"},
            msg! {"id": first, "kind": "job", "parent_id": parent, "on_finish": "idle"},
            msg! {"kind": "idle", "parent_id": parent, "depends_on": [first]},
        ]
    };
    node.batch(many(pipeline).concat()).await;
    forget(&mut node).await;

    let (worker, attempts) = assert_few(&node, "starts", async {
        let mut worker = node.worker("job", MANY as u32).await;
        let attempts = worker.take(MANY as usize).await;
        (worker, attempts)
    })
    .await;
    forget(&mut node).await;
    let worker = worker.reconnect(&node, &attempts.iter().collect::<Vec<_>>()).await;
    let report = |attempt: &Assignment| -> Report {
        msg! {"attempt_id": attempt.attempt_id, "log": "line\n", "result": {"text": "done"}}
    };
    assert_few(&node, "reports", async {
        worker.send(WorkRequest { reports: attempts.iter().map(report).collect(), ..msg! {} });
        node.wait_for_counts("default", |counts| counts.queued == 2 * MANY).await;
    })
    .await;
}

/// Cancels, retries and deletes tasks, each time with nothing in memory.
async fn controls_take_few_queries(db: Database, specs: Vec<TaskSpec>, [first, last]: [&str; 2]) {
    let mut node = db.serve(CONFIG).await;
    let total = node.batch(specs).await.len() as u64;
    let cancel = async |node: &Node| {
        node.cancel(first).await;
        node.drained("default").await;
    };
    forget(&mut node).await;
    assert_few(&node, "a cancel", cancel(&node)).await;

    forget(&mut node).await;
    let dry_run = node.try_retry(msg! {"id": last, "dry_run": true});
    assert_few(&node, "a dry run", dry_run).await.unwrap();
    forget(&mut node).await;
    assert_few(&node, "a retry", async {
        node.retry(last).await;
        node.wait_for_counts("default", |counts| counts.waiting + counts.queued == total).await;
    })
    .await;
    cancel(&node).await;

    forget(&mut node).await;
    assert_few(&node, "a delete", async {
        node.try_delete(msg! {"filter": {"queue": "default"}}).await.unwrap();
        node.wait_for_counts("default", |counts| *counts == msg! {}).await;
    })
    .await;
}

on_every_database!(controlling_a_wide_group_takes_few_queries);
async fn controlling_a_wide_group_takes_few_queries(db: Database) {
    let mut specs = many(|_| msg! {"kind": "idle", "parent_id": "group"});
    specs.insert(0, msg! {"id": "group", "kind": "group"});
    controls_take_few_queries(db, specs, ["group", "group"]).await;
}

on_every_database!(controlling_a_long_chain_takes_few_queries);
async fn controlling_a_long_chain_takes_few_queries(db: Database) {
    let link =
        |n| msg! {"id": format!("t{}", n + 1), "kind": "idle", "depends_on": [format!("t{n}")]};
    let specs = [vec![msg! {"id": "t0", "kind": "idle"}], many(link)].concat();
    controls_take_few_queries(db, specs, ["t0", &format!("t{MANY}")]).await;
}

on_every_database!(controlling_a_deep_nest_takes_few_queries);
async fn controlling_a_deep_nest_takes_few_queries(db: Database) {
    let level =
        |n| msg! {"id": format!("t{}", n + 1), "kind": "idle", "parent_id": format!("t{n}")};
    let specs = [vec![msg! {"id": "t0", "kind": "idle"}], many(level)].concat();
    controls_take_few_queries(db, specs, ["t0", "t0"]).await;
}

on_every_database!(controls_by_filter_take_few_queries);
async fn controls_by_filter_take_few_queries(db: Database) {
    let mut node = db.serve(CONFIG).await;
    node.batch(many(|n| msg! {"kind": "idle", "key": n.to_string()})).await;
    let filter = serde_json::json!({"kind": "idle"});
    forget(&mut node).await;
    let update = node.try_update(msg! {"filter": filter, "priority": 1});
    assert_eq!(assert_few(&node, "an update", update).await.unwrap().count, MANY);
    forget(&mut node).await;
    let cancel = node.try_cancel(msg! {"filter": filter});
    assert_eq!(assert_few(&node, "a cancel", cancel).await.unwrap().count, MANY);
    forget(&mut node).await;
    let retry = node.try_retry(msg! {"filter": filter});
    assert_eq!(assert_few(&node, "a retry", retry).await.unwrap().count, MANY);
}

on_every_database!(deleting_a_group_whose_children_have_dependents_takes_few_queries);
async fn deleting_a_group_whose_children_have_dependents_takes_few_queries(db: Database) {
    let mut node = db.serve(CONFIG).await;
    let group = msg! {"id": "group", "kind": "group"};
    node.batch([vec![group], two_step_pipelines("group")].concat()).await;
    node.finished("group").await;
    forget(&mut node).await;
    assert_few(&node, "a delete", async {
        node.try_delete(msg! {"id": "group"}).await.unwrap();
        node.wait_for_counts("default", |counts| *counts == msg! {}).await;
    })
    .await;
}

fn two_step_pipelines(parent: &str) -> Vec<TaskSpec> {
    let pipeline = |n| {
        let first = format!("t{n}");
        [
            msg! {"id": first, "kind": "group", "parent_id": parent},
            msg! {"kind": "group", "parent_id": parent, "depends_on": [first]},
        ]
    };
    many(pipeline).concat()
}

on_every_database!(retention_takes_few_queries);
async fn retention_takes_few_queries(db: Database) {
    let mut node = db.serve(CONFIG).await;
    node.batch(two_step_pipelines("")).await;
    node.drained("default").await;
    forget(&mut node).await;
    assert_few(&node, "retention", async {
        node.set_queue("default", msg! {"retention": "0.001s"}).await;
        node.wait_for_counts("default", |counts| *counts == msg! {}).await;
    })
    .await;
}

on_every_database!(delays_that_end_together_take_few_queries);
async fn delays_that_end_together_take_few_queries(db: Database) {
    let node = db.serve(CONFIG).await;
    assert_few(&node, "delays", async {
        node.batch(many(|_| msg! {"kind": "idle", "delay": "0.5s"})).await;
        node.wait_for_counts("default", |counts| counts.queued == MANY).await;
    })
    .await;
}

on_every_database!(schedules_that_are_due_together_take_few_queries);
async fn schedules_that_are_due_together_take_few_queries(db: Database) {
    let schedule =
        |n| format!("s{n} = {{ cron = '* * * * * *', tasks = [{{ kind = 'idle' }}] }}\n");
    let mut node = db.serve(&format!("{CONFIG}[schedules]\n{}", many(schedule).concat())).await;
    node.wait_for_counts("default", |counts| counts.queued == MANY).await;
    assert_few_since_start(&node, "declaring and firing").await;

    // Each must now look at its last firing, to learn that it may fire again.
    forget(&mut node).await;
    node.try_cancel(msg! {"filter": {"kind": "group"}}).await.unwrap();
    node.wait_for_counts("default", |it| it.queued == MANY && it.cancelled == 2 * MANY).await;
    assert_few_since_start(&node, "firing again").await;
}

on_every_database!(a_start_with_many_queues_and_kinds_takes_few_queries);
async fn a_start_with_many_queues_and_kinds_takes_few_queries(db: Database) {
    let queues = many(|n| format!("[queues.q{n}]\n")).concat();
    let mut node = db.serve(&format!("{CONFIG}{queues}")).await;
    node.batch(many(|n| msg! {"kind": format!("k{n}"), "queue": format!("q{n}")})).await;
    node.batch(many(|n| msg! {"kind": "group", "queue": format!("q{n}")})).await;
    forget(&mut node).await;
    assert_eq!(node.queue("q7").await.counts, Some(msg! {"queued": 1, "succeeded": 1}));
    node.try_list_queues(msg! {"page_size": 1000}).await.unwrap();
    // Time enough for retention to have looked at every queue.
    node.run(msg! {"kind": "echo", "delay": "1s"}).await;
    assert_few_since_start(&node, "a start").await;
}

on_every_database!(queues_and_workers_that_are_idle_cost_no_queries);
async fn queues_and_workers_that_are_idle_cost_no_queries(db: Database) {
    let queue = |n| format!("q{n} = {{ rate = {{ limit = 1, per = '1h' }} }}\n");
    let node = db.serve(&format!("{CONFIG}[queues]\n{}", many(queue).concat())).await;
    node.batch(many(|n| vec![msg! {"kind": "job", "queue": format!("q{n}")}; 2]).concat()).await;
    let mut busy = node.worker("job", MANY as u32).await;
    busy.take(MANY as usize).await;
    let _idle = join_all((0..50).map(|_| node.worker("job", 1))).await;
    assert_few(&node, "unrelated tasks", async {
        for _ in 0..5 {
            node.run(TaskSpec::new("echo")).await;
        }
    })
    .await;
}

on_every_database!(changing_the_rate_of_many_keys_takes_few_queries);
async fn changing_the_rate_of_many_keys_takes_few_queries(db: Database) {
    let config = format!("{CONFIG}[queues.default]\nkey_rate = {{ limit = 1, per = '1h' }}");
    let node = db.serve(&config).await;
    node.batch(many(|n| vec![msg! {"kind": "job", "key": n.to_string()}; 2]).concat()).await;
    let mut worker = node.worker("job", 2 * MANY as u32).await;
    worker.take(MANY as usize).await;
    worker.assert_idle().await;
    assert_few(&node, "a new rate", async {
        node.set_queue("default", msg! {"key_rate": {"limit": 100}}).await;
        worker.take(MANY as usize).await;
    })
    .await;
}
