//! The numbers in `payload.json` come back exactly, whichever way they go in.

use proptest::{
    collection::vec,
    num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL},
    prelude::*,
    strategy::ValueTree,
    test_runner::TestRunner,
};
use sea_orm::ConnectionTrait;
use serde_json::json;

use super::{
    websocket::{Socket, handshake},
    *,
};

const LIMIT: i64 = 1 << 53;
/// Decimals that no double holds, beside a string that only looks like a number.
const LONG: &str = r#"{"a": [1234567890.123456789, 1e-400], "\"9007199254740993\\": true}"#;

/// The same thousand doubles on every run, and their JSON.
fn doubles() -> (Vec<f64>, String) {
    let double = prop_oneof![
        Just(920.0864349327219),
        -1000.0..1000.0,
        (1 - LIMIT..LIMIT).prop_map(|whole| whole as f64),
        (POSITIVE | NEGATIVE | NORMAL | SUBNORMAL)
            .prop_filter("accepted", |number| number.abs() < LIMIT as f64),
    ];
    let doubles = vec(double, 1000).new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let json = format!("{doubles:?}");
    (doubles, json)
}

fn spec(id: &str, json: &str) -> String {
    format!(r#"{{"id": "{id}", "kind": "echo", "payload": {{"json": {json}}}}}"#)
}

/// Read by the standard library, so that a fault in the JSON parser cannot cancel itself out.
#[track_caller]
fn assert_exact(task: &Task, sent: &[f64]) {
    let numbers = result(task).trim_matches(['[', ']']).split(',');
    let got: Vec<f64> = numbers.map(|number| number.trim().parse().unwrap()).collect();
    assert_eq!(got.len(), sent.len());
    got.iter().zip(sent).for_each(|(got, sent)| assert_eq!(got, sent));
}

/// Checks an interface that takes a `TaskSpec` in JSON.
async fn keeps_numbers(node: &Node, submit: impl AsyncFn(String)) {
    let (doubles, json) = doubles();
    for (id, json) in [("doubles", &*json), ("long", LONG)] {
        submit(spec(id, json)).await;
        eventually("the task", async || node.exists(id).await).await;
    }
    assert_exact(&node.finished("doubles").await, &doubles);
    let long = node.finished("long").await.outcome;
    assert_eq!(long, Some(task::Outcome::Result(Payload::text(LONG, JSON))));
}

async fn command_line(node: &Node, arguments: &[&str]) {
    let mut command = taskyard();
    command.args(arguments).env("TASKYARD_SERVER", node.address.to_string());
    let output = within("the command", command.output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn over_grpc() {
    use prost_types::{ListValue, value::Kind};

    let (node, (doubles, _)) = (open_server().await, doubles());
    let values = doubles.iter().map(|&number| Kind::NumberValue(number).into()).collect();
    let body = payload::Body::Json(Kind::ListValue(ListValue { values }).into());
    let spec = TaskSpec::new("echo").payload(Payload { body: Some(body), ..msg! {} });
    assert_exact(&node.run(spec).await, &doubles);
}

#[tokio::test]
async fn over_json() {
    let node = open_server().await;
    let batch = |spec| post(&node, "TaskService/SubmitBatch", format!(r#"{{"tasks": [{spec}]}}"#));
    keeps_numbers(&node, async |spec| drop(answer(batch(spec), 200).await)).await;
    let too_large = spec("large", "[0.12345678901234567890, 9007199254740993]");
    assert_says(&answer(batch(too_large), 400).await, "2^53");
}

#[tokio::test]
async fn over_a_websocket() {
    let node = open_server().await;
    keeps_numbers(&node, async |spec| {
        let request = format!(r#"{{"task": {spec}}}"#);
        let socket = Socket::open(handshake(&node, "SubmitAndWatch"), request).await;
        assert_eq!(socket.rest().await.1, 1000);
    })
    .await;
}

#[tokio::test]
async fn on_the_command_line() {
    let (node, (doubles, json)) = (open_server().await, doubles());
    command_line(&node, &["submit", "--id", "a", "echo", &json]).await;
    assert_exact(&node.finished("a").await, &doubles);
}

#[tokio::test]
async fn in_a_task_file() {
    let node = open_server().await;
    let file = node.data_dir().with_file_name("tasks.jsonl");
    keeps_numbers(&node, async |spec| {
        std::fs::write(&file, spec).unwrap();
        command_line(&node, &["submit", "--file", file.to_str().unwrap()]).await;
    })
    .await;
}

#[tokio::test]
async fn in_a_schedule_of_the_configuration() {
    let (doubles, json) = doubles();
    let step = format!("{{ kind = 'echo', payload = {{ json = {json} }} }}");
    let config = format!("[schedules.s]\ncron = '@yearly'\ntasks = [{step}]");
    let node = Database::sqlite().serve(&config).await;
    answer(post(&node, "ScheduleService/TriggerSchedule", json!({"name": "s"})), 200).await;
    let step = node.list(msg! {"kind": "echo"}).await.remove(0);
    assert_exact(&node.finished(&step.id).await, &doubles);
}

on_server_databases!(in_the_inbox);
async fn in_the_inbox(db: Database) {
    let (node, application) = (db.serve("inbox = true").await, db.connect().await);
    keeps_numbers(&node, async |spec| {
        let mut insert = sea_orm::sea_query::Query::insert();
        insert.into_table("taskyard_inbox").columns(["task"]).values_panic([spec.into()]);
        application.execute(&insert).await.unwrap();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn in_a_redis_list() {
    let (url, list) = (outside::redis_url(), unique());
    let config = format!("[redis.test]\nurl = '{url}'\nlist = '{list}'");
    let node = Database::sqlite().serve(&config).await;
    keeps_numbers(&node, async |spec| {
        let mut redis = redis::Client::open(&*url).unwrap().get_connection().unwrap();
        redis::cmd("LPUSH").arg(&list).arg(spec).exec(&mut redis).unwrap();
    })
    .await;
}
