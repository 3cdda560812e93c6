//! Watch and WatchMany.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use tonic::Streaming;

use super::*;

on_every_database!(a_watch_shows_each_step_and_ends_with_the_task);
async fn a_watch_shows_each_step_and_ends_with_the_task(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "a", "kind": "job", "hold": true, "payload": {"text": "in"}}).await;
    let mut stream = node.try_watch(msg! {"id": "a"}).await.unwrap();
    let mut revision = 0;
    let mut step = async || {
        let task = next(&mut stream).await.task.unwrap();
        assert!(task.revision > std::mem::replace(&mut revision, task.revision));
        assert_eq!(task.spec.as_ref().unwrap().payload, None);
        task
    };

    assert_eq!(standing(&step().await), (State::Waiting, WaitReason::Held));
    node.release("a").await;
    assert_eq!(standing(&step().await), (State::Queued, WaitReason::NoWorker));
    let mut worker = node.worker("job", 1).await;
    assert_eq!(step().await.state(), State::Running);
    let attempt = worker.next().await;
    worker.report(&attempt, msg! {"progress": {"done": 1, "total": 2, "message": "half"}});
    assert_eq!(step().await.progress, Some(msg! {"done": 1, "total": 2, "message": "half"}));
    worker.succeed(&attempt, "out").await;
    let last = step().await;
    assert_eq!(result(&last), "out");
    assert_eq!(rest(stream).await.unwrap(), []);

    let late = node.try_watch(msg! {"id": "a"}).await.unwrap();
    assert_eq!(rest(late).await.unwrap(), [WatchResponse { task: Some(last) }]);
}

on_every_database!(a_slow_reader_never_skips_a_final_state);
async fn a_slow_reader_never_skips_a_final_state(db: Database) {
    let node = db.serve("").await;
    let labels = (0..32).map(|name| (format!("{name:255}"), "x".repeat(255))).collect();
    node.submit(TaskSpec { labels, ..job("a") }).await;
    let stream = Api::slow(node.address).try_watch(msg! {"id": "a"}).await.unwrap();
    // Revisions enough to fill what the server buffers for one stream.
    let mut worker = node.worker("job", 1).await;
    for _ in 0..8 {
        let attempt = worker.next().await;
        worker.finish(&attempt, msg! {"snooze": {}}).await;
    }
    let attempt = worker.next().await;
    node.cancel("a").await;
    worker.fail(&attempt).await;
    drop(worker);
    node.retry("a").await;
    let _worker = eager_worker(&[&node], 1);
    node.finished("a").await;
    let last = rest(stream).await.unwrap().pop().unwrap();
    assert_eq!(last.task.unwrap().state(), State::Cancelled);
}

on_every_database!(a_reader_that_stops_holds_no_database_connection);
async fn a_reader_that_stops_holds_no_database_connection(db: Database) {
    let node = db.serve("").await;
    // The opening set takes a query for each kind, and each answer is more than the window.
    let title = "x".repeat(255);
    node.batch((0..20).map(|kind| msg! {"kind": format!("kind-{kind}"), "title": title})).await;
    node.try_cancel(msg! {"filter": {"queue": "default"}}).await.unwrap();
    let (slow, mut stopped) = (Api::slow(node.address), Vec::new());
    for _ in 0..50 {
        let request = msg! {"finished_since": "2020-01-01T00:00:00Z"};
        stopped.push(slow.try_watch_many(request).await.unwrap());
        assert_eq!(node.list(msg! {}).await.len(), 20);
    }
}

