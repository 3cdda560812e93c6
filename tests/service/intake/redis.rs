use ::redis::{Client, FromRedisValue, ToRedisArgs, aio::MultiplexedConnection, cmd};
use url::Url;

use super::*;

/// A list of the test's own, which servers reach through a proxy.
struct List {
    name: String,
    redis: MultiplexedConnection,
    proxy: Proxy,
}

impl List {
    async fn new() -> List {
        let url: Url = outside::redis_url().parse().unwrap();
        let client = Client::open(url.as_str()).unwrap();
        let patient = ::redis::AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
        List {
            name: unique(),
            redis: client.get_multiplexed_async_connection_with_config(&patient).await.unwrap(),
            proxy: Proxy::start(url.socket_addrs(|| None).unwrap()[0]).await,
        }
    }

    /// Its section of the configuration, to which `kind` may be added.
    fn config(&self) -> String {
        format!("[redis.test]\nurl = 'redis://{}'\nlist = '{}'\n", self.proxy.address, self.name)
    }

    async fn call<T: FromRedisValue>(&self, verb: &str, suffix: &str, args: impl ToRedisArgs) -> T {
        let (key, mut redis) = (format!("{}{suffix}", self.name), self.redis.clone());
        cmd(verb).arg(key).arg(args).query_async(&mut redis).await.unwrap()
    }

    async fn push(&self, items: impl ToRedisArgs) {
        self.call("LPUSH", "", items).await
    }

    /// What the list with this suffix holds, oldest first.
    async fn items<T: FromRedisValue>(&self, suffix: &str) -> Vec<T> {
        self.call::<Vec<T>>("LRANGE", suffix, (0, -1)).await.into_iter().rev().collect()
    }

