//! A call to a follower is the same call, by the same caller, and opens no other way in.

use super::*;

const NODE_NAME: &str = "node.taskyard.invalid";
const QUEUES: &str = "[queues.mine]\n[queues.theirs]\n";
const ADMIN: &str = "[tokens]\nadmin = { secret = 'admin', roles = ['admin'] }\n";
const NARROW: &str = "
    narrow = { secret = 'narrow', roles = ['submit', 'read', 'work'], queues = ['mine'] }
    reader = { secret = 'reader', roles = ['read'] }";

on_server_databases!(a_forwarded_call_has_the_rights_that_its_own_node_gave_it);
async fn a_forwarded_call_has_the_rights_that_its_own_node_gave_it(db: Database) {
    // The leader is open, so a grant that was dropped on the way would show as too many rights.
    let [leader, follower] = db.in_turn([QUEUES, &format!("{QUEUES}{ADMIN}{NARROW}")]).await;
    leader.submit(msg! {"id": "theirs", "kind": "job", "queue": "theirs"}).await;
    let (narrow, reader) = (follower.with_token("narrow"), follower.with_token("reader"));
    narrow.submit(msg! {"id": "mine", "kind": "job", "queue": "mine", "title": "Mine"}).await;

    assert_eq!(follower.try_list(msg! {}).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(reader.try_submit(job("a")).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(ids(&reader.list(msg! {}).await), ["mine", "theirs"]);
    assert_eq!(ids(&narrow.list(msg! {}).await), ["mine"]);
    assert_eq!(narrow.try_cancel(msg! {"id": "theirs"}).await.unwrap_err().code(), Code::NotFound);
    narrow.try_submit(msg! {"kind": "job", "queue": "theirs"}).await.unwrap_err();
    let scraped = follower.metrics("narrow").await;
    assert!(scraped.keys().any(|series| series.contains("queue=mine")), "{scraped:#?}");
    assert!(scraped.keys().all(|series| !series.contains("theirs")), "{scraped:#?}");

    let link = follower.with_token(&reader.try_share(msg! {"id": "mine"}).await.unwrap().token);
    let [shared] = link.list(msg! {}).await.try_into().unwrap();
    assert_eq!(shared.spec, Some(msg! {"title": "Mine"}));
    link.try_cancel(msg! {"id": "mine"}).await.unwrap_err();

    let mut worker = narrow.worker("job", 2).await;
    let attempt = worker.assigned("mine").await;
    worker.assert_idle().await;
    follower.with_token("admin").try_upload(&attempt, "f", b"another token").await.unwrap_err();
    narrow.try_upload(&attempt, "f", b"its own").await.unwrap();
}

on_server_databases!(the_node_that_takes_a_submit_applies_its_own_kinds);
async fn the_node_that_takes_a_submit_applies_its_own_kinds(db: Database) {
    let kind =
        |queue, timeout| format!("{QUEUES}[kinds.job]\nqueue = '{queue}'\ntimeout = '{timeout}s'");
    let [leader, follower] = db.in_turn([&kind("theirs", 100), &kind("mine", 200)]).await;
    let mut worker = leader.worker("job", 9).await;
    for (node, queue, timeout) in [(&leader, "theirs", 100), (&follower, "mine", 200)] {
        node.submit(TaskSpec::new("job")).await;
        node.batch([TaskSpec::new("job")]).await;
        for attempt in worker.take(2).await {
            assert_eq!((&*attempt.queue, attempt.timeout.unwrap().seconds), (queue, timeout));
        }
    }
}

on_server_databases!(a_forwarded_call_keeps_its_deadline_and_its_errors_details);
async fn a_forwarded_call_keeps_its_deadline_and_its_errors_details(db: Database) {
    let config = "[queues.default]\nconcurrency = 1\ncapacity = 0\nwhen_full = 'wait'";
    let [leader, follower] = db.in_turn([config, config]).await;
    follower.submit(job("first")).await;
    invalid(follower.try_submit(msg! {"id": "no-kind"}).await, "kind");

    // Only a leader that knows the deadline can refuse just before it.
    let mut request = tonic::Request::new(SubmitRequest { task: Some(job("late")) });
    request.set_timeout(ms(2_000));
    let reply = follower.client.tasks().submit(request).await;
    refused(reply, Code::ResourceExhausted, "QUEUE_FULL");
    leader.cancel("first").await;
    leader.barrier().await;
    assert!(!leader.exists("late").await);
}

on_server_databases!(a_forwarded_call_keeps_its_trace);
async fn a_forwarded_call_keeps_its_trace(db: Database) {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00000000000000aa-01";
    let [_leader, follower] = db.in_turn(["", ""]).await;
    let mut request = tonic::Request::new(SubmitRequest { task: Some(job("a")) });
    request.metadata_mut().insert("traceparent", PARENT.parse().unwrap());
    follower.client.tasks().submit(request).await.unwrap();
    assert_eq!(follower.worker("job", 1).await.next().await.traceparent, PARENT);
}

on_server_databases!(a_follower_serves_json_files_and_large_messages);
async fn a_follower_serves_json_files_and_large_messages(db: Database) {
    let [_leader, follower] = db.in_turn(["", ""]).await;
    let submit = http_client().post(follower.url("/taskyard.v1.TaskService/Submit"));
    let submit = submit.header("content-type", "application/json");
    let reply = submit.body(r#"{"task": {"id": "a", "kind": "job"}}"#).send().await.unwrap();
    assert_eq!(reply.status(), 200);

    let mut worker = follower.worker("job", 1).await;
    let attempt = worker.next().await;
    let file = follower.try_upload(&attempt, "f", b"content").await.unwrap();
    worker.succeed(&attempt, "").await;
    let fetched = http_client().get(follower.url(&file.download_path)).send().await.unwrap();
    assert_eq!(fetched.text().await.unwrap(), "content");

    // More than the 4 MiB at which gRPC stops by default.
    let payload = Some(Payload::text("x".repeat(1 << 20), ""));
    follower.batch(vec![TaskSpec { payload, ..TaskSpec::new("idle") }; 5]).await;
}

on_server_databases!(nodes_forward_with_tokens_tls_and_client_certificates_on);
async fn nodes_forward_with_tokens_tls_and_client_certificates_on(db: Database) {
    let (ca, stranger) = (Authority::generate(), Authority::generate());
    ca.write_to(db.dir());
    let config = format!(
        "[tls]\ncert = 'server.pem'\nkey = 'server.key'\nclient_ca = 'ca.pem'\n{QUEUES}{ADMIN}"
    );
    let [mut leader, follower] = db.in_turn([&config, &config]).await;
    let admin = ca.caller(&follower, Some(&ca)).with_token("admin");
    assert_eq!(admin.run(TaskSpec::new("echo")).await.state(), State::Succeeded);

    for node in [&leader, &follower] {
        let no_token = ca.caller(node, Some(&ca)).try_list(msg! {}).await;
        assert_eq!(no_token.unwrap_err().code(), Code::Unauthenticated);
        for issuer in [None, Some(&stranger)] {
            ca.caller(node, issuer).with_token("admin").try_list(msg! {}).await.unwrap_err();
        }
        node.with_token("admin").try_list(msg! {}).await.unwrap_err();
    }
    leader.terminate().await;
    assert_eq!(admin.list(msg! {}).await.len(), 1);
}

on_server_databases!(nodes_encrypt_what_they_forward_even_with_no_tls_configured);
async fn nodes_encrypt_what_they_forward_even_with_no_tls_configured(db: Database) {
    let (_leader, link) = leader_behind_proxy(&db, "").await;
    let (sent, readable) = (link.count(""), link.count("confidential"));
    let follower = db.serve("").await;
    let task = follower.run(msg! {"kind": "echo", "payload": {"text": "confidential"}}).await;
    assert_eq!(result(&task), "confidential");
    assert!(sent() > 0 && readable() == 0);
}

on_server_databases!(a_caller_cannot_pass_for_a_node);
async fn a_caller_cannot_pass_for_a_node(db: Database) {
    let config = format!("{QUEUES}{ADMIN}{NARROW}");
    let nodes = db.in_turn([&config, &config]).await;
    let admin = nodes[0].with_token("admin");
    admin.submit(msg! {"id": "theirs", "kind": "job", "queue": "theirs"}).await;

    let claiming = |token: Option<&str>, value: &[u8]| {
        let mut request = tonic::Request::new(ListRequest::default());
        let headers = request.metadata_mut();
        headers.insert_bin("taskyard-grant-bin", tonic::metadata::MetadataValue::from_bytes(value));
        if let Some(token) = token {
            headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        request
    };
    let stranger = Authority::generate().issue();
    for node in &nodes {
        // The second is a whole grant: the role `admin`, and a fingerprint.
        for value in [&[][..], &[&b"\x1a\x05admin\x42\x20"[..], &[0; 32]].concat()] {
            let mut tasks = node.client.tasks();
            let refusal = tasks.list(claiming(None, value)).await.unwrap_err();
            assert_eq!(refusal.code(), Code::Unauthenticated);
            let listed = tasks.list(claiming(Some("narrow"), value)).await.unwrap();
            assert_eq!(listed.get_ref().tasks, []);
        }

        // With no `[tls]`, the port speaks TLS only to a holder of the nodes' own key.
        let identity = reqwest::Identity::from_pem((stranger.0.clone() + &stranger.1).as_bytes());
        let trusting =
            || reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        for client in [trusting(), trusting().identity(identity.unwrap())] {
            let client =
                client.resolve(NODE_NAME, node.address).http2_prior_knowledge().build().unwrap();
            for host in ["127.0.0.1", NODE_NAME] {
                let request = client.get(format!("https://{host}:{}/healthz", node.address.port()));
                within("a refusal", request.send()).await.unwrap_err();
            }
        }
    }
}
