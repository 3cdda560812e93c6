//! A database that goes away, and nodes that die under load.

use std::cell::Cell;

use futures::future::join_all;

use super::*;

async fn rides_out(db: Database, outage: fn(&Proxy)) {
    let (proxied, proxy) = db.behind_proxy().await;
    let nodes = proxied.in_turn(["", ""]).await;
    nodes[0].submit(msg! {"id": "watched", "kind": "idle"}).await;
    let watches = join_all(nodes.iter().map(|node| node.try_watch(msg! {"id": "watched"}))).await;
    let _worker = eager_worker(&[&nodes[1]], 1);

    outage(&proxy);
    join_all(nodes.iter().map(async |node| {
        let (submit, list, ()) = tokio::join!(
            node.try_submit(job("a")),
            node.try_list(msg! {}),
            node.becomes_ready(false)
        );
        refused(submit, Code::Unavailable, "DATABASE_UNAVAILABLE");
        refused(list, Code::Unavailable, "DATABASE_UNAVAILABLE");
    }))
    .await;

    proxy.restore();
    join_all(nodes.iter().map(|node| node.becomes_ready(true))).await;
    assert_eq!(nodes[1].run(job("b")).await.state(), State::Succeeded);
    nodes[0].cancel("watched").await;
    for (node, watch) in nodes.iter().zip(watches) {
        let last = rest(watch.unwrap()).await.unwrap().pop().unwrap();
        assert_eq!(last.task.unwrap().state(), State::Cancelled);
        assert!(!node.server_log().contains(db.url.as_ref().unwrap().password().unwrap()));
    }
}

on_server_databases!(work_and_watches_resume_after_connections_are_cut);
async fn work_and_watches_resume_after_connections_are_cut(db: Database) {
    rides_out(db, Proxy::cut).await;
}

on_server_databases!(work_and_watches_resume_after_a_black_hole);
async fn work_and_watches_resume_after_a_black_hole(db: Database) {
    rides_out(db, Proxy::black_hole).await;
}

on_server_databases!(handlers_carry_on_through_an_outage_longer_than_a_lease);
async fn handlers_carry_on_through_an_outage_longer_than_a_lease(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let nodes = proxied.cluster("lease = '6s'").await;
    let sleeper = |seconds| msg! {"kind": "sleep", "payload": {"json": {"seconds": seconds}}};
    let ids = nodes[0].batch([1, 10].map(sleeper)).await;
    nodes[0].reaches(&ids[1], State::Running).await;
    proxy.cut();
    tokio::time::sleep(ms(7000)).await;
    proxy.restore();

    nodes[1].becomes_ready(true).await;
    for id in ids {
        assert_eq!(attempt_failures(&nodes[1].finished(&id).await), [None]);
    }
}

on_server_databases!(a_slow_database_only_slows_the_service);
async fn a_slow_database_only_slows_the_service(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let node = proxied.serve("").await;
    proxy.delay(ms(20));
    node.batch(vec![msg! {"kind": "echo"}; 50]).await;
    assert_eq!(node.drained("default").await, msg! {"succeeded": 50});
    assert_eq!(starts(&node.list(msg! {}).await).len(), 50);
}

/// Submits from eight producers, which repeat a failed submit on the next node, for as long as
/// `faults` lasts. Then checks that each task ended exactly once.
async fn under_load(nodes: &[Api], faults: impl AsyncFnOnce(&dyn Fn() -> usize)) {
    let apis: Vec<_> = nodes.iter().collect();
    let _workers = [eager_worker(&apis, 20), eager_worker(&apis[apis.len() - 1..], 20)];
    let (acknowledged, done) = (Cell::new(0), Cell::new(false));
    let producer = async |mut turn: usize| {
        while !done.get() {
            let spec = TaskSpec { retry: Some(msg! {"max_attempts": 20}), ..job(&unique()) };
            while let Err(status) = nodes[turn % nodes.len()].try_submit(spec.clone()).await {
                // A connection that breaks in mid-call has no status of the server's making.
                let broken = std::error::Error::source(&status).is_some();
                assert!(broken || status.code() == Code::Unavailable, "{status}");
                turn += 1;
                tokio::time::sleep(ms(20)).await;
            }
            acknowledged.set(acknowledged.get() + 1);
        }
    };
    tokio::join!(join_all((0..8).map(producer)), async {
        faults(&|| acknowledged.get()).await;
        done.set(true);
    });

    let survivor = nodes.last().unwrap();
    eventually("the node to serve", async || survivor.try_list(msg! {}).await.is_ok()).await;
    assert_eq!(survivor.drained("default").await, msg! {"succeeded": acknowledged.get()});
    let tasks = survivor.list(msg! {}).await;
    assert_eq!(tasks.len(), acknowledged.get());
    for task in &tasks {
        assert_eq!(result(task), task.attempts.len().to_string());
        assert_eq!(attempt_failures(task).iter().filter(|failure| failure.is_none()).count(), 1);
    }
}

async fn more_tasks(acknowledged: &dyn Fn() -> usize, count: usize) {
    let target = acknowledged() + count;
    eventually("more tasks to be acknowledged", async || acknowledged() >= target).await;
}

fn apis(nodes: &[Node]) -> Vec<Api> {
    nodes.iter().map(|node| Api::clone(node)).collect()
}

on_server_databases!(every_task_ends_once_though_nodes_are_killed);
async fn every_task_ends_once_though_nodes_are_killed(db: Database) {
    // The first to be killed is the leader, and the second may be its successor.
    let mut nodes = db.in_turn(["lease = '2s'"; 3]).await;
    under_load(&apis(&nodes), async |acknowledged| {
        for node in &mut nodes[..2] {
            more_tasks(acknowledged, 100).await;
            node.kill().await;
        }
        more_tasks(acknowledged, 100).await;
    })
    .await;
}

on_server_databases!(every_task_ends_once_through_a_rolling_restart);
async fn every_task_ends_once_through_a_rolling_restart(db: Database) {
    let launch = || db.launch("shutdown_grace = '100ms'");
    let mut nodes = join_all([launch(), launch(), launch()].map(Launch::start)).await;
    under_load(&apis(&nodes), async |acknowledged| {
        for node in &mut nodes {
            more_tasks(acknowledged, 50).await;
            node.terminate().await;
            node.restart().await;
        }
        more_tasks(acknowledged, 50).await;
    })
    .await;
}

on_server_databases!(a_commit_of_unknown_outcome_strands_and_doubles_nothing);
async fn a_commit_of_unknown_outcome_strands_and_doubles_nothing(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let nodes = proxied.cluster("lease = '2s'").await;
    under_load(&apis(&nodes), async |acknowledged| {
        for _ in 0..6 {
            proxy.cut_after(COMMIT_MARK).await;
            more_tasks(acknowledged, 30).await;
        }
    })
    .await;
}

on_server_databases!(every_task_ends_once_though_the_database_crashes);
async fn every_task_ends_once_though_the_database_crashes(db: Database) {
    let (db, mut server) = OwnServer::start(db.product).await;
    let nodes = db.cluster("").await;
    under_load(&apis(&nodes), async |acknowledged| {
        more_tasks(acknowledged, 100).await;
        server.restart();
        more_tasks(acknowledged, 100).await;
        for node in &nodes {
            node.becomes_ready(true).await;
        }
    })
    .await;
}
