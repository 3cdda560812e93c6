//! Kinds, queues and schedules.

use futures::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;

on_every_database!(running_attempts_carry_on_while_their_kinds_change_and_go);
async fn running_attempts_carry_on_while_their_kinds_change_and_go(db: Database) {
    // With no grace, a reload that drained as a shutdown does would interrupt them.
    let file = |kinds: &[String]| format!("shutdown_grace = '0s'\n{}", kinds.concat());
    let mut nodes = nodes(&db, &file(&[])).await;
    let node = nodes.last_mut().unwrap();
    assert_reloaded(node.reload(&file(&[gated("kept", "old", 1), gated("gone", "old", 1)])).await);
    for (id, kind) in [("a", "kept"), ("b", "gone")] {
        node.submit(msg! {"id": id, "kind": kind}).await;
        node.reaches(id, State::Running).await;
    }

    assert_reloaded(node.reload(&file(&[gated("kept", "new", 2)])).await);
    eventually("new slots", async || {
        [slots(node, "kept").await, slots(node, "gone").await] == [2, 0]
    })
    .await;
    for (id, kind) in [("c", "kept"), ("d", "kept"), ("e", "gone")] {
        node.submit(msg! {"id": id, "kind": kind}).await;
    }
    node.barrier().await;
    // The attempt that began before the reload takes one of the two slots.
    assert_eq!(node.queue("default").await.counts, Some(msg! {"running": 3, "queued": 2}));
    for (id, word) in [("a", "old"), ("b", "old"), ("c", "new"), ("d", "new")] {
        assert_eq!(finish(&db, node, id).await, word);
    }
    assert_eq!(node.get("e").await.state(), State::Queued);

    assert_reloaded(node.reload(&file(&[gated("gone", "back", 1)])).await);
    assert_eq!(finish(&db, node, "e").await, "back");
    node.terminate().await;
}

on_every_database!(a_kinds_new_queue_holds_for_streams_that_were_open_and_for_the_next_leader);
async fn a_kinds_new_queue_holds_for_streams_that_were_open_and_for_the_next_leader(db: Database) {
    let mut nodes = nodes(&db, "").await;
    let mut node = nodes.pop().unwrap();
    let (submits, specs) = tokio::sync::mpsc::unbounded_channel();
    let mut answers = Box::pin(node.client.submit_stream(UnboundedReceiverStream::new(specs)));
    let mut stream = async |kind| {
        submits.send(TaskSpec::new(kind)).unwrap();
        within("an answer", answers.next()).await.unwrap().unwrap().id
    };
    let parent = stream("parent").await;
    let mut worker = node.worker("parent", 1).await;
    let attempt = worker.next().await;

    assert_reloaded(node.reload("queues.new = {}\nkinds.job.queue = 'new'").await);
    assert_eq!(node.get(&stream("job").await).await.spec.unwrap().queue, "new");
    worker.finish(&attempt, msg! {"spawn": {"children": [{"kind": "job"}]}}).await;
    assert_eq!(node.list(msg! {"parent_id": parent}).await.remove(0).spec.unwrap().queue, "new");

    if let Some(mut leader) = nodes.pop() {
        assert_eq!(leader.submit(TaskSpec::new("job")).await.spec.unwrap().queue, "default");
        leader.terminate().await;
    }
    assert_eq!(node.submit(TaskSpec::new("job")).await.spec.unwrap().queue, "new");
}

on_every_database!(queues_and_schedules_follow_the_file_and_live_edits_stand);
async fn queues_and_schedules_follow_the_file_and_live_edits_stand(db: Database) {
    let mut nodes = nodes(&db, "queues.old.concurrency = 1").await;
    nodes[0].set_queue("old", msg! {"paused": true}).await;
    let queues = "queues.old.concurrency = 7\nqueues.new = {}\nkinds.job.queue = 'new'\n";
    let schedule = "schedules.often = { cron = '* * * * * *', tasks = [{ kind = 'job' }] }";
    for node in &mut nodes {
        assert_reloaded(node.reload(&format!("{queues}{schedule}")).await);
    }
    let node = nodes.last_mut().unwrap();
    assert_eq!(node.queue("old").await.settings, Some(msg! {"concurrency": 7, "paused": true}));
    node.wait_for_counts("new", |counts| counts.queued > 0).await;

    assert_reloaded(node.reload(queues).await);
    let schedule = node.try_get_schedule(msg! {"name": "often"}).await.unwrap().schedule.unwrap();
    assert_eq!(schedule.status(), ScheduleStatus::Undeclared);
}

#[tokio::test]
async fn the_inbox_follows_a_kinds_new_queue() {
    let db = Database::sqlite();
    let mut node = db.serve("inbox = true").await;
    assert_reloaded(node.reload("inbox = true\nqueues.new = {}\nkinds.job.queue = 'new'").await);
    db.execute(r#"INSERT INTO taskyard_inbox (task) VALUES ('{"kind": "job"}')"#).await;
    node.wait_for_counts("new", |counts| counts.queued == 1).await;
}
