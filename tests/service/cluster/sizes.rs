//! Work of any size is done in bounded pieces, and holds up nothing else.

use futures::future::join_all;

use super::*;

#[tokio::test]
async fn thousands_of_kinds_in_one_queue_all_start() {
    const KINDS_EACH: usize = 1_000;
    let node = Database::sqlite().serve("lease = '1h'").await;
    let kinds: Vec<_> = (0..5_000).map(|number| format!("k{number}")).collect();
    node.batch(kinds.iter().chain(&kinds).map(TaskSpec::new)).await;
    join_all(kinds.chunks(KINDS_EACH).map(async |kinds| {
        let hello = msg! {"worker_id": unique(), "kinds": kinds, "slots": 2 * KINDS_EACH};
        ScriptedWorker::connect(&node, hello).await.unwrap().take(2 * KINDS_EACH).await;
    }))
    .await;
}

on_every_database!(a_flood_of_delays_that_end_together_does_not_hold_up_another_queues);
async fn a_flood_of_delays_that_end_together_does_not_hold_up_another_queues(db: Database) {
    let node = db.serve("[queues.flood]").await;
    // A group with no children ends as it wakes. The other task is due a moment after the flood.
    let mut specs = vec![msg! {"kind": "group", "queue": "flood", "delay": "1s"}; 9_999];
    specs.push(msg! {"id": "other", "kind": "group", "delay": "1.001s"});
    node.batch(specs).await;
    let other = time(node.finished("other").await.end_time);
    node.drained("flood").await;
    let newest = node.try_list(msg! {"filter": {"queue": "flood"}}).await.unwrap().tasks;
    assert!(newest.iter().any(|task| time(task.end_time) > other), "it waited for the whole flood");
}

on_databases!(nothing_outgrows_a_packet_of_four_megabytes: mariadb MariaDb);
async fn nothing_outgrows_a_packet_of_four_megabytes(db: Database) {
    /// Their names alone are more than a packet.
    const KEYS: u64 = 18_000;
    let (db, mut server) = OwnServer::start(db.product).await;
    let small_packets = "SET GLOBAL max_allowed_packet = 4194304";
    db.execute(small_packets).await;
    let config = "lease = '1h'\n[queues.default]\nkey_rate = { limit = 1, per = '1h' }";
    let mut node = db.serve(config).await;

    let payload = Some(Payload::text("\0".repeat(1 << 20), ""));
    let large = node.batch(vec![TaskSpec { payload, ..TaskSpec::new("echo") }; 6]).await;
    assert_eq!(result(&node.finished(&large[5]).await).len(), 1 << 20);
    let keyed = |number| TaskSpec { key: format!("{number:0>255}"), ..TaskSpec::new("job") };
    node.batch((0..KEYS / 2).map(keyed)).await;
    node.batch((KEYS / 2..KEYS).map(keyed)).await;
    let _attempts = node.worker("job", KEYS as u32).await.take(KEYS as usize).await;
    node.terminate().await;

    // Every key's period ends while the service is stopped.
    server.restart_with_clock(outside::skewed_clock(7_200));
    db.answers().await;
    db.execute(small_packets).await;
    node.restart().await;
    let again = TaskSpec { kind: "echo".into(), ..keyed(0) };
    assert_eq!(node.run(again).await.state(), State::Succeeded);
}
