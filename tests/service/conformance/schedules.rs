//! ScheduleService, and schedules from the configuration file.

use std::time::UNIX_EPOCH;

use super::*;

const EVERY_SECOND: &str = "* * * * * *";

/// Puts a schedule, by default with one `echo` step.
async fn try_put(node: &Api, mut schedule: Schedule) -> Result<Schedule, Status> {
    if schedule.tasks.is_empty() {
        schedule.tasks.push(msg! {"kind": "echo"});
    }
    let reply = node.try_put_schedule(PutScheduleRequest { schedule: Some(schedule) }).await;
    reply.map(|reply| reply.schedule.unwrap())
}

async fn put(node: &Api, schedule: Schedule) -> Schedule {
    try_put(node, schedule).await.unwrap()
}

async fn get(node: &Api, name: &str) -> Schedule {
    node.try_get_schedule(msg! {"name": name}).await.unwrap().schedule.unwrap()
}

/// The due times of a schedule's firings, in seconds since 1970, oldest first.
async fn firings(node: &Api, name: &str) -> Vec<i64> {
    let groups = node.list(msg! {"kind": "group", "labels": {"schedule": name}}).await;
    let due = |task: Task| task.spec.unwrap().labels["due"].parse::<jiff::Timestamp>().unwrap();
    groups.into_iter().rev().map(|task| due(task).as_second()).collect()
}

async fn fired(node: &Api, name: &str, count: usize) -> Vec<i64> {
    eventually("firings", async || firings(node, name).await.len() >= count).await;
    firings(node, name).await
}

on_every_database!(a_schedule_is_stored_replaced_listed_and_deleted);
async fn a_schedule_is_stored_replaced_listed_and_deleted(db: Database) {
    let mut node = db.serve("").await;
    let first = put(&node, msg! {"name": "a", "cron": "@yearly", "time_zone": "Asia/Tokyo"}).await;
    assert_eq!((first.next_times.len(), first.last_fire_time), (5, None));
    assert!(first.next_times.iter().all(|due| due.to_string().ends_with("-12-31T15:00:00Z")));
    assert!(time(Some(first.next_times[0])) > SystemTime::now());
    put(&node, msg! {"name": "a", "cron": "@yearly", "paused": true}).await;
    put(&node, msg! {"name": "a", "cron": "0 0 29 2 *", "allow_overlap": true}).await;
    put(&node, msg! {"name": "b", "cron": "@yearly"}).await;

    node.restart().await;
    let stored = get(&node, "a").await;
    assert_eq!((&*stored.cron, stored.paused(), stored.allow_overlap), ("0 0 29 2 *", true, true));
    let page = node.try_list_schedules(msg! {"page_size": 1}).await.unwrap();
    assert_eq!(page.schedules, [stored]);
    let last = node.try_list_schedules(msg! {"page_token": page.next_page_token}).await.unwrap();
    assert_eq!((&*last.schedules[0].name, &*last.next_page_token), ("b", ""));

    node.try_delete_schedule(msg! {"name": "a"}).await.unwrap();
    for reply in [
        node.try_get_schedule(msg! {"name": "a"}).await.map(drop),
        node.try_trigger(msg! {"name": "a"}).await.map(drop),
        node.try_delete_schedule(msg! {"name": "a"}).await.map(drop),
    ] {
        refused(reply, Code::NotFound, "SCHEDULE_NOT_FOUND");
    }
}

on_every_database!(a_bad_schedule_is_refused_by_name);
async fn a_bad_schedule_is_refused_by_name(db: Database) {
    let node = db.serve("").await;
    let with_steps = async |tasks: Vec<TaskSpec>| {
        try_put(&node, Schedule { tasks, ..msg! {"name": "s", "cron": "@daily"} }).await
    };
    for cron in ["", "0 0 30 2 *", "61 * * * *", "* * * *", "@sometimes"] {
        invalid(try_put(&node, msg! {"name": "s", "cron": cron}).await, "cron");
    }
    let zone =
        try_put(&node, msg! {"name": "s", "cron": "@daily", "time_zone": "Mars/Olympus"}).await;
    assert!(invalid(zone, "time_zone").message().contains("Mars/Olympus"));
    invalid(try_put(&node, msg! {"name": "a b", "cron": "@daily"}).await, "name");
    invalid(
        node.try_put_schedule(msg! {"schedule": {"name": "s", "cron": "@daily"}}).await,
        "tasks",
    );
    invalid(with_steps(vec![msg! {}]).await, "kind");
    invalid(with_steps(vec![job("a"), job("a")]).await, "id");
    invalid(with_steps(jobs(2, msg! {"payload": {"text": "x".repeat(600_000)}})).await, "schedule");
    let cycle = vec![job_after("a", &["b"]), job_after("b", &["a"])];
    refused(with_steps(cycle).await, Code::InvalidArgument, "CYCLE");
    let missing = with_steps(vec![job_after("a", &["nope"])]).await.unwrap_err();
    assert!(missing.message().contains("nope"), "{missing}");
    refused(with_steps(jobs(1, msg! {"queue": "nope"})).await, Code::NotFound, "QUEUE_NOT_FOUND");
    assert_eq!(node.try_list_schedules(msg! {}).await.unwrap().schedules, []);
}

