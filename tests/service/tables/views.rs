//! The views read alike on every database, and take nothing from the API's exactness.

use super::*;

const NULL: &str = "NULL";

/// Checks columns, or expressions of them, in the one row that `from` selects.
async fn assert_row(db: &Database, from: &str, expected: &[(&str, &str)]) {
    let columns: Vec<_> = expected.iter().map(|(column, _)| *column).collect();
    let [row] = db.select(&columns, from).await.try_into().expect(from);
    let found: Vec<_> = columns.into_iter().zip(row.iter().map(String::as_str)).collect();
    assert_eq!(found, expected, "{from}");
}

async fn assert_task(db: &Database, id: &str, expected: &[(&str, &str)]) {
    assert_row(db, &format!("taskyard_tasks WHERE id = '{id}'"), expected).await;
}

/// A time in UTC, by way of functions that take only the database's own type.
fn in_utc(db: &Database, column: &str) -> String {
    db.dialect(
        column.into(),
        format!("to_char({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')"),
        format!("DATE_FORMAT({column}, '%Y-%m-%d %H:%i:%s.%f')"),
    )
}

fn written(timestamp: Option<prost_types::Timestamp>) -> String {
    let timestamp = jiff::Timestamp::try_from(time(timestamp)).unwrap();
    format!("{timestamp:.6}").replace('T', " ").replace('Z', "")
}

fn label(db: &Database, name: &str) -> String {
    db.dialect(
        format!("labels ->> '{name}'"),
        format!("labels ->> '{name}'"),
        format!("JSON_UNQUOTE(JSON_EXTRACT(labels, '$.{name}'))"),
    )
}

/// A condition as `yes` or `no`, or NULL.
fn whether(condition: &str) -> String {
    format!("CASE WHEN {condition} THEN 'yes' WHEN NOT ({condition}) THEN 'no' END")
}

on_every_database!(a_tasks_row_follows_it_from_submit_to_delete);
async fn a_tasks_row_follows_it_from_submit_to_delete(db: Database) {
    let node = db.serve("[queues.exports]").await;
    node.submit(msg! {"id": "parent", "kind": "group", "hold": true}).await;
    let task = node
        .submit(msg! {
            "id": "a", "kind": "job", "queue": "exports", "key": "Zoë", "title": "It's \\ 🦀",
            "labels": {"user": "4\"2\\é"}, "priority": -3, "parent_id": "parent",
            "payload": {"text": "{\"b\":  1.10, \"a\": 2}"}, "retry": {"initial_backoff": "0s"}
        })
        .await;
    let [created, started, ended] =
        ["create_time", "start_time", "end_time"].map(|it| in_utc(&db, it));
    let submitted = [
        ("kind", "job"),
        ("queue", "exports"),
        ("task_key", "Zoë"),
        ("title", "It's \\ 🦀"),
        (&label(&db, "user"), "4\"2\\é"),
        ("priority", "-3"),
        ("parent_id", "parent"),
        ("state", "queued"),
        ("payload", "{\"b\":  1.10, \"a\": 2}"),
        (&created, &written(task.create_time)),
    ];
    assert_task(&db, "a", &submitted).await;

    let mut worker = node.worker("job", 1).await;
    let first = worker.next().await;
    worker.fail(&first).await;
    let second = worker.next().await;
    worker.report(
        &second,
        msg! {"progress": {"done": 7, "total": 5_000_000_000u64, "message": "a\0é"}},
    );
    let task = node.wait_for("a", |task| task.progress.is_some()).await;
    let running = [
        ("state", "running"),
        ("attempt", "2"),
        ("progress_done", "7"),
        ("progress_total", "5000000000"),
        ("progress_message", "a\u{fffd}é"),
        (&started, &written(task.start_time)),
        ("end_time", NULL),
    ];
    assert_task(&db, "a", &running).await;

    worker.succeed(&second, "résultat").await;
    let succeeded = [
        ("state", "succeeded"),
        ("result", "résultat"),
        ("failure_reason", NULL),
        ("failure_message", NULL),
        (&ended, &written(node.get("a").await.end_time)),
    ];
    assert_task(&db, "a", &succeeded).await;

    node.release("parent").await;
    node.try_delete(msg! {"id": "parent"}).await.unwrap();
    eventually("the rows to go", async || db.count("taskyard_tasks").await == 0).await;
}

on_every_database!(what_a_task_lacks_is_null);
async fn what_a_task_lacks_is_null(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "a", "kind": "job", "hold": true}).await;
    let absent = "task_key title parent_id progress_done progress_total progress_message payload \
                  result failure_reason failure_message start_time end_time";
    let mut expected: Vec<_> = absent.split(' ').map(|column| (column, NULL)).collect();
    expected.extend([("labels", "{}"), ("priority", "0"), ("state", "waiting")]);
    assert_task(&db, "a", &expected).await;
}

