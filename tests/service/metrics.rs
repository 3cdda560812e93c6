//! `/metrics`.

use std::collections::BTreeMap;

use crate::support::*;

#[track_caller]
fn assert_has(found: &BTreeMap<String, f64>, expected: &[(&str, u32)]) {
    for (series, value) in expected {
        assert_eq!(found.get(*series), Some(&f64::from(*value)), "{series} in {found:#?}");
    }
}

#[tokio::test]
async fn the_figures_are_those_of_what_happened() {
    let config = "
        [queues.work]
        [queues.shut]
        paused = true
        concurrency = 1
        capacity = 0
        [schedules.yearly]
        cron = '@yearly'
        tasks = [{ kind = 'echo' }]";
    let node = Database::sqlite().serve(config).await;
    let retry = serde_json::json!({"initial_backoff": "0s"});
    node.submit(msg! {"id": "a", "kind": "job", "queue": "work", "retry": retry}).await;
    node.submit(msg! {"id": "b", "kind": "made-up", "queue": "work"}).await;
    let mut worker = node.worker("job", 7).await;
    let first = worker.next().await;
    worker.fail(&first).await;
    let second = worker.next().await;
    worker.succeed(&second, "done").await;
    node.submit(msg! {"kind": "echo", "queue": "shut"}).await;
    node.try_submit(msg! {"kind": "echo", "queue": "shut"}).await.unwrap_err();
    let firing = node.try_trigger(msg! {"name": "yearly"}).await.unwrap().task_id;
    let fired = time(node.finished(&firing).await.end_time);
    let mut watch = node.try_watch_many(msg! {}).await.unwrap();
    next(&mut watch).await;
    let _watch = node.try_watch(msg! {"id": "b"}).await.unwrap();

    eventually("one watcher", async || node.metrics("").await["watchers{of=task}"] == 1.).await;
    let found = node.metrics("").await;
    let expected = [
        ("database_up", 1),
        ("nodes", 1),
        ("leader", 1),
        ("tasks{queue=work,state=succeeded}", 1),
        ("tasks{queue=work,state=queued}", 1),
        ("tasks{queue=work,state=running}", 0),
        ("unserved_tasks{queue=work}", 1),
        ("unserved_tasks{queue=shut}", 0),
        ("queue_paused{queue=shut}", 1),
        ("workers{queue=work,kind=job}", 1),
        ("worker_slots{queue=work,kind=job}", 7),
        ("submitted_total{queue=work}", 2),
        ("finished_total{queue=work,state=succeeded}", 1),
        ("finished_total{queue=work,state=failed}", 0),
        ("attempts_total{queue=work,kind=job,outcome=error}", 1),
        ("attempts_total{queue=work,kind=job,outcome=succeeded}", 1),
        ("wait_seconds_count{queue=work,kind=job}", 2),
        ("run_seconds_bucket{le=+Inf,queue=work,kind=job}", 2),
        ("refusals_total{reason=QUEUE_FULL}", 1),
        ("watchers{of=filter}", 1),
    ];
    assert_has(&found, &expected);

    let attempts = node.get("a").await.attempts;
    let runs = attempts.iter().map(|it| time(it.end_time).duration_since(time(it.start_time)));
    let ran: Duration = runs.map(Result::unwrap).sum();
    assert!((found["run_seconds_sum{queue=work,kind=job}"] - ran.as_secs_f64()).abs() < 1e-5);
    let fired = fired.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
    assert!((found["schedule_last_success_timestamp_seconds{schedule=yearly}"] - fired).abs() < 1.);
    for series in [
        "wait_seconds_sum{queue=work,kind=job}",
        "oldest_queued_age_seconds{queue=work}",
        "commit_seconds_sum",
        "commit_tasks_sum",
        "database_queries_total{purpose=write}",
    ] {
        assert!(found[series] > 0., "{series}");
    }
    assert!(found.keys().all(|series| !series.contains("made-up")), "{found:#?}");
}