on_every_database!(a_firing_is_a_group_of_labelled_steps_and_a_backfill_is_safe_to_repeat);
async fn a_firing_is_a_group_of_labelled_steps_and_a_backfill_is_safe_to_repeat(db: Database) {
    let node = db.serve("[queues.q]").await;
    let first = msg! {"id": "one", "kind": "job", "queue": "q", "labels": {"own": "1"}};
    let schedule = msg! {"name": "s", "cron": "@yearly", "paused": true};
    put(&node, Schedule { tasks: vec![first, job_after("two", &["one"])], ..schedule }).await;

    let (due, id) = ("2020-01-02T03:04:05Z", "_s:2020-01-02T03:04:05Z");
    for _ in 0..2 {
        assert_eq!(
            node.try_trigger(msg! {"name": "s", "due_time": due}).await.unwrap().task_id,
            id
        );
    }
    let spec = async |suffix| node.get(&format!("{id}{suffix}")).await.spec.unwrap();
    let (group, one, two) = (spec("").await, spec(":one").await, spec(":two").await);
    let labelled = |spec: &TaskSpec| serde_json::json!(spec.labels);
    assert_eq!((&*group.kind, &*group.queue, &*two.queue), ("group", "q", "default"));
    assert_eq!(labelled(&group), serde_json::json!({"schedule": "s", "due": due}));
    assert_eq!(
        labelled(&one),
        serde_json::json!({"schedule": "s", "due": due, "step": "one", "own": "1"})
    );
    assert_eq!((&*two.parent_id, two.depends_on), (id, vec![one.id]));

    // Although it is paused, and the first firing is unfinished.
    let second = node.try_trigger(msg! {"name": "s"}).await.unwrap().task_id;
    assert_eq!(node.list(msg! {}).await.len(), 6);
    let _worker = eager_worker(&[&node], 9);
    assert_eq!(node.finished(&second).await.children, Some(msg! {"succeeded": 2}));
}

on_every_database!(each_due_time_fires_once_however_many_nodes_run);
async fn each_due_time_fires_once_however_many_nodes_run(db: Database) {
    let nodes = db.nodes("").await;
    let node = &nodes[0];
    put(node, msg! {"name": "s", "cron": EVERY_SECOND, "allow_overlap": true}).await;
    fired(node, "s", 3).await;
    put(node, msg! {"name": "s", "cron": EVERY_SECOND, "paused": true}).await;

    let dues = firings(node, "s").await;
    assert!(dues.is_sorted_by(|a, b| a < b), "{dues:?}");
    assert_eq!(node.drained("default").await, msg! {"succeeded": dues.len() * 2});
    assert_eq!(get(node, "s").await.last_fire_time.unwrap().seconds, *dues.last().unwrap());
    for (task, due) in node.list(msg! {"kind": "group"}).await.iter().rev().zip(dues) {
        assert!(task.create_time.unwrap().seconds >= due, "{task:#?}");
    }
}

on_every_database!(a_firing_is_skipped_while_the_last_is_unfinished);
async fn a_firing_is_skipped_while_the_last_is_unfinished(db: Database) {
    let node = db.serve("").await;
    for (name, overlap) in [("alone", false), ("overlapping", true)] {
        let tasks = vec![job("")];
        put(
            &node,
            Schedule {
                tasks,
                ..msg! {"name": name, "cron": EVERY_SECOND, "allow_overlap": overlap}
            },
        )
        .await;
    }
    fired(&node, "overlapping", 3).await;
    assert_eq!(firings(&node, "alone").await.len(), 1);
    let _worker = eager_worker(&[&node], 9);
    fired(&node, "alone", 2).await;
}

on_every_database!(only_the_latest_time_missed_in_downtime_is_made_up);
async fn only_the_latest_time_missed_in_downtime_is_made_up(db: Database) {
    let mut node = db.serve("").await;
    let latest = UNIX_EPOCH.elapsed().unwrap().as_secs() + 7;
    let cron = format!("{},{} * * * * *", (latest - 1) % 60, latest % 60);
    put(&node, msg! {"name": "paused", "cron": cron, "paused": true}).await;
    put(&node, msg! {"name": "skipping", "cron": cron, "skip_missed": true}).await;
    put(&node, msg! {"name": "usual", "cron": cron, "allow_overlap": true}).await;
    node.kill().await;
    sleep_until(UNIX_EPOCH + ms(latest * 1000 + 1500)).await;

    node.restart().await;
    put(&node, msg! {"name": "paused", "cron": cron, "paused": false}).await;
    put(&node, msg! {"name": "clock", "cron": EVERY_SECOND}).await;
    fired(&node, "clock", 1).await;
    assert_eq!(firings(&node, "usual").await, [latest as i64]);
    for name in ["skipping", "paused"] {
        assert!(firings(&node, name).await.is_empty(), "{name}");
    }
}

