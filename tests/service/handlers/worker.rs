//! The library's worker: its slots, its connection and its shutdown.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU32, Ordering},
};

use taskyard::{Context, config::Kind, executor::WorkerError};
use tokio::sync::Semaphore;

use super::*;

/// The kind `gated`, which tells of each start, and ends when it is given a permit.
fn gated() -> (Handlers, mpsc::UnboundedReceiver<Context>, Arc<Semaphore>) {
    let (started, starts) = mpsc::unbounded_channel();
    let gate = Arc::new(Semaphore::new(0));
    let permits = gate.clone();
    let handler = move |context: Context, ()| {
        started.send(context.clone()).unwrap();
        let permits = permits.clone();
        async move {
            context.until_stopped(permits.acquire()).await??.forget();
            Ok(context.attempt())
        }
    };
    (Handlers::new().add("gated", handler), starts, gate)
}

#[tokio::test]
async fn each_kind_has_its_own_slots_and_the_configuration_has_the_last_word() {
    let node = Database::sqlite().serve("").await;
    let (handlers, _starts, _gate) = gated();
    let handlers = handlers.slots("gated", 9).add("few", async |_, ()| Ok(())).slots("few", 3);
    let mut config = impatient();
    config.kinds.insert("gated".into(), Kind { slots: Some(2), ..Kind::default() });
    let worker = Worker::new(node.client.clone(), handlers, &config).unwrap().name("box").start();
    worker.ready().await.unwrap();

    node.batch(vec![once("gated", ""); 5]).await;
    assert_eq!(node.run(once("few", "")).await.state(), State::Succeeded);
    node.wait_for_counts("default", |counts| (counts.running, counts.queued) == (2, 3)).await;
    let workers = node.try_list_workers(msg! {}).await.unwrap().workers;
    let slots = |name| workers.iter().find(|worker| worker.name == name).unwrap().slots;
    assert_eq!((slots("box/gated"), slots("box/few")), (2, 3));
}

#[tokio::test]
async fn every_task_of_a_burst_runs_once() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let count = async |_, ()| Ok(CALLS.fetch_add(1, Ordering::Relaxed));
    let (node, _worker) = service(Handlers::new().add("count", count)).await;
    node.batch(vec![once("count", ""); 5_000]).await;
    assert_eq!(node.drained("default").await.succeeded, 5_000);
    assert_eq!(CALLS.load(Ordering::Relaxed), 5_000);
}

on_every_database!(a_server_restart_costs_a_worker_no_task);
async fn a_server_restart_costs_a_worker_no_task(db: Database) {
    let mut node = db.serve("").await;
    // A worker each, since two attempts reach one gate in either order.
    let start_one = async || {
        let (handlers, mut starts, gate) = gated();
        let worker = work(&node.client, handlers.slots("gated", 1), &impatient()).await;
        node.submit(once("gated", "")).await;
        (told(&mut starts).await, gate, starts, worker)
    };
    let (ending, ending_gate, ending_starts, _ending_worker) = start_one().await;
    let (uploading, uploading_gate, uploading_starts, _uploading_worker) = start_one().await;

    // One ends while the server is away, and the other begins an upload.
    node.kill().await;
    ending_gate.add_permits(1);
    let upload = uploading.upload_file("manifest", "Cargo.toml");
    tokio::join!(upload, node.restart()).0.unwrap();
    node.wait_for_counts("default", |counts| counts.succeeded == 1).await;
    node.terminate().await;
    node.restart().await;
    uploading_gate.add_permits(1);

    for attempt in [&ending, &uploading] {
        assert_eq!(attempt_failures(&node.finished(attempt.task_id()).await), [None]);
    }
    assert_eq!(node.get(uploading.task_id()).await.files.len(), 1);
    assert!(ending_starts.is_empty() && uploading_starts.is_empty());
}

