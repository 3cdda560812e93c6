//! What a Hello says of its kinds: their defaults, and their shares of its slots.

use taskyard::{Config, Context, Handlers, TaskError, Worker};

use super::*;

const TEAMS: &str = "
    [queues.exports]
    [queues.payroll]
    [tokens]
    admin = { secret = 'admin', roles = ['admin'] }
    exports = { secret = 'exports', roles = ['admin'], queues = ['exports'] }";

async fn declare(api: &Api, defaults: Value) -> Result<ScriptedWorker, Status> {
    let hello =
        msg! {"worker_id": unique(), "kinds": ["job"], "slots": 9, "defaults": {"job": defaults}};
    ScriptedWorker::connect(api, hello).await
}

/// The queue and the timeout, in seconds, that a task is given.
async fn placed(api: &Api, worker: &mut ScriptedWorker, spec: TaskSpec) -> (String, i64) {
    let attempt = worker.assigned(&api.submit(spec).await.id).await;
    (attempt.queue, attempt.timeout.unwrap_or_default().seconds)
}

on_every_database!(a_workers_defaults_outlast_it_and_the_server);
async fn a_workers_defaults_outlast_it_and_the_server(db: Database) {
    let mut node = db.serve("").await;
    let defaults =
        json!({"queue": "new", "timeout": "70s", "ttl": "900s", "retry": {"max_attempts": 1}});
    drop(declare(&node, defaults).await.unwrap());
    node.kill().await;
    node.restart().await;

    let mut worker = node.worker("job", 9).await;
    assert!(node.submit(job("a")).await.expire_time.is_some());
    let attempt = worker.next().await;
    assert_eq!((&*attempt.queue, attempt.timeout.unwrap().seconds), ("new", 70));
    worker.fail(&attempt).await;
    assert_eq!(node.get("a").await.state(), State::Failed);
    drop(worker);

    let mut worker = declare(&node, json!({})).await.unwrap();
    assert_eq!(placed(&node, &mut worker, job("b")).await, ("default".into(), 0));
}

#[tokio::test]
async fn the_spec_beats_the_file_which_beats_the_worker_which_beats_the_caller() {
    let node = Database::sqlite().serve("[queues.theirs]\n[kinds.job]\ntimeout = '20s'").await;
    let knowing =
        |id| TaskSpec { defaults: Some(msg! {"queue": "theirs", "timeout": "40s"}), ..job(id) };
    let mut worker = node.worker("job", 9).await;
    assert_eq!(placed(&node, &mut worker, knowing("a")).await, ("theirs".into(), 20));
    assert!(node.try_submit(job("a")).await.unwrap().duplicate);
    drop(worker);

    let mut worker = declare(&node, json!({"queue": "new", "timeout": "30s"})).await.unwrap();
    assert_eq!(placed(&node, &mut worker, knowing("b")).await, ("new".into(), 20));
    let own = msg! {"kind": "job", "queue": "default", "timeout": "10s"};
    assert_eq!(placed(&node, &mut worker, own).await, ("default".into(), 10));
}

#[tokio::test]
async fn defaults_stay_within_the_tokens_queues() {
    let node = Database::sqlite().serve(TEAMS).await;
    let (admin, exports) = (node.with_token("admin"), node.with_token("exports"));
    let outside = declare(&exports, json!({"queue": "payroll"})).await.map(drop);
    refused(outside, Code::PermissionDenied, "NOT_ALLOWED");

    drop(declare(&exports, json!({"queue": "exports", "timeout": "5s"})).await.unwrap());
    let mut worker = admin.worker("job", 9).await;
    assert_eq!(placed(&admin, &mut worker, job("a")).await, ("exports".into(), 5));
    let theirs = in_queue("payroll", job("b"));
    assert_eq!(placed(&admin, &mut worker, theirs).await, ("payroll".into(), 0));
    drop(worker);

    let mut worker = declare(&admin, json!({"queue": "payroll"})).await.unwrap();
    let _ignored = declare(&exports, json!({"queue": "exports"})).await.unwrap();
    assert_eq!(placed(&admin, &mut worker, job("c")).await, ("payroll".into(), 0));
}

#[tokio::test]
async fn a_schedule_places_its_steps_alike_before_and_after_a_restart() {
    let mut node = Database::sqlite().serve("").await;
    node.set_queue("exports", msg! {}).await;
    let step = json!({"id": "step", "kind": "job", "defaults": {"queue": "exports"}});
    let put = msg! {"schedule": {"name": "yearly", "cron": "@yearly", "tasks": [step]}};
    node.try_put_schedule(put).await.unwrap();
    for due in ["2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"] {
        let firing = node.try_trigger(msg! {"name": "yearly", "due_time": due}).await.unwrap();
        let step = node.get(&format!("{}:step", firing.task_id)).await;
        assert_eq!(step.spec.unwrap().queue, "default");
        node.restart().await;
    }
}

#[tokio::test]
async fn a_kind_takes_no_more_than_its_share_of_the_slots() {
    let node = Database::sqlite().serve("").await;
    node.batch(["a", "b", "c"].map(job)).await;
    node.batch(["x", "y", "z"].map(|id| msg! {"id": id, "kind": "other"})).await;
    let hello = msg! {
        "worker_id": unique(), "kinds": ["job", "other"], "slots": 3, "kind_slots": {"job": 1}
    };
    let mut first = ScriptedWorker::connect(&node, hello).await.unwrap();
    let held = first.take(3).await;
    assert_eq!(Vec::from_iter(held.iter().map(|it| &*it.task_id)), ["a", "x", "y"]);

    let mut worker = first.reconnect(&node, &Vec::from_iter(&held)).await;
    worker.succeed(&held[1], "").await;
    worker.succeed(&held[2], "").await;
    assert_eq!(worker.next().await.task_id, "z");
    worker.assert_idle().await;
    worker.succeed(&held[0], "").await;
    assert_one_by_one(&mut worker, &["b", "c"]).await;
}

#[tokio::test]
async fn a_rust_worker_declares_its_file_and_can_share_its_slots() {
    let node = Database::sqlite().serve("").await;
    let file = "[queues.new]\n[kinds.job]\nqueue = 'new'";
    let config = Config::parse(file, "kinds.toml".as_ref()).unwrap();
    let queue = async |context: Context, (): ()| Ok::<_, TaskError>(context.queue().to_owned());
    let handlers = Handlers::new().add("job", queue).add("other", queue);
    let handlers = handlers.share_slots("both", 4, ["job", "other"]);
    let worker = Worker::new(node.client.clone(), handlers, &config).unwrap().name("w").start();
    within("the worker", worker.ready()).await.unwrap();

    assert_eq!(result(&node.run(job("a")).await), "\"new\"");
    assert_eq!(result(&node.run(msg! {"kind": "other"}).await), "\"default\"");
    let listed = node.try_list_workers(msg! {}).await.unwrap().workers;
    let shared = listed.iter().find(|it| it.name == "w/both").unwrap();
    assert_eq!((shared.slots, shared.kinds.len()), (4, 2));
}