on_every_database!(failures_updates_and_retries_show_in_the_row);
async fn failures_updates_and_retries_show_in_the_row(db: Database) {
    let node = db.serve("").await;
    node.batch([
        msg! {"id": "a", "kind": "job", "payload": {"text": "old"}},
        msg! {"id": "b", "kind": "job", "depends_on": ["a"]},
        msg! {"id": "c", "kind": "idle"},
    ])
    .await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    let report = msg! {
        "failure": {"reason": "FAILURE_REASON_TIMED_OUT", "message": "no\0", "permanent": true}
    };
    worker.send(msg! {"drain": true});
    worker.finish(&attempt, report).await;
    node.finished("b").await;
    node.cancel("c").await;
    let outcomes = db.select(&["state", "failure_reason"], "taskyard_tasks ORDER BY id").await;
    let expected =
        [["failed", "timed_out"], ["failed", "dependency_failed"], ["cancelled", "cancelled"]];
    assert_eq!(outcomes, expected);
    assert_task(&db, "a", &[("failure_message", "no\u{fffd}")]).await;

    node.try_retry(msg! {"id": "a", "payload": {"text": "new"}}).await.unwrap();
    node.try_update(msg! {"id": "a", "priority": 9}).await.unwrap();
    let reopened = [
        ("state", "queued"),
        ("payload", "new"),
        ("priority", "9"),
        ("failure_reason", NULL),
        ("end_time", NULL),
    ];
    assert_task(&db, "a", &reopened).await;
}

on_every_database!(a_queues_row_has_its_settings);
async fn a_queues_row_has_its_settings(db: Database) {
    let node = db.serve("").await;
    let settings = msg! {
        "paused": true, "concurrency": 4_000_000_000u32, "max_concurrency": 4_000_000_001u32,
        "keep_alive": "1.5s", "capacity": 0, "when_full": "WHEN_FULL_WAIT",
        "rate": {"limit": 4, "per": "0.25s", "burst": 5}, "key_concurrency": 6,
        "key_rate": {"limit": 7, "per": "60s", "burst": 8}, "key_capacity": 9,
        "retention": "86400s", "ordered": true, "within": "default"
    };
    node.set_queue("full", settings).await;
    let conditions = "paused AND ordered AND keep_alive_seconds = 1.5 AND rate_per_seconds = 0.25 \
                      AND key_rate_per_seconds = 60 AND retention_seconds = 86400";
    let expected = [
        (&*whether(conditions), "yes"),
        ("concurrency", "4000000000"),
        ("max_concurrency", "4000000001"),
        ("capacity", "0"),
        ("when_full", "wait"),
        ("rate_limit", "4"),
        ("rate_burst", "5"),
        ("key_concurrency", "6"),
        ("key_rate_limit", "7"),
        ("key_rate_burst", "8"),
        ("key_capacity", "9"),
        ("within_queue", "default"),
    ];
    assert_row(&db, "taskyard_queues WHERE name = 'full'", &expected).await;

    let unset = "concurrency max_concurrency capacity rate_limit rate_per_seconds rate_burst \
                 key_concurrency key_rate_limit key_capacity retention_seconds within_queue";
    let unset: Vec<_> = unset.split(' ').map(|column| (column, NULL)).collect();
    assert_row(&db, "taskyard_queues WHERE NOT paused AND NOT ordered", &unset).await;
    node.try_delete_queue(msg! {"name": "full"}).await.unwrap();
    assert_eq!(db.column("name", "taskyard_queues").await, ["default"]);
}

on_every_database!(a_schedules_row_has_its_next_time);
async fn a_schedules_row_has_its_next_time(db: Database) {
    let node = db.serve("").await;
    let put = async |paused: bool| {
        let request = msg! {"schedule": {
            "name": "s", "cron": "30 2 1 1 *", "time_zone": "Europe/Berlin", "paused": paused,
            "tasks": [{"kind": "echo"}]
        }};
        node.try_put_schedule(request).await.unwrap().schedule.unwrap()
    };
    let next = written(put(false).await.next_times.first().copied());
    let expected = [
        ("name", "s"),
        ("cron", "30 2 1 1 *"),
        ("time_zone", "Europe/Berlin"),
        (&whether("paused"), "no"),
        (&in_utc(&db, "next_time"), &next),
    ];
    assert_row(&db, "taskyard_schedules", &expected).await;
    put(true).await;
    assert_row(&db, "taskyard_schedules", &[(&whether("paused"), "yes"), ("next_time", NULL)])
        .await;
    node.try_delete_schedule(msg! {"name": "s"}).await.unwrap();
    assert_eq!(db.count("taskyard_schedules").await, 0);
}