#[tokio::test]
async fn an_outcome_that_vanishes_on_the_way_is_sent_again() {
    let node = Database::sqlite().serve("").await;
    let proxy = Proxy::start(node.address).await;
    let (handlers, mut starts, gate) = gated();
    let _worker = work(&Api::new(proxy.address).client, handlers, &impatient()).await;
    let id = node.submit(once("gated", "")).await.id;
    told(&mut starts).await;

    proxy.black_hole();
    gate.add_permits(1);
    eventually("the handler to end", async || gate.available_permits() == 0).await;
    // A round trip on the same runtime, in which the outcome is sent.
    assert_eq!(node.run(once("echo", "")).await.state(), State::Succeeded);
    proxy.cut();
    proxy.restore();
    assert_eq!(attempt_failures(&node.finished(&id).await), [None]);
}

#[tokio::test]
async fn a_checkpoint_that_vanishes_on_the_way_is_sent_again() {
    let node = Database::sqlite().serve("").await;
    let proxy = Proxy::start(node.address).await;
    let (handlers, mut starts, _gate) = gated();
    let worker = work(&Api::new(proxy.address).client, handlers, &impatient()).await;
    let id = node.submit(thrice("gated", "")).await.id;
    let context = told(&mut starts).await;

    proxy.black_hole();
    context.checkpoint(&7).unwrap();
    // A round trip on the same runtime, in which the checkpoint is sent.
    assert_eq!(node.run(once("echo", "")).await.state(), State::Succeeded);
    proxy.cut();
    proxy.restore();
    within("the shutdown", worker.shutdown()).await;
    let next = node.worker("gated", 1).await.assigned(&id).await;
    assert_eq!(next.checkpoint.unwrap().as_bytes(), b"7");
}

#[tokio::test]
async fn a_worker_leaves_a_silent_connection_before_its_lease_runs_out() {
    let node = Database::sqlite().serve("lease = '4s'").await;
    let proxy = Proxy::start(node.address).await;
    let (handlers, mut starts, gate) = gated();
    let client = Client::connect(proxy.address.to_string()).await.unwrap();
    let _worker = work(&client, handlers, &impatient()).await;
    let id = node.submit(once("gated", "")).await.id;
    told(&mut starts).await;

    // The connection loses bytes in each direction and stays dead, while new ones work again.
    proxy.black_hole();
    let unheard = node.submit(once("gated", "")).await.id;
    node.reaches(&unheard, State::Running).await;
    assert!(tokio::time::timeout(ms(200), client.get(&id)).await.is_err());
    proxy.restore();
    gate.add_permits(2);
    for id in [id, unheard] {
        assert_eq!(attempt_failures(&node.finished(&id).await), [None]);
    }
}

#[tokio::test]
async fn a_worker_cut_off_past_its_lease_stops_once_it_is_back() {
    let node = Database::sqlite().serve("lease = '4s'").await;
    let proxy = Proxy::start(node.address).await;
    let (handlers, mut starts, _gate) = gated();
    let _worker = work(&Api::new(proxy.address).client, handlers, &impatient()).await;
    let id = node.submit(thrice("gated", "")).await.id;
    let stale = told(&mut starts).await;

    proxy.black_hole();
    let mut successor = node.worker("gated", 1).await;
    let attempt = successor.next().await;
    proxy.cut();
    proxy.restore();
    within("the stop", stale.stopping()).await;
    assert_eq!(stale.stop_reason(), Some(FailureReason::WorkerLost));
    assert!(stale.upload("late", &b"x"[..]).await.is_err());

    successor.succeed(&attempt, "second").await;
    assert_eq!(result(&node.finished(&id).await), "second");
}

#[tokio::test]
async fn a_worker_waits_for_a_server_that_is_not_up_yet() {
    let mut node = Database::sqlite().serve("").await;
    node.kill().await;
    let idle = Worker::new(node.client.clone(), gated().0, &Config::default()).unwrap().start();
    within("a shutdown with no server", idle.shutdown()).await;

    let (client, config) = (node.client.clone(), impatient());
    let handlers = Handlers::new().add("job", async |_, ()| Ok(()));
    let (_worker, ()) = tokio::join!(work(&client, handlers, &config), node.restart());
    assert_eq!(node.run(once("job", "")).await.state(), State::Succeeded);
}