on_every_database!(a_schedule_in_the_file_is_applied_when_edited_and_stops_when_taken_out);
async fn a_schedule_in_the_file_is_applied_when_edited_and_stops_when_taken_out(db: Database) {
    let config = "[schedules.filed]\ncron = '@yearly'\ntasks = [{ kind = 'echo' }]";
    let mut node = db.serve(config).await;
    put(&node, msg! {"name": "filed", "cron": "@monthly", "paused": true}).await;
    put(&node, msg! {"name": "live", "cron": "@yearly"}).await;
    for (config, cron) in [(config.into(), "@monthly"), (config.replace("year", "week"), "@weekly")]
    {
        node.launch.config = config;
        node.restart().await;
        let schedule = get(&node, "filed").await;
        assert_eq!((&*schedule.cron, schedule.paused()), (cron, true));
    }

    node.launch.config.clear();
    node.restart().await;
    assert_eq!(get(&node, "filed").await.status(), ScheduleStatus::Undeclared);
    assert_eq!(get(&node, "live").await.status(), ScheduleStatus::Active);
}

/// On SQLite the clock is the server's own, so the server can be sent to the day in question.
async fn serve_at(db: &Database, now: &str) -> Node {
    let skew = now.parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now());
    db.launch("").env(outside::skewed_clock(skew.as_secs())).start().await
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_hour_that_comes_twice_fires_a_fixed_time_once_and_an_hourly_one_twice() {
    let db = Database::sqlite();
    let mut node = serve_at(&db, "2027-11-07T05:00:00Z").await;
    for (name, cron) in [("fixed", "30 1 * * *"), ("hourly", "30 * * * *")] {
        put(&node, msg! {"name": name, "cron": cron, "time_zone": "America/New_York", "allow_overlap": true}).await;
    }
    for (now, hourly) in [("2027-11-07T05:29:58Z", 1), ("2027-11-07T06:29:58Z", 2)] {
        node.terminate().await;
        node = serve_at(&db, now).await;
        fired(&node, "hourly", hourly).await;
        assert_eq!(firings(&node, "fixed").await.len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_fixed_time_fires_once_across_daylight_saving_and_an_hourly_one_every_hour() {
    for (now, cron, expected) in [
        ("2027-03-13T00:00:00Z", "30 2 * * *", &["03-13T07:30", "03-14T07:", "03-15T06:30"][..]),
        ("2027-03-14T07:45:00Z", "30 2 * * *", &["03-15T06:30"]),
        ("2027-11-06T00:00:00Z", "30 1 * * *", &["11-06T05:30", "11-07T05:30", "11-08T06:30"]),
        ("2027-11-07T05:45:00Z", "30 1 * * *", &["11-08T06:30"]),
        ("2027-11-07T06:15:00Z", "30 1 * * *", &["11-08T06:30"]),
        ("2027-11-07T00:00:00Z", "30 1,13 * * *", &["11-07T05:30", "11-07T18:30"]),
        // Both one o'clocks, which makes 25 that day.
        ("2027-11-07T03:30:00Z", "0 * * * *", &["11-07T04", "11-07T05", "11-07T06", "11-07T07"]),
    ] {
        let node = serve_at(&Database::sqlite(), now).await;
        let schedule =
            put(&node, msg! {"name": "s", "cron": cron, "time_zone": "America/New_York"}).await;
        let times: Vec<_> = schedule.next_times.iter().map(ToString::to_string).collect();
        for (index, start) in expected.iter().enumerate() {
            assert!(times[index][5..].starts_with(start), "{cron} from {now}: {times:?}");
        }
    }
}

on_every_database!(schedules_at_every_limit_fire_and_are_listed);
async fn schedules_at_every_limit_fire_and_are_listed(db: Database) {
    let node = db.serve("").await;
    let labels: std::collections::BTreeMap<_, _> = (0..32).map(|n| (n.to_string(), "v")).collect();
    let step: TaskSpec = msg! {
        "id": "x".repeat(200), "kind": "echo", "labels": labels, "payload": {"text": "x".repeat(1_000_000)},
    };
    let names = (0..5).map(|n| format!("{n:x>100}"));
    for (name, year) in names.zip(["0001", "1969", "2020", "2040", "9999"]) {
        let tasks = vec![step.clone()];
        put(&node, Schedule { tasks, ..msg! {"name": name, "cron": "@yearly"} }).await;
        let request = msg! {"name": name, "due_time": format!("{year}-06-01T00:00:00.5Z")};
        let firing = node.try_trigger(request).await.unwrap().task_id;
        assert_eq!(node.finished(&format!("{firing}:{}", step.id)).await.state(), State::Succeeded);
    }
    // The client refuses a message over 4 MiB.
    let first = node.try_list_schedules(msg! {}).await.unwrap();
    let last = node.try_list_schedules(msg! {"page_token": first.next_page_token}).await.unwrap();
    assert_eq!(first.schedules.len() + last.schedules.len(), 5);
}
