//! `taskyard bench`, at sizes that show only that each workload works.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::*;

async fn bench(db: &Database, line: &str) -> Ran {
    let mut command = taskyard();
    command.args(["bench", "--json"]).args(line.split(' ')).env("TMPDIR", db.dir());
    command.args(db.url.iter().flat_map(|url| ["--database", url.as_str()]));
    Ran::of(&mut command, b"").await
}

async fn measures(db: &Database, line: &str, figure: &str) -> Value {
    let report: Value = serde_json::from_str(&bench(db, line).await.ok()).unwrap();
    assert!(report[figure].is_number(), "{line}: {report}");
    assert_eq!(db.dir().read_dir().unwrap().count(), 0, "{line} left files behind");
    report
}

#[tokio::test]
async fn each_workload_reports_its_figure() {
    let cases = [
        ("single --tasks 100 --in-process", "tasks_per_s"),
        ("latency --tasks 10", "p99_ms"),
        ("backlog --tasks 100", "resident_mib"),
        ("rate --tasks 20", "percent_of_limit"),
        ("idle --seconds 1", "percent_of_a_core"),
        ("failures --tasks 1000", "summarize_ms"),
        ("queries --tasks 100", "list_two_labels_ms"),
        ("group --tasks 100", "tasks_per_s"),
        ("chain --tasks 10", "step_ms"),
        ("cancel --tasks 100", "submit_p99_ms"),
        ("file --file-mib 1", "down_mib_per_s"),
        ("watches --tasks 2 --watchers 10 --seconds 2", "kib_per_watch"),
        ("commands --tasks 10", "xargs_per_s"),
        ("http --tasks 10", "tasks_per_s"),
        ("load --tasks 100 --queues 7 --kinds 3", "load_ms"),
    ];
    for (line, figure) in cases {
        measures(&Database::sqlite(), line, figure).await;
    }
}

#[tokio::test]
async fn bulk_runs_under_each_condition() {
    let conditions = [
        "--payload-bytes 65536 --labels 3 --random-ids --slots 10 --scrape --watch-many 3",
        "--keys 7 --limit capacity,rate,key-concurrency,key-capacity,key-rate --retention 1ms",
        "--blocked key --blocked-tasks 20 --finished 20",
        "--blocked kind --blocked-tasks 20",
        "--blocked paused --blocked-tasks 20",
        "--blocked delayed --blocked-tasks 20",
    ];
    for condition in conditions {
        measures(&Database::sqlite(), &format!("bulk --tasks 50 {condition}"), "tasks_per_s").await;
    }
}

#[tokio::test]
async fn bulk_runs_with_each_feature() {
    for feature in ["unique", "weights --keys 7", "ordered --keys 7", "ttl", "within", "spawn"] {
        let line = format!("bulk --tasks 50 --feature {feature}");
        measures(&Database::sqlite(), &line, "tasks_per_s").await;
    }
}

#[tokio::test]
async fn stall_reports_the_longest_wait_in_each_case() {
    let cases = "schedules chain nest retention delete kinds queues key-rate delays expiry";
    // Most of a case's time is spent waiting for it to fall due.
    stream::iter(cases.split(' '))
        .for_each_concurrent(3, async |case| {
            let line = format!("stall --case {case} --tasks 10 --seconds 2");
            measures(&Database::sqlite(), &line, "submit_max_ms").await;
        })
        .await;
}

#[tokio::test]
async fn options_that_cannot_work_are_refused() {
    for (line, cause) in [
        ("bulk --nodes 2", "several nodes need PostgreSQL or MySQL"),
        ("bulk --round-trip 1ms", "--round-trip needs PostgreSQL or MySQL"),
        ("takeover --nodes 1", "at least two --nodes"),
        ("single --feature spawn", "only for bulk"),
        ("bulk --round-trip 1ms --database postgres://127.0.0.1/a?port=1", "as HOST:PORT"),
    ] {
        bench(&Database::sqlite(), line).await.fails_with(cause);
    }
}

on_server_databases!(a_submit_on_any_node_takes_at_least_the_round_trip);
async fn a_submit_on_any_node_takes_at_least_the_round_trip(db: Database) {
    let line = "single --tasks 20 --callers 2 --nodes 2 --round-trip 5ms";
    let report = measures(&db, line, "submit_p50_round_trips").await;
    assert!(report["submit_p50_round_trips"].as_f64().unwrap() >= 1.0, "{report}");
}

on_server_databases!(takeover_reports_what_the_other_nodes_saw);
async fn takeover_reports_what_the_other_nodes_saw(db: Database) {
    let line = "takeover --tasks 50 --nodes 2 --fault term --seconds 2";
    let report = measures(&db, line, "longest_call_ms").await;
    assert_eq!((&report["attempts_lost"], &report["watches"]), (&0.into(), &20.into()), "{report}");
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn bulk_runs_with_a_token_and_tls() {
    measures(&Database::sqlite(), "bulk --tasks 50 --secure", "tasks_per_s").await;
}

on_server_databases!(wake_crosses_nodes_and_a_used_database_is_refused);
async fn wake_crosses_nodes_and_a_used_database_is_refused(db: Database) {
    let report = measures(&db, "wake --tasks 3", "p99_ms").await;
    assert_eq!(report["settings"]["database"], db.url.as_ref().unwrap().scheme());
    bench(&db, "bulk --tasks 1").await.fails_with("already holds tasks");
}

#[tokio::test]
async fn a_database_that_holds_tasks_is_refused() {
    let db = Database::sqlite();
    let line = format!("bulk --tasks 1500 --database sqlite://{}/kept.db", db.dir().display());
    let report: Value = serde_json::from_str(&bench(&db, &line).await.ok()).unwrap();
    assert_eq!(
        (&report["succeeded_in_store"], &report["settings"]["slots"]),
        (&1500.into(), &2000.into())
    );
    bench(&db, &line).await.fails_with("already holds tasks");
}