#[tokio::test]
async fn a_refusal_that_cannot_pass_is_an_error() {
    let token = "[tokens.worker]\nsecret = 'worker-secret-for-tests'\nroles = ['work']";
    let node = Database::sqlite().serve(token).await;
    for (token, kind, code) in [
        ("wrong", "job", Code::Unauthenticated),
        ("worker-secret-for-tests", "not a name", Code::InvalidArgument),
    ] {
        let handlers = Handlers::new().add(kind, async |_, ()| Ok(()));
        let worker = Worker::new(node.with_token(token).client, handlers, &impatient()).unwrap();
        let error = within("the refusal", worker.run(std::future::pending::<()>())).await;
        assert!(matches!(error, Err(WorkerError::Refused { status, .. }) if status.code() == code));
    }
}

#[tokio::test]
async fn a_shutdown_lets_running_tasks_finish_and_takes_no_more() {
    let node = Database::sqlite().serve("").await;
    let (handlers, mut starts, gate) = gated();
    let config = Config { shutdown_grace: Duration::from_secs(3600), ..Config::default() };
    let worker = work(&node.client, handlers.slots("gated", 1), &config).await;
    let ids = node.batch(vec![once("gated", ""); 2]).await;
    told(&mut starts).await;

    let finish = async { gate.add_permits(1) };
    within("the shutdown", async { tokio::join!(biased; worker.shutdown(), finish) }).await;
    assert_eq!(node.get(&ids[0]).await.state(), State::Succeeded);
    assert_eq!(attempt_failures(&node.get(&ids[1]).await), []);
}

#[tokio::test]
async fn a_shutdown_under_load_strands_no_task() {
    let node = Database::sqlite().serve("").await;
    let config = Config { shutdown_grace: Duration::ZERO, ..Config::default() };
    let worker =
        work(&node.client, Handlers::new().add("job", async |_, ()| Ok(())), &config).await;
    node.batch(vec![thrice("job", ""); 5_000]).await;
    within("the shutdown", worker.shutdown()).await;
    assert_eq!(node.list(msg! {"states": ["STATE_RUNNING"]}).await, []);
}

#[tokio::test]
async fn a_shutdown_interrupts_what_is_left_even_if_its_thread_never_returns() {
    static RELEASE: OnceLock<()> = OnceLock::new();
    let stuck = |context: Context, ()| {
        context.progress(1, 0, "");
        RELEASE.wait();
        Ok(())
    };
    let (handlers, mut starts, _gate) = gated();
    let (node, worker) = service(handlers.add_blocking("stuck", stuck)).await;
    let ids = node.batch([thrice("gated", ""), thrice("stuck", "")]).await;
    told(&mut starts).await;
    under_way(&node, &ids[1]).await;

    within("the shutdown", worker.shutdown()).await;
    for id in ids {
        let task = node.reaches(&id, State::Queued).await;
        assert_eq!(attempt_failures(&task), [Some(FailureReason::Interrupted)]);
    }
    RELEASE.set(()).unwrap();
}

#[tokio::test]
async fn a_kind_that_cannot_work_is_refused_at_the_start() {
    for (settings, problem) in [
        ("command = ['awk', '{print $1}']", "command[1]: the { at character 1"),
        ("command = ['{program}']", "command[0]"),
        ("url = 'http://{host}/hunter2'", "only in the path or the query"),
        ("url = 'http://127.0.0.1/hunter2/{'", "character 26"),
        ("url = 'http://127.0.0.1/'\nsigning_secret = 'whsec_hunter2!'", "base64"),
    ] {
        let error = Database::sqlite().launch(&format!("[kinds.bad]\n{settings}")).refusal().await;
        assert!(error.contains("kinds.bad") && error.contains(problem), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
