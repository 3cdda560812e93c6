//! Summarize, the filters on outcomes, the counts of relatives, the history, and who calls.

mod failures;
mod history;
mod relatives;

use crate::{conformance::*, support::*};

const TOKENS: &str = "
    [queues.exports]
    [queues.payroll]
    [tokens]
    admin = { secret = 'admin', roles = ['admin'] }
    exports = { secret = 'exports', roles = ['read', 'submit'], queues = ['exports'] }
    worker = { secret = 'worker', roles = ['work'] }";

/// Ends the next `count` attempts of the kind `job`: for good with a message, or else with success.
async fn run_jobs(api: &Api, count: usize, message: impl Fn(&str) -> Option<String>) {
    let mut worker = api.worker("job", 1_000).await;
    for _ in 0..count {
        let attempt = worker.next().await;
        let report = match message(&attempt.task_id) {
            Some(message) => msg! {"failure": {"message": message, "permanent": true}},
            None => msg! {"result": {}},
        };
        worker.report(&attempt, report);
    }
    worker.send(msg! {"drain": true});
    worker.sync().await;
}

#[tokio::test]
async fn a_caller_is_told_its_name_roles_and_queues() {
    let node = Database::sqlite().serve(TOKENS).await;
    let ask = async |token| node.with_token(token).try_get_caller(msg! {}).await;
    let exports = ask("exports").await.unwrap();
    assert_eq!((&*exports.name, exports.all_queues), ("exports", false));
    assert_eq!(
        (exports.roles.join(" "), exports.queues.join(" ")),
        ("submit read".into(), "exports".into())
    );
    assert_eq!(ask("admin").await.unwrap().roles, ["submit", "read", "work", "admin"]);
    assert_eq!(ask("worker").await.unwrap().roles, ["work"]);
    refused(ask("wrong").await, Code::Unauthenticated, "BAD_TOKEN");

    let anyone = Database::sqlite().serve("").await.try_get_caller(msg! {}).await.unwrap();
    assert_eq!((&*anyone.name, anyone.all_queues, anyone.roles.len()), ("", true, 4));
}

on_every_database!(dependents_are_listed_in_either_order);
async fn dependents_are_listed_in_either_order(db: Database) {
    let node = db.serve(TOKENS).await;
    let admin = node.with_token("admin");
    let after = |id, first| in_queue("exports", job_after(id, &[first]));
    let first = in_queue("payroll", job("first"));
    admin.batch([first, after("a", "first"), after("b", "first"), after("c", "a")]).await;
    assert_eq!(ids(&admin.list(msg! {"depends_on": "first"}).await), ["b", "a"]);
    assert_eq!(ids(&admin.list(msg! {"depends_on": ""}).await), ["first"]);
    assert_eq!(admin.list(msg! {"depends_on": "nobody"}).await, []);
    let exports = node.with_token("exports");
    assert_eq!(exports.list(msg! {"depends_on": "first"}).await, []);
    assert_eq!(ids(&exports.list(msg! {"depends_on": "a", "queue": "exports"}).await), ["c"]);

    let page = admin.try_list(msg! {"oldest_first": true, "page_size": 3}).await.unwrap();
    assert_eq!(ids(&page.tasks), ["first", "a", "b"]);
    let rest = admin.try_list(msg! {"oldest_first": true, "page_token": page.next_page_token});
    assert_eq!(ids(&rest.await.unwrap().tasks), ["c"]);
    invalid(admin.try_list(msg! {"page_token": page.next_page_token}).await, "page_token");
}

on_every_database!(a_graph_reaches_both_ways_within_the_tokens_queues);
async fn a_graph_reaches_both_ways_within_the_tokens_queues(db: Database) {
    let node = db.serve(TOKENS).await;
    let (admin, ours) = (node.with_token("admin"), |spec| in_queue("exports", spec));
    let chain = [job("a"), job_after("b", &["a"]), job_after("c", &["b"]), job_under("child", "c")];
    let beyond =
        [in_queue("payroll", job_after("theirs", &["c"])), ours(job_after("last", &["theirs"]))];
    admin.batch(chain.map(ours).into_iter().chain(beyond).chain([ours(job("alone"))])).await;
    let around = async |api: &Api, id| {
        let graph = api.try_graph(msg! {"id": id}).await.unwrap();
        let mut ids = ids(&graph.tasks);
        ids.sort_unstable();
        (ids.join(" "), graph.partial)
    };
    assert_eq!(around(&admin, "b").await, ("a b c child last theirs".into(), false));
    assert_eq!(around(&node.with_token("exports"), "child").await, ("a b c child".into(), false));

    admin.batch(jobs(500, msg! {"parent_id": "big"}).into_iter().chain([job("big")])).await;
    assert_eq!(around(&admin, "big").await, ("big".into(), true));
    admin.batch(jobs(600, msg! {"depends_on": ["alone"]})).await;
    let wide = admin.try_graph(msg! {"id": "alone"}).await.unwrap();
    assert_eq!((wide.tasks.len(), &*wide.tasks[0].id, wide.partial), (500, "alone", true));
}

#[tokio::test]
async fn the_busiest_keys_come_first() {
    let node = Database::sqlite().serve("").await;
    let keys = [("a", 1), ("b", 5), ("", 9), ("c", 3)];
    node.batch(keys.into_iter().flat_map(|(key, count)| jobs(count, msg! {"key": key}))).await;
    let request = msg! {"queue": "default", "busiest_first": true, "page_size": 2};
    let reply = node.try_list_keys(request).await.unwrap();
    assert_eq!(Vec::from_iter(reply.keys.iter().map(|it| &*it.key)), ["b", "c"]);
    assert_eq!(reply.next_page_token, "");
}

#[tokio::test]
async fn a_worker_that_drains_says_so() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    worker.send(msg! {"drain": true});
    worker.sync().await;
    let workers = node.try_list_workers(msg! {}).await.unwrap().workers;
    let draining = workers.iter().filter(|it| it.draining).map(|it| (&*it.name, it.disconnected));
    assert_eq!(Vec::from_iter(draining), [("scripted", false)]);
}