on_every_database!(quiet_streams_keep_sending);
async fn quiet_streams_keep_sending(db: Database) {
    let node = db.serve("keepalive = '100ms'").await;
    let revision = node.submit(job("a")).await.revision;
    let mut one = node.try_watch(msg! {"id": "a"}).await.unwrap();
    let mut many = node.try_watch_many(msg! {"filter": {"kind": "other"}}).await.unwrap();
    let mut queue = node.try_watch_queue(msg! {"name": "default"}).await.unwrap();
    let mut log = node.try_read_log(msg! {"id": "a", "follow": true}).await.unwrap();
    // At the default of 20 seconds, these would not all come in time.
    within("repeats", async {
        for _ in 0..5 {
            assert_eq!(next(&mut one).await.task.unwrap().revision, revision);
            assert_eq!(next(&mut many).await.tasks, []);
            assert_eq!(next(&mut queue).await.queue.unwrap().name, "default");
            assert_eq!(next(&mut log).await.text, "");
        }
    })
    .await;
}

on_every_database!(a_flood_of_progress_makes_few_writes_and_keeps_the_newest);
async fn a_flood_of_progress_makes_few_writes_and_keeps_the_newest(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = worker.next().await;
    let began = std::time::Instant::now();
    for done in 1..=10_000 {
        let progress = Some(Progress { done, ..Progress::default() });
        worker.report(&attempt, Report { progress, ..Report::default() });
        if done % 100 == 0 {
            tokio::time::sleep(ms(2)).await;
        }
    }
    let task = node.wait_for("a", |task| task.progress == Some(msg! {"done": 10_000})).await;
    assert!(u128::from(task.revision) <= 5 + began.elapsed().as_millis() / 50, "{task:#?}");
}

on_every_database!(a_watch_never_goes_backwards_or_misses_the_end);
async fn a_watch_never_goes_backwards_or_misses_the_end(db: Database) {
    let nodes = db.nodes("").await;
    let (producer, watcher) = (&nodes[0], nodes.last().unwrap());
    let _worker = eager_worker(&[&nodes[nodes.len() / 2]], 200);
    let _never_read = Api::new(watcher.address).try_watch_many(msg! {}).await.unwrap();

    let watch = async |id: String| {
        let stream = watcher.try_watch(WatchRequest { id }).await.unwrap();
        let tasks: Vec<_> = rest(stream).await.unwrap().into_iter().flat_map(|m| m.task).collect();
        assert!(tasks.is_sorted_by_key(|task| task.revision), "{tasks:#?}");
        let end = tasks.iter().position(|task| task.state().is_final());
        assert_eq!(end, Some(tasks.len() - 1), "{tasks:#?}");
    };
    let batches = stream::repeat(jobs(50, msg! {})).take(200).then(|specs| producer.batch(specs));
    batches.flat_map(stream::iter).for_each_concurrent(100, watch).await;
    assert_eq!(watcher.drained("default").await, msg! {"succeeded": 10_000});
}

/// What a reader of WatchMany knows.
struct View {
    stream: Streaming<WatchManyResponse>,
    tasks: BTreeMap<String, Task>,
    resume_time: Option<prost_types::Timestamp>,
}

impl View {
    /// Reads the opening set.
    async fn open(node: &Api, request: WatchManyRequest) -> Self {
        let stream = node.try_watch_many(request).await.unwrap();
        let mut view = View { stream, tasks: BTreeMap::new(), resume_time: None };
        view.read_until(|view| view.resume_time.is_some()).await;
        view
    }

    async fn read_until(&mut self, wanted: impl Fn(&Self) -> bool) {
        while !wanted(self) {
            let message = next(&mut self.stream).await;
            self.resume_time = message.resume_time.or(self.resume_time);
            for task in message.tasks {
                if self.tasks.get(&task.id).is_none_or(|known| known.revision < task.revision) {
                    self.tasks.insert(task.id.clone(), task);
                }
            }
        }
    }

    fn has(&self, id: &str, state: State) -> bool {
        self.tasks.get(id).is_some_and(|task| task.state() == state)
    }
}

