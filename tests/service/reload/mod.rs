//! SIGHUP, and certificates that are renewed.

mod certificates;
mod kinds;
mod tokens;
mod worker;

use std::fs;

use crate::support::*;

#[track_caller]
fn assert_reloaded(outcome: String) {
    assert!(outcome.trim_end().ends_with("reloaded the configuration"), "{outcome}");
}

#[track_caller]
fn assert_refused(outcome: String, why: &str) {
    assert!(outcome.contains("changed nothing") && outcome.contains(why), "{outcome}");
}

/// A kind whose result is `word`. It ends once a file has its task's id for a name.
fn gated(kind: &str, word: &str, slots: u32) -> String {
    let script =
        r#"until [ -e "$TASKYARD_TASK_ID" ]; do sleep 0.02; done; printf $0 > "$TASKYARD_RESULT""#;
    format!("kinds.{kind} = {{ command = ['sh', '-c', '{script}', '{word}'], slots = {slots} }}\n")
}

/// Lets a task of a [`gated`] kind end, and gives its result, which its first attempt must have made.
async fn finish(db: &Database, api: &Api, id: &str) -> String {
    fs::write(db.dir().join(id), "").unwrap();
    let task = api.finished(id).await;
    assert_eq!(attempt_failures(&task), [None]);
    result(&task).into()
}

/// The slots of the connected workers that take a kind's tasks.
async fn slots(api: &Api, kind: &str) -> u32 {
    let workers = api.try_list_workers(msg! {}).await.unwrap().workers;
    let serving =
        workers.iter().filter(|it| !it.draining && !it.disconnected && it.kinds == [kind]);
    serving.map(|worker| worker.slots).sum()
}

/// The nodes of a service, of which the last forwards unless it is SQLite's only one.
async fn nodes(db: &Database, config: &str) -> Vec<Node> {
    match db.product {
        Product::Sqlite => db.in_turn([config]).await.into(),
        _ => db.in_turn([config; 2]).await.into(),
    }
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_says_why() {
    let old = "tokens.old = { secret = 'old', roles = ['admin'] }\n";
    let mut node = Database::sqlite().serve(old).await;
    let api = node.with_token("old");
    api.set_queue("live", msg! {}).await;
    let steps = serde_json::json!([{"kind": "job", "queue": "live"}]);
    let new = "tokens.new = { secret = 'new', roles = ['admin'] }\nqueues.new = {}\nkinds.job.queue = 'new'\n";

    // Only the leader knows that this schedule was edited, to what the new kind forbids.
    let schedule =
        |cron| format!("schedules.s = {{ cron = '{cron}', tasks = [{{ kind = 'job' }}] }}");
    assert_reloaded(node.reload(&format!("{old}{}", schedule("@yearly"))).await);
    let edit = msg! {"schedule": {"name": "s", "cron": "@yearly", "tasks": steps}};
    api.try_put_schedule(edit).await.unwrap();

    for (bad, why) in [
        (format!("{new}queus.x = {{}}"), "toml:4: queus: unknown key"),
        (format!("{new}queues.x.max_concurrency = 5"), "queues.x.max_concurrency"),
        (format!("{new}kinds.x.command = ['echo', '{{']"), "kinds.x"),
        (format!("{new}tls = {{ cert = 'none.pem', key = 'none.key' }}"), "none.pem"),
        (format!("{new}{}", schedule("@monthly")), "schedules.s"),
        ("queues.new = {}".into(), "no tokens"),
    ] {
        assert_refused(node.reload(&bad).await, why);
        refused(node.with_token("new").try_list(msg! {}).await, Code::Unauthenticated, "BAD_TOKEN");
        refused(api.try_get_queue(msg! {"name": "new"}).await, Code::NotFound, "QUEUE_NOT_FOUND");
        assert_eq!(api.submit(TaskSpec::new("job")).await.spec.unwrap().queue, "default");
    }
}

#[tokio::test]
async fn settings_that_need_a_restart_are_named_and_the_rest_applied() {
    let mut node = Database::sqlite().serve("").await;
    let origin = "https://app.example.com";
    let config =
        format!("lease = '1h'\ninbox = true\nallowed_origins = ['{origin}']\n[queues.new]");
    let outcome = node.reload(&config).await;
    assert!(outcome.contains("needs a restart: lease, inbox"), "{outcome}");
    node.queue("new").await;
    assert_eq!(node.worker("job", 1).await.lease, Duration::from_secs(15));
    let page = http_client().get(node.url("/healthz")).header("origin", origin).send().await;
    assert_eq!(page.unwrap().headers()["access-control-allow-origin"], origin);
}

#[tokio::test]
async fn a_server_with_no_file_survives_the_signal() {
    let db = Database::sqlite();
    let log = db.dir().join("log");
    let mut serve = taskyard();
    serve.args(["serve", "--listen", "127.0.0.1:0"]).current_dir(db.dir());
    serve.stdout(std::process::Stdio::piped()).stderr(fs::File::create(&log).unwrap());
    let mut server = serve.spawn().unwrap();
    let api = Api::new(listening(&mut server).await.unwrap());
    let outcome = hang_up(server.id().unwrap(), || fs::read_to_string(&log).unwrap()).await;
    assert_refused(outcome, "no --config");
    assert_eq!(api.run(TaskSpec::new("echo")).await.state(), State::Succeeded);
}

on_databases!(a_reload_waits_out_an_outage: postgres Postgres);
async fn a_reload_waits_out_an_outage(db: Database) {
    let (db, proxy) = db.behind_proxy().await;
    let mut node = db.serve("").await;
    proxy.cut();
    node.becomes_ready(false).await;
    // The reload goes on in the server, though nothing here waits for it.
    let _ = futures::poll!(Box::pin(node.reload("[queues.new]")));
    eventually("the warning", async || node.server_log().contains("the reload must wait")).await;
    proxy.restore();
    eventually("the queue", async || node.try_get_queue(msg! {"name": "new"}).await.is_ok()).await;
}
