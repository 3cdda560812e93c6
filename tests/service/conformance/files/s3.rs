//! What can go wrong between a server and S3.

use futures::StreamExt;
use object_store::{
    aws::{AwsAuthorizer, AwsCredential},
    client::{HttpRequest, HttpRequestBody},
};

use super::*;

/// Whether S3 lists an unfinished upload under the store's prefix.
async fn has_unfinished_upload(store: &Store) -> bool {
    let Store::S3 { prefix } = store else { panic!("a folder has no uploads") };
    let endpoint = outside::variable("TEST_S3_URL");
    let url = format!("{endpoint}/{}?prefix={prefix}&uploads=", outside::S3_BUCKET);
    let credential = AwsCredential {
        key_id: outside::variable("TEST_S3_KEY"),
        secret_key: outside::variable("TEST_S3_SECRET"),
        token: None,
    };
    let mut signed: HttpRequest = http::Request::get(&url).body(HttpRequestBody::empty()).unwrap();
    AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut signed, None).unwrap();
    let response = http_client().get(url).headers(signed.headers().clone()).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap().contains(&format!("<Key>{prefix}/"))
}

/// Sends more than one part of a file, and never its end.
async fn endless_upload(api: &Api, attempt: &Assignment) {
    let first: UploadRequest = msg! {"attempt_id": attempt.attempt_id, "name": "f"};
    let piece = UploadRequest { data: noise(256 << 10).into(), ..msg! {} };
    let pieces = [first].into_iter().chain(vec![piece; 36]);
    let endless = futures::stream::iter(pieces).chain(futures::stream::pending());
    api.client.workers().upload(endless).await.unwrap_err();
}

/// Waits until an upload has begun, and its id is stored beside it.
async fn upload_under_way(store: &Store) {
    eventually("an upload", async || {
        has_unfinished_upload(store).await && store.holds_any(|object| object.size > 0).await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_parts_of_an_upload_that_is_broken_off_are_aborted() {
    let (store, db) = (Store::s3(), Database::sqlite());
    let node = store.launch(&db, "").start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let (attempt, proxy) = (worker.next().await, Proxy::start(node.address).await);
    let caller = Api::new(proxy.address);
    tokio::join!(endless_upload(&caller, &attempt), async {
        upload_under_way(&store).await;
        proxy.cut();
    });
    eventually("the abort", async || !has_unfinished_upload(&store).await).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_parts_that_a_killed_server_left_are_aborted() {
    let (store, db) = (Store::s3(), Database::sqlite());
    let mut node = store.launch(&db, "lease = '2s'").start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let (attempt, caller) = (worker.next().await, Api::new(node.address));
    tokio::join!(endless_upload(&caller, &attempt), async {
        upload_under_way(&store).await;
        node.kill().await;
    });
    drop(worker);
    assert!(has_unfinished_upload(&store).await);
    node.restart().await;
    eventually("the abort", async || !has_unfinished_upload(&store).await).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_request_that_s3_leaves_unanswered_is_sent_again() {
    let endpoint: url::Url = outside::variable("TEST_S3_URL").parse().unwrap();
    let proxy = Proxy::start(endpoint.socket_addrs(|| None).unwrap()[0]).await;
    let db = Database::sqlite();
    let launch = Store::s3().launch(&db, "").env([
        ("AWS_ENDPOINT", &*format!("http://{}", proxy.address)),
        ("AWS_READ_TIMEOUT", "1s"),
        ("RUST_LOG", "info"),
        // Plain HTTP needs no certificate authorities.
        ("SSL_CERT_FILE", "/dev/null"),
    ]);
    let node = launch.start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = worker.next().await;

    proxy.black_hole();
    let (file, ()) = tokio::join!(node.try_upload(&attempt, "f", b"kept"), async {
        eventually("a stall", async || node.server_log().contains("Timeout")).await;
        proxy.restore();
    });
    file.unwrap();
    worker.succeed(&attempt, "").await;
    assert_eq!(node.download("a", "f").await, b"kept");
}