on_every_database!(watch_many_opens_with_unfinished_tasks_and_follows_its_filter);
async fn watch_many_opens_with_unfinished_tasks_and_follows_its_filter(db: Database) {
    let nodes = db.nodes("").await;
    let (node, other) = (&nodes[0], nodes.last().unwrap());
    let mine =
        |id, kind| msg! {"id": id, "kind": kind, "labels": {"user": "1"}, "payload": {"text": "x"}};
    node.run(mine("finished", "echo")).await;
    node.batch([mine("open", "job"), job("foreign")]).await;

    let mut view = View::open(other, msg! {"filter": {"labels": {"user": "1"}}}).await;
    assert!(view.tasks.keys().eq(["open"]), "{:?}", view.tasks.keys());
    node.cancel("foreign").await;
    node.cancel("open").await;
    node.submit(mine("new", "echo")).await;
    view.read_until(|view| view.has("open", State::Cancelled) && view.has("new", State::Succeeded))
        .await;
    assert!(view.tasks.keys().eq(["new", "open"]));
    let new = &view.tasks["new"];
    assert_eq!((&new.outcome, &new.spec.as_ref().unwrap().payload), (&None, &None));
}

on_every_database!(watch_many_resumes_on_any_node_and_misses_nothing);
async fn watch_many_resumes_on_any_node_and_misses_nothing(db: Database) {
    let nodes = db.nodes("").await;
    let mut submitted = nodes[0].batch(jobs(1500, msg! {})).await;
    let mut view = View::open(&nodes[0], msg! {}).await;
    assert_eq!(view.tasks.len(), 1500);

    let _worker = eager_worker(&[nodes.last().unwrap()], 100);
    view.read_until(|view| view.has(&submitted[100], State::Succeeded)).await;
    submitted.extend(nodes[0].batch(jobs(10, msg! {})).await);
    nodes[0].drained("default").await;

    let request = WatchManyRequest { filter: None, finished_since: view.resume_time };
    let resumed = View::open(&nodes[nodes.len() / 2], request).await;
    for id in submitted {
        assert!(view.has(&id, State::Succeeded) || resumed.has(&id, State::Succeeded), "{id}");
    }
}

#[tokio::test]
async fn a_reader_that_falls_too_far_behind_is_told_so() {
    let node = Database::sqlite().serve("").await;
    let unread = node.try_watch_many(msg! {}).await.unwrap();
    let labels = (0..32).map(|n| (format!("{n:x>255}"), "x".repeat(255))).collect();
    let heavy = jobs(500, TaskSpec { labels, ..msg! {} });
    for _ in 0..10 {
        node.batch(heavy.clone()).await;
    }
    refused(rest(unread).await.map(drop), Code::Aborted, "FELL_BEHIND");
}

on_every_database!(watch_many_resumes_with_the_last_counts_of_a_cancelled_parent);
async fn watch_many_resumes_with_the_last_counts_of_a_cancelled_parent(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.batch([job("parent"), job_under("child", "parent")]).await;
    let attempt = worker.next().await;
    node.cancel("parent").await;
    node.submit(msg! {"kind": "idle"}).await;
    let finished_since = View::open(&node, msg! {}).await.resume_time;

    worker.fail(&attempt).await;
    let resumed = View::open(&node, WatchManyRequest { filter: None, finished_since }).await;
    assert_eq!(resumed.tasks["parent"].children, Some(msg! {"cancelled": 1}));
}

on_every_database!(watch_many_sends_an_end_that_a_retry_follows_at_once);
async fn watch_many_sends_an_end_that_a_retry_follows_at_once(db: Database) {
    let node = db.serve("").await;
    node.submit(job("a")).await;
    let mut stream = node.try_watch_many(msg! {}).await.unwrap();
    while next(&mut stream).await.resume_time.is_none() {}
    for _ in 0..10 {
        node.cancel("a").await;
        node.retry("a").await;
    }
    let mut ends = 0;
    while ends < 10 {
        let tasks = next(&mut stream).await.tasks;
        ends += tasks.iter().filter(|task| task.state() == State::Cancelled).count();
    }
}
