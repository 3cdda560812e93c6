//! Who leads, who says so, and what does not depose a leader.

use super::*;

async fn listed(node: &Node) -> Vec<taskyard::proto::Node> {
    node.try_list_nodes(msg! {}).await.unwrap().nodes
}

on_every_database!(a_node_alone_leads);
async fn a_node_alone_leads(db: Database) {
    let before = SystemTime::now() - ms(1_000);
    let node = db.serve("").await;
    let [it] = listed(&node).await.try_into().unwrap();
    assert_eq!((it.leader, &*it.version, it.format), (true, env!("CARGO_PKG_VERSION"), 2));
    assert_eq!(it.address, node.address.to_string());
    assert!(!it.name.is_empty() && (before..SystemTime::now()).contains(&time(it.start_time)));
    assert!(node.leads().await);
}

on_server_databases!(nodes_that_start_together_agree_on_one_leader);
async fn nodes_that_start_together_agree_on_one_leader(db: Database) {
    let mut nodes = db.cluster("").await;
    let first = leader(&nodes).await;
    for (place, node) in nodes.iter().enumerate() {
        eventually("three nodes", async || listed(node).await.len() == 3).await;
        let listed = listed(node).await;
        assert!(listed.iter().map(|it| it.leader).eq([true, false, false]));
        assert_eq!(listed[0].address, nodes[first].address.to_string());
        assert!(listed.iter().any(|it| it.address == node.address.to_string()));
        assert_eq!(node.leads().await, place == first);
    }

    let (killed, kept) = ((first + 1) % 3, (first + 2) % 3);
    nodes[killed].kill().await;
    eventually("two nodes", async || listed(&nodes[kept]).await.len() == 2).await;
    eventually("the gauge", async || nodes[kept].metrics("").await["nodes"] == 2.).await;
    let mut command = taskyard();
    let output = command.args(["nodes", "--server", &nodes[kept].url("")]).output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    for (place, node) in nodes.iter().enumerate() {
        assert_eq!(printed.contains(&node.address.to_string()), place != killed, "{printed}");
    }
}

#[tokio::test]
async fn only_a_reader_of_all_queues_lists_the_nodes() {
    let config = "
        [tokens]
        all = { secret = 'all', roles = ['read'] }
        submitter = { secret = 'submitter', roles = ['submit', 'work'] }
        narrow = { secret = 'narrow', roles = ['admin'], queues = ['default'] }";
    let node = Database::sqlite().serve(config).await;
    assert_eq!(node.with_token("all").try_list_nodes(msg! {}).await.unwrap().nodes.len(), 1);
    for token in ["submitter", "narrow"] {
        let refusal = node.with_token(token).try_list_nodes(msg! {}).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied, "{token}");
    }
    assert_eq!(node.try_list_nodes(msg! {}).await.unwrap_err().code(), Code::Unauthenticated);
}

on_server_databases!(a_node_that_cannot_reach_the_leader_does_not_start);
async fn a_node_that_cannot_reach_the_leader_does_not_start(db: Database) {
    let (leader, link) = leader_behind_proxy(&db, "").await;
    assert_eq!(listed(&leader).await[0].address, link.address.to_string());
    link.cut();
    let log = db.launch("").refusal().await;
    let error = log.lines().last().unwrap();
    assert!(error.contains(&link.address.to_string()) && error.contains("advertise"), "{log}");
    assert!(leader.leads().await);
}

async fn deposes_nobody(db: Database, fault: fn(&Proxy)) {
    let (leader, link) = leader_behind_proxy(&db, "").await;
    let follower = db.serve("").await;
    follower.submit(job("a")).await;

    fault(&link);
    follower.becomes_ready(false).await;
    // This waits for a leader for longer than a takeover takes.
    assert_eq!(follower.try_submit(job("b")).await.unwrap_err().code(), Code::Unavailable);
    assert!(leader.leads().await && !follower.leads().await);
    assert!(follower.server_log().contains(&link.address.to_string()));
    leader.cancel("a").await;

    link.restore();
    follower.becomes_ready(true).await;
    assert_eq!(follower.get("a").await.state(), State::Cancelled);
    assert!(leader.leads().await);
}

on_server_databases!(a_cut_link_between_nodes_deposes_nobody);
async fn a_cut_link_between_nodes_deposes_nobody(db: Database) {
    deposes_nobody(db, Proxy::cut).await;
}

on_databases!(a_silent_link_between_nodes_deposes_nobody: postgres Postgres);
async fn a_silent_link_between_nodes_deposes_nobody(db: Database) {
    deposes_nobody(db, Proxy::black_hole).await;
}

on_server_databases!(a_follower_that_loses_only_its_database_keeps_forwarding);
async fn a_follower_that_loses_only_its_database_keeps_forwarding(db: Database) {
    let leader = db.serve("").await;
    let (proxied, proxy) = db.behind_proxy().await;
    let follower = proxied.serve("").await;
    proxy.cut();
    // By its end the follower has missed more heartbeats than depose a leader.
    follower.run(msg! {"kind": "echo", "delay": "4s"}).await;
    assert_eq!(follower.list(msg! {}).await.len(), 1);
    proxy.restore();
    assert_eq!(follower.run(msg! {"kind": "echo"}).await.state(), State::Succeeded);
    assert!(leader.leads().await);
}

on_server_databases!(an_outage_of_the_database_deposes_nobody);
async fn an_outage_of_the_database_deposes_nobody(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let [leader, follower] = proxied.in_turn(["", ""]).await;
    proxy.cut();
    leader.becomes_ready(false).await;
    refused(follower.try_submit(job("a")).await, Code::Unavailable, "DATABASE_UNAVAILABLE");
    // Longer than the silence after which a follower takes over.
    tokio::time::sleep(ms(3_000)).await;
    proxy.restore();
    repeated(async || follower.try_submit(job("a")).await).await.unwrap();
    assert!(leader.leads().await && !follower.leads().await);
}

on_server_databases!(a_worker_is_judged_by_the_lease_that_it_was_told);
async fn a_worker_is_judged_by_the_lease_that_it_was_told(db: Database) {
    let [mut first, long, short] =
        db.in_turn(["lease = '1s'", "lease = '60s'", "lease = '1s'"]).await;
    let mut patient = long.worker("job", 1).await;
    assert_eq!(patient.lease, ms(60_000));
    long.submit(job("healthy")).await;
    let attempt = patient.next().await;
    patient.silence();

    // Once under the leader that admitted the worker, and once under its successor.
    outlast_a_short_lease(&short).await;
    first.terminate().await;
    outlast_a_short_lease(&short).await;

    patient.reconnect(&long, &[&attempt]).await.succeed(&attempt, "").await;
    assert_eq!(attempt_failures(&short.get("healthy").await), [None]);
}

/// Lets a worker of this node fall silent, and waits until it has lost its attempt.
async fn outlast_a_short_lease(node: &Node) {
    let kind = unique();
    let task = node.submit(msg! {"kind": kind, "retry": {"max_attempts": 1}}).await;
    let mut worker = node.worker(&kind, 1).await;
    assert_eq!(worker.lease, ms(1_000));
    worker.next().await;
    worker.silence();
    assert_eq!(failure(&node.finished(&task.id).await).reason(), FailureReason::WorkerLost);
}