#[tokio::test]
async fn the_backlog_goes_by_kind_even_with_no_worker() {
    let node = Database::sqlite().serve("[kinds.named]").await;
    let mut worker = node.worker("job", 1).await;
    node.batch(["named", "named", "job", "job", "job", "made-up", "other"].map(TaskSpec::new))
        .await;
    let attempt = worker.next().await;
    let expected = [
        ("backlog_tasks{queue=default,kind=named,state=queued}", 2),
        ("backlog_tasks{queue=default,kind=named,state=running}", 0),
        ("backlog_tasks{queue=default,kind=job,state=queued}", 2),
        ("backlog_tasks{queue=default,kind=job,state=running}", 1),
        ("backlog_tasks{queue=default,kind=,state=queued}", 2),
    ];
    assert_has(&node.metrics("").await, &expected);

    worker.send(msg! {"drain": true});
    worker.succeed(&attempt, "done").await;
    node.try_cancel(msg! {"filter": {"kind": "named"}}).await.unwrap();
    let found = node.metrics("").await;
    assert_has(&found, &[expected[2], ("backlog_age_seconds{queue=default,kind=named}", 0)]);
    assert!(found["backlog_age_seconds{queue=default,kind=job}"] > 0.);
}

#[tokio::test]
async fn a_token_sees_only_its_own_queues() {
    let config = "
        [queues.mine]
        [queues.theirs]
        [schedules.theirs]
        cron = '@yearly'
        tasks = [{ kind = 'echo', queue = 'theirs' }]
        [tokens]
        all = { secret = 'all', roles = ['admin'] }
        one = { secret = 'one', roles = ['read'], queues = ['mine'] }";
    let node = Database::sqlite().serve(config).await;
    for queue in ["mine", "theirs"] {
        node.with_token("all").run(msg! {"kind": "echo", "queue": queue}).await;
    }
    let found = node.metrics("one").await;
    assert_has(&found, &[("attempts_total{queue=mine,kind=echo,outcome=succeeded}", 1)]);
    let others: Vec<_> = found.keys().filter(|series| !series.contains("queue=mine")).collect();
    assert_eq!(others, ["database_up"]);
    assert_has(&node.metrics("all").await, &[("submitted_total{queue=theirs}", 1)]);
}

on_server_databases!(nodes_agree_on_gauges_and_the_leader_alone_counts_events);
async fn nodes_agree_on_gauges_and_the_leader_alone_counts_events(db: Database) {
    let nodes = db.cluster("").await;
    for node in &nodes {
        node.batch(vec![TaskSpec::new("echo"); 20]).await;
    }
    nodes[0].drained("default").await;
    let leader = leader(&nodes).await;
    for (place, node) in nodes.iter().enumerate() {
        eventually("three nodes", async || node.metrics("").await["nodes"] == 3.).await;
        let (found, leads) = (node.metrics("").await, u32::from(place == leader));
        assert_has(&found, &[("tasks{queue=default,state=succeeded}", 60), ("leader", leads)]);
        for series in [
            "submitted_total{queue=default}",
            "attempts_total{queue=default,kind=echo,outcome=succeeded}",
        ] {
            assert_eq!(*found.get(series).unwrap_or(&0.), f64::from(60 * leads), "{series}");
        }
    }
}

on_server_databases!(a_scrape_says_when_the_database_is_away);
async fn a_scrape_says_when_the_database_is_away(db: Database) {
    let (db, proxy) = db.behind_proxy().await;
    let node = db.serve("inbox = true").await;
    node.run(TaskSpec::new("echo")).await;
    proxy.cut();
    eventually("the outage", async || node.metrics("").await["database_up"] == 0.).await;
    let expected = [("intake_up{source=inbox}", 0), ("submitted_total{queue=default}", 1)];
    assert_has(&node.metrics("").await, &expected);
    proxy.restore();
    eventually("the return", async || node.metrics("").await["database_up"] == 1.).await;
}

#[tokio::test]
async fn the_alert_rules_name_only_series_that_exist() {
    let config = "inbox = true\n[schedules.s]\ncron = '@yearly'\ntasks = [{ kind = 'echo' }]";
    let node = Database::sqlite().serve(config).await;
    node.run(TaskSpec::new("echo")).await;
    node.try_get(msg! {"id": "missing"}).await.unwrap_err();
    let found = node.metrics("").await;
    let rules = include_str!("../../docs/deploy/alerts.yml").split("taskyard_").skip(1);
    let names: Vec<_> = rules
        .filter_map(|rest| rest.split(|it: char| !it.is_alphabetic() && it != '_').next())
        .collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(found.keys().any(|series| series.split('{').next() == Some(name)), "{name}");
    }
}
