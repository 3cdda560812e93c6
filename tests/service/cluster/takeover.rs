//! A leader goes, and callers of the other nodes hardly notice.

use std::cell::Cell;

use futures::future::{Either, join_all};
use rustix::process::Signal;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;

on_server_databases!(callers_carry_on_when_the_leader_is_killed);
async fn callers_carry_on_when_the_leader_is_killed(db: Database) {
    callers_carry_on(db, Signal::KILL).await;
}

on_server_databases!(callers_carry_on_when_the_leader_freezes);
async fn callers_carry_on_when_the_leader_freezes(db: Database) {
    callers_carry_on(db, Signal::STOP).await;
}

on_server_databases!(callers_carry_on_when_the_leader_stops);
async fn callers_carry_on_when_the_leader_stops(db: Database) {
    callers_carry_on(db, Signal::TERM).await;
}

/// No call may fail, and since the server makes the ids a repeated submit would show as a double.
async fn callers_carry_on(db: Database, signal: Signal) {
    let [leader, a, b] = db.in_turn([""; 3]).await;
    let (submitted, done) = (Cell::new(0), Cell::new(false));
    let caller = async |node: &Node| {
        while !done.get() {
            let task = node.submit(TaskSpec::new("idle")).await;
            node.batch(vec![TaskSpec::new("idle"); 2]).await;
            node.get(&task.id).await;
            submitted.set(submitted.get() + 3);
        }
    };
    let more = async || {
        let target = submitted.get() + 60;
        eventually("more submits", async || submitted.get() >= target).await;
    };
    tokio::join!(join_all([&a, &b].repeat(4).into_iter().map(caller)), async {
        more().await;
        leader.signal(signal);
        eventually("a successor", async || a.leads().await || b.leads().await).await;
        more().await;
        done.set(true);
    });
    assert_eq!(a.list(msg! {}).await.len(), submitted.get());
    assert_eq!(b.queue("default").await.counts, Some(msg! {"queued": submitted.get()}));
}

on_server_databases!(watches_and_attempts_outlast_a_killed_leader);
async fn watches_and_attempts_outlast_a_killed_leader(db: Database) {
    let nodes = db.in_turn([""; 3]).await;
    streams_outlast(&nodes, || nodes[0].signal(Signal::KILL)).await;
}

on_server_databases!(watches_and_attempts_outlast_a_frozen_leader);
async fn watches_and_attempts_outlast_a_frozen_leader(db: Database) {
    let nodes = db.in_turn([""; 3]).await;
    streams_outlast(&nodes, || nodes[0].freeze()).await;
}

on_server_databases!(watches_and_attempts_outlast_a_leader_that_loses_its_database);
async fn watches_and_attempts_outlast_a_leader_that_loses_its_database(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let nodes = [proxied.serve("").await, db.serve("").await, db.serve("").await];
    streams_outlast(&nodes, || proxy.black_hole()).await;
}