    async fn emptied(&self) {
        let batch = format!("{}:taskyard:batch", self.name);
        eventually("the list to empty", async || !self.call::<bool>("EXISTS", "", &batch).await)
            .await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn each_item_becomes_one_payload_oldest_first() {
    let list = List::new().await;
    list.push(&["same", "same", "\u{feff}{\"saved\": \"by an editor\"}", ""]).await;
    let node = Database::sqlite().serve(&(list.config() + "kind = 'job'")).await;
    list.emptied().await;
    list.push(b"\xff\x00").await;
    list.emptied().await;

    let expected = ["same", "same", "{\"saved\": \"by an editor\"}", "", "\u{fffd}\0"];
    assert_eq!(payloads(&node, "default").await, expected);
    let tasks = node.list(msg! {}).await;
    let payload = |index: usize| tasks[index].spec.clone().unwrap().payload.unwrap();
    assert_eq!(payload(0).as_bytes(), b"\xff\x00");
    assert_eq!(payload(2).content_type, JSON);
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_list_is_read_over_tls_only_from_a_trusted_server() {
    let (list, url) = (List::new().await, outside::variable("TEST_REDIS_TLS_URL"));
    let config = format!("[redis.test]\nurl = '{url}'\nlist = '{}'\nkind = 'job'", list.name);
    let trusting =
        |file: String| Database::sqlite().launch(&config).env([("SSL_CERT_FILE", file)]).start();
    list.push("sealed").await;

    let wary = trusting(outside::variable("TEST_POSTGRES_CA")).await;
    logs(&wary, "certificate").await;
    let node = trusting(outside::variable("TEST_REDIS_CA")).await;
    list.emptied().await;
    assert_eq!(payloads(&node, "default").await, ["sealed"]);
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_bad_item_is_set_aside_with_its_reason_and_blocks_nothing() {
    let list = List::new().await;
    let node = Database::sqlite().serve(&list.config()).await;
    node.submit(msg! {"id": "taken", "kind": "echo", "queue": "default"}).await;
    let bad: [(&[u8], &str); 7] = [
        (b"private words", "is not a TaskSpec"),
        (b"{\"kind\": \"\xff\"}", "is not a TaskSpec"),
        (br#"{"kind": "job", "colour": 1}"#, "colour"),
        (br#"{"kind": "job", "queue": "nowhere"}"#, "\"nowhere\" does not exist"),
        (br#"{"kind": "job", "id": "taken"}"#, "a different spec"),
        (br#"{"kind": "job", "dependsOn": ["ghost"]}"#, "\"ghost\" does not exist"),
        (&vec![b' '; 9 << 20], "over 8 MiB"),
    ];
    list.push(spec("", "first")).await;
    list.push(&bad.map(|(item, _)| item)).await;
    list.push(format!("\u{feff}{}\r\n", spec("", "last"))).await;
    list.emptied().await;

    assert_eq!(payloads(&node, "default").await, ["", "first", "last"]);
    assert!(list.items::<Vec<u8>>(":dead").await == bad.map(|(item, _)| item));
    let reasons = list.items::<String>(":dead:reasons").await;
    assert_eq!(reasons.len(), bad.len());
    for (reason, (_, expected)) in reasons.iter().zip(bad) {
        assert!(reason.contains(expected), "{reason}");
    }
    logs(&node, "set bad items aside").await;
    assert!(!node.server_log().contains("private words"));
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn items_stay_in_the_list_until_their_queue_has_room() {
    let list = List::new().await;
    list.push(numbers(100)).await;
    let config = list.config() + "kind = 'job'\n[queues.default]\nconcurrency = 1\ncapacity = 2";
    let node = Database::sqlite().serve(&config).await;
    assert_eq!(queued(&node, "default", 3).await, 3);
    eventually("the rest to go back", async || list.items::<String>("").await == numbers(100)[3..])
        .await;

    let _worker = eager_worker(&[&node], 1);
    list.emptied().await;
    assert_eq!(payloads(&node, "default").await, numbers(100));
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_batch_that_was_stored_is_not_stored_again_even_once_its_tasks_are_gone() {
    let list = List::new().await;
    let mut node = Database::sqlite().serve(&(list.config() + "kind = 'job'")).await;
    // With a key of the wrong type in its way, a batch is stored but cannot be closed.
    list.call::<()>("SET", ":dead", "in the way").await;
    list.push(&["same", "same"]).await;
    logs(&node, "WRONGTYPE").await;
    assert_eq!(node.try_cancel(msg! {"filter": {"kind": "job"}}).await.unwrap().count, 2);
    assert_eq!(node.try_delete(msg! {"filter": {"kind": "job"}}).await.unwrap().count, 2);
    node.kill().await;
    assert_eq!(list.items::<String>(":taskyard:batch").await, ["same", "same"]);

    list.call::<()>("DEL", ":dead", None::<&str>).await;
    list.push("same").await;
    node.restart().await;
    list.emptied().await;
    assert_eq!(payloads(&node, "default").await, ["same"]);
}

async fn killed_readers_lose_and_double_no_item(db: Database) {
    let list = List::new().await;
    // So that a batch spends most of its life between the steps.
    list.proxy.delay(ms(5));
    let mut nodes = db.nodes(&(list.config() + "kind = 'job'")).await;
    let twice: Vec<String> = numbers(1_500).into_iter().flat_map(|it| [it.clone(), it]).collect();
    for (round, items) in twice.chunks(300).enumerate() {
        for part in items.chunks(100) {
            list.push(part).await;
            tokio::time::sleep(ms(3 * round as u64)).await;
        }
        let victim = round % nodes.len();
        nodes[victim].restart().await;
    }
    list.emptied().await;
    assert!(payloads(&nodes[0], "default").await == twice);
}

mod killed_readers_lose_and_double_no_item {
    database_test!(
        #[ignore = "needs scripts/test-all"]
        killed_readers_lose_and_double_no_item,
        sqlite,
        Sqlite
    );
    server_database_tests!(killed_readers_lose_and_double_no_item);
}

on_server_databases!(a_node_that_claimed_long_ago_stores_nothing);
async fn a_node_that_claimed_long_ago_stores_nothing(db: Database) {
    let list = List::new().await;
    let config = list.config() + "kind = 'job'";
    let slow = db.serve(&config).await;
    list.push("zero").await;
    list.emptied().await;

    // Its claim reaches Redis, and the answer lies in the proxy while it is frozen.
    list.proxy.delay(ms(300));
    list.push("one").await;
    eventually("the claim", async || !list.items::<String>(":taskyard:batch").await.is_empty())
        .await;
    slow.freeze();
    list.proxy.restore();
    let mut other = db.serve(&config).await;
    list.emptied().await;
    list.push("two").await;
    list.emptied().await;
    other.terminate().await;

    slow.thaw();
    list.push("three").await;
    list.emptied().await;
    assert_eq!(payloads(&slow, "default").await, ["zero", "one", "two", "three"]);
}

on_server_databases!(a_list_is_read_through_outages_of_redis_and_the_database);
async fn a_list_is_read_through_outages_of_redis_and_the_database(db: Database) {
    let (list, (db, database)) = (List::new().await, db.behind_proxy().await);
    list.proxy.cut();
    let node = db.serve(&(list.config() + "kind = 'job'")).await;
    list.push("0").await;
    logs(&node, "intake must wait: Redis failed").await;
    list.proxy.restore();
    logs(&node, "intake has resumed").await;
    list.emptied().await;

    database.cut();
    list.push("1").await;
    logs(&node, "intake must wait: the database is unavailable").await;
    database.restore();
    list.emptied().await;

    let unanswered = database.cut_after(COMMIT_MARK);
    list.push("2").await;
    unanswered.await;
    list.emptied().await;
    assert_eq!(payloads(&node, "default").await, numbers(3));
}

#[tokio::test]
async fn a_wrong_url_is_refused_without_showing_its_password() {
    let config = "[redis.old]\nurl = 'redis://:hunter2@127.0.0.1:port'\nlist = 'tasks'";
    let error = Database::sqlite().launch(config).refusal().await;
    assert!(error.contains("redis.old.url") && !error.contains("hunter2"), "{error}");
}