on_every_database!(names_that_a_collation_would_confuse_stay_apart);
async fn names_that_a_collation_would_confuse_stay_apart(db: Database) {
    let mut node = db.serve("[queues.q]\n[queues.Q]").await;
    let texts = ["e", "E", "e ", "é", "e\u{301}", "ss", "ß", "🦀", "🦞", "%", "1", "1.0"];
    let ids_given = ["a", "A", "b", "B", "c", "C", "d", "D", "e", "E", "f", "F"];
    let spec = |(id, text): (&str, &str)| {
        let queue = if id == id.to_lowercase() { "q" } else { "Q" };
        msg! {
            "id": id, "kind": "idle", "queue": queue, "key": text, "labels": {"l": text},
            "unique": {"key": text}
        }
    };
    assert_eq!(node.batch(ids_given.into_iter().zip(texts).map(spec)).await, ids_given);
    node.restart().await;

    for (id, text) in ids_given.into_iter().zip(texts) {
        assert_eq!(node.get(id).await.spec.unwrap().key, text);
        assert_eq!(ids(&node.list(msg! {"key": text}).await), [id]);
        assert_eq!(ids(&node.list(msg! {"labels": {"l": text}}).await), [id]);
        assert_task(&db, id, &[("task_key", text), (&label(&db, "l"), text)]).await;
    }
    assert_eq!(db.count("taskyard_tasks WHERE queue = 'q'").await, 6);
    assert_eq!(db.count("taskyard_queues").await, 3);
}

on_every_database!(every_byte_of_a_payload_and_a_result_comes_back);
async fn every_byte_of_a_payload_and_a_result_comes_back(db: Database) {
    let mut node = db.serve("").await;
    let long = "é".repeat(100_000);
    let awkward = "\u{feff} '\\' \"$1\" ?; --\r\n\u{1a}\u{fffd}\u{10ffff} ";
    let every_byte = payload::Body::Data((0..=255).collect::<Vec<u8>>().into());
    // Each with what the view shows of it.
    let cases = [
        (Payload::text(awkward, "text/plain"), awkward),
        (Payload::text(long.clone(), ""), &long),
        (Payload::text("a\0b", "application/json"), NULL),
        (Payload::text("", "text/plain"), NULL),
        (Payload { body: Some(every_byte), content_type: "image/png".into() }, NULL),
    ];
    let echo = |(payload, _): &(Payload, &str)| TaskSpec {
        payload: Some(payload.clone()),
        ..TaskSpec::new("echo")
    };
    let ids = node.batch(cases.iter().map(echo)).await;
    node.drained("default").await;
    node.restart().await;

    for (id, (payload, shown)) in ids.iter().zip(cases) {
        let task = node.get(id).await;
        assert_eq!(task.spec.unwrap().payload.as_ref(), Some(&payload));
        assert_eq!(task.outcome, Some(task::Outcome::Result(payload)));
        assert_task(&db, id, &[("payload", shown), ("result", shown)]).await;
    }
}

on_every_database!(the_finest_times_and_largest_numbers_come_back_exactly);
async fn the_finest_times_and_largest_numbers_come_back_exactly(db: Database) {
    let mut node = db.serve("").await;
    let spec = msg! {"id": "a", "kind": "job", "run_time": "2001-02-03T04:05:06.123456789Z"};
    node.submit(spec).await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    let progress: Progress = msg! {"done": i64::MAX.to_string(), "message": "\0"};
    worker.report(&attempt, Report { progress: Some(progress.clone()), ..msg! {} });
    let task = node.wait_for("a", |task| task.progress.is_some()).await;
    node.restart().await;
    let stored = node.get("a").await;
    assert_eq!((stored.spec, stored.progress), (task.spec, Some(progress)));
    assert_task(&db, "a", &[("progress_done", &i64::MAX.to_string())]).await;
}

on_databases!(a_latin1_database_takes_any_text: postgres Postgres);
async fn a_latin1_database_takes_any_text(db: Database) {
    db.recreate_as_latin1().await;
    let mut node = db.serve("inbox = true").await;

    // The first is refused, with a reason that quotes a character which the database lacks.
    db.execute(
        r#"INSERT INTO taskyard_inbox (task) VALUES ('{"kind": "echo", "\u20ac": 1}'),
           ('{"id": "a", "kind": "echo", "key": "\u20ac", "title": "\u20ac", "labels": {"l": "\u20ac"},
              "payload": {"text": "\u20ac"}}')"#,
    )
    .await;
    eventually("the sound row", async || node.exists("a").await).await;
    node.finished("a").await;
    let set_aside = async || db.count("taskyard_inbox WHERE error IS NOT NULL").await == 1;
    eventually("the other to be set aside", set_aside).await;

    node.submit(msg! {"id": "b", "kind": "job"}).await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    let failing =
        msg! {"progress": {"message": "€"}, "failure": {"message": "€\0", "permanent": true}};
    worker.finish(&attempt, failing).await;
    node.restart().await;
    let [task] = node.list(msg! {"key": "€", "labels": {"l": "€"}}).await.try_into().unwrap();
    assert_eq!((result(&task), &*task.spec.as_ref().unwrap().title), ("€", "€"));
    assert_eq!(failure(&node.get("b").await).message, "€\0");
    assert_eq!(db.column("state", "taskyard_tasks ORDER BY id").await, ["succeeded", "failed"]);
}