/// Opens every sort of stream on both followers, of which one will lead and one will not.
async fn streams_outlast(nodes: &[Node; 3], fault: impl Fn()) {
    let barrier = tokio::sync::Barrier::new(2);
    let through = async |node: &Node, id: &str| {
        node.set_queue(id, msg! {}).await;
        let mut worker = node.worker(id, 1).await;
        let request = msg! {"task": {"id": id, "kind": id, "queue": id}};
        let submit_and_watch = node.try_submit_and_watch(request).await.unwrap();
        let attempt = worker.next().await;
        let watch = node.try_watch(msg! {"id": id}).await.unwrap();
        let mut many = node.try_watch_many(msg! {"filter": {"queue": id}}).await.unwrap();
        let mut queue = node.try_watch_queue(msg! {"name": id}).await.unwrap();
        let mut log = node.try_read_log(msg! {"id": id, "follow": true}).await.unwrap();
        let api = Api::clone(node);
        let request = msg! {"id": id, "wait": "60s"};
        let get = tokio::spawn(async move { api.try_get(request).await });

        let (producer, specs) = tokio::sync::mpsc::unbounded_channel();
        producer.send(msg! {"task": {"kind": "idle"}}).unwrap();
        let submits = node.client.tasks().submit_stream(UnboundedReceiverStream::new(specs)).await;
        let mut submits = submits.unwrap().into_inner();
        next(&mut submits).await;
        worker.report(&attempt, msg! {"log": "before\n"});
        while next(&mut log).await.text.is_empty() {}

        if barrier.wait().await.is_leader() {
            fault();
        }
        assert_eq!(worker.ended().await.code(), Code::Unavailable);
        assert_eq!(rest(submits).await.unwrap_err().code(), Code::Unavailable);
        leader(&nodes[1..]).await;
        repeated(async || node.try_get(msg! {"id": id}).await).await.unwrap();
        let mut worker = worker.reconnect(node, &[&attempt]).await;
        worker.finish(&attempt, msg! {"log": "after\n", "result": {"text": "done"}}).await;

        let task = get.await.unwrap().unwrap().task.unwrap();
        assert_eq!((result(&task), task.attempts.len()), ("done", 1));
        let watched = rest(watch).await.unwrap().into_iter().map(|it| it.task);
        let submitted = rest(submit_and_watch).await.unwrap().into_iter().map(|it| it.task);
        for seen in [watched.flatten().collect::<Vec<_>>(), submitted.flatten().collect()] {
            assert!(seen.is_sorted_by_key(|it| it.revision));
            assert_eq!(seen.last().unwrap().revision, task.revision);
        }
        while !next(&mut many).await.tasks.iter().any(|it| it.revision == task.revision) {}
        while next(&mut queue).await.queue.unwrap().counts != Some(msg! {"succeeded": 1}) {}
        let logged: String = rest(log).await.unwrap().into_iter().map(|part| part.text).collect();
        assert_eq!(logged, "after\n");
    };
    tokio::join!(through(&nodes[1], "one"), through(&nodes[2], "two"));
}

on_server_databases!(a_handler_on_a_surviving_node_keeps_its_attempt);
async fn a_handler_on_a_surviving_node_keeps_its_attempt(db: Database) {
    let config = "lease = '4s'\n[kinds.gated]\n\
                  command = ['timeout', '60', 'sh', '-c', 'until [ -e gate ]; do sleep 0.05; done']";
    let [mut leader, follower] = db.in_turn(["lease = '4s'", config]).await;
    follower.submit(msg! {"id": "a", "kind": "gated"}).await;
    follower.reaches("a", State::Running).await;
    leader.kill().await;
    takes_over(&follower).await;
    // By its end every lease from before the takeover has run out.
    follower.run(msg! {"kind": "group", "delay": "5s"}).await;
    std::fs::write(db.dir().join("gate"), "").unwrap();
    assert_eq!(attempt_failures(&follower.finished("a").await), [None]);
}

on_server_databases!(a_deposed_leader_writes_nothing_and_shows_nothing_stale);
async fn a_deposed_leader_writes_nothing_and_shows_nothing_stale(db: Database) {
    let config = "[queues.default]\nconcurrency = 1\npaused = true";
    let [old, new] = db.in_turn([config, config]).await;
    old.batch([job("cancelled"), job("running")]).await;
    let mut old_worker = old.worker("job", 9).await;
    old.freeze();
    takes_over(&new).await;
    new.cancel("cancelled").await;
    new.set_queue("default", msg! {"paused": false}).await;
    let mut worker = new.worker("job", 9).await;
    let attempt = worker.assigned("running").await;

    // These wait in its socket, so it meets them before it can have learned of its successor.
    // By what it remembers, the first would start the task that was cancelled.
    let resume = || msg! {"name": "default", "settings": {"paused": false}};
    let (resumed, task, queue, ()) = tokio::join!(
        repeated(async || old.try_update_queue(resume()).await),
        repeated(async || old.try_get(msg! {"id": "cancelled"}).await),
        repeated(async || old.try_get_queue(msg! {"name": "default"}).await),
        async {
            tokio::time::sleep(ms(100)).await;
            old.thaw();
        }
    );
    let counts = Some(msg! {"running": 1, "cancelled": 1});
    assert_eq!(resumed.unwrap().queue.unwrap().counts, counts);
    assert_eq!(queue.unwrap().queue.unwrap().counts, counts);
    assert_eq!(task.unwrap().task.unwrap().state(), State::Cancelled);
    assert_eq!(old_worker.ended().await.code(), Code::Unavailable);
    assert_eq!(old_worker.assignments, []);
    assert!(new.leads().await && !old.leads().await);

    worker.succeed(&attempt, "").await;
    let stored = db.select(&["id", "state", "attempt"], "taskyard_tasks ORDER BY id").await;
    assert_eq!(stored[0][..2], ["cancelled", "cancelled"]);
    assert_eq!(stored[1], ["running", "succeeded", "1"]);
}

on_server_databases!(a_leader_without_its_database_stops_answering_from_memory);
async fn a_leader_without_its_database_stops_answering_from_memory(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let (old, new) = (proxied.serve("").await, db.serve("").await);
    old.submit(job("a")).await;
    proxy.black_hole();
    takes_over(&new).await;
    new.cancel("a").await;

    match old.try_get_queue(msg! {"name": "default"}).await {
        Ok(reply) => assert_eq!(reply.queue.unwrap().counts, Some(msg! {"cancelled": 1})),
        Err(status) => assert_eq!(status.code(), Code::Unavailable),
    }
    proxy.restore();
    old.becomes_ready(true).await;
    assert_eq!(old.get("a").await.state(), State::Cancelled);
    assert!(new.leads().await && !old.leads().await);
}

on_server_databases!(a_commit_whose_reply_is_lost_is_stored_once);
async fn a_commit_whose_reply_is_lost_is_stored_once(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let [_leader, follower] = proxied.in_turn(["", ""]).await;
    for (stored, is_delivered) in (1..).zip([true, false, true]) {
        let spec: TaskSpec = msg! {"id": format!("t{stored}"), "kind": "job"};
        // Straight after a commit no heartbeat is due, so the trap catches the submit.
        follower.barrier().await;
        let sprung = match is_delivered {
            true => Either::Left(proxy.cut_after(COMMIT_MARK)),
            false => Either::Right(proxy.cut_before(COMMIT_MARK)),
        };
        repeated(async || follower.try_submit(spec.clone()).await).await.unwrap();
        sprung.await;
        let queue = repeated(async || follower.try_get_queue(msg! {"name": "default"}).await).await;
        assert_eq!(queue.unwrap().queue.unwrap().counts, Some(msg! {"queued": stored}));
        assert_eq!(db.count("taskyard_tasks").await, stored);
    }
}

on_server_databases!(a_dead_leaders_commit_that_arrives_after_the_takeover_is_refused);
async fn a_dead_leaders_commit_that_arrives_after_the_takeover_is_refused(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let (mut old, new) = (proxied.serve("").await, db.serve("").await);
    old.submit(TaskSpec::new("early")).await;
    let caught = proxy.hold(COMMIT_MARK, ms(7_000));
    tokio::select! {
        reply = old.try_submit(TaskSpec::new("late")) => panic!("answered uncommitted: {reply:?}"),
        () = caught => {}
    }
    let after_arrival = rfc3339(SystemTime::now() + ms(7_500));
    old.kill().await;
    takes_over(&new).await;
    new.run(msg! {"kind": "group", "run_time": after_arrival}).await;
    assert_eq!(db.column("kind", "taskyard_tasks ORDER BY kind").await, ["early", "group"]);
}
