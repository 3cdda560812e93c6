//! Result files, in a folder and on S3.

mod s3;

use std::{fs, path::Path};

use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, aws::AmazonS3Builder};
use sha2::{Digest, Sha256};

use super::*;

/// Where a test's servers keep files.
enum Store {
    Folder(std::path::PathBuf),
    S3 { prefix: String },
}

impl Store {
    fn folder(db: &Database) -> Self {
        Store::Folder(db.dir().join(unique()))
    }

    fn s3() -> Self {
        Store::S3 { prefix: unique() }
    }

    fn launch(&self, db: &Database, config: &str) -> Launch {
        match self {
            Store::Folder(path) => db.launch(config).files(path.to_str().unwrap()),
            Store::S3 { prefix } => {
                let address = format!("s3://{}/{prefix}", outside::S3_BUCKET);
                // An `http://` endpoint says enough.
                let mut environment = outside::s3_environment();
                environment.retain(|(name, _)| *name != "AWS_ALLOW_HTTP");
                db.launch(config).files(&address).env(environment)
            }
        }
    }

    /// Whether it has an object of this size, by which the tests tell their files apart.
    async fn holds(&self, size: u64) -> bool {
        match self {
            Store::Folder(path) => folder_holds(path, size),
            Store::S3 { .. } => self.holds_any(|object| object.size == size).await,
        }
    }

    async fn holds_any(&self, wanted: impl Fn(&ObjectMeta) -> bool) -> bool {
        let Store::S3 { prefix } = self else { panic!("a folder has no objects") };
        let settings = outside::s3_environment().into_iter();
        let builder = settings.fold(AmazonS3Builder::new(), |builder, (name, value)| {
            builder.with_config(name.to_lowercase().parse().unwrap(), value)
        });
        let bucket = builder.with_bucket_name(outside::S3_BUCKET).with_allow_http(true).build();
        let objects = bucket.unwrap().list(Some(&prefix.as_str().into()));
        objects.try_any(|object| std::future::ready(wanted(&object))).await.unwrap()
    }
}

fn folder_holds(folder: &Path, size: u64) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| match entry.metadata() {
        Ok(metadata) if metadata.is_file() => metadata.len() == size,
        _ => folder_holds(&entry.path(), size),
    })
}

/// Declares a test for a folder on every database, and for S3 on SQLite.
macro_rules! on_every_store {
    ($name:ident) => {
        mod $name {
            use super::*;

            on_every_database!(folder);
            async fn folder(db: Database) {
                super::$name(Store::folder(&db), db).await;
            }

            #[tokio::test]
            #[ignore = "needs scripts/test-all"]
            async fn s3() {
                super::$name(Store::s3(), Database::sqlite()).await;
            }
        }
    };
}

fn noise(length: usize) -> Vec<u8> {
    (0..length).map(|n| (n % 251) as u8).collect()
}

on_every_store!(a_file_is_shown_once_its_attempt_succeeds);
async fn a_file_is_shown_once_its_attempt_succeeds(store: Store, db: Database) {
    let mut node = store.launch(&db, "").start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = worker.next().await;
    let (name, data) = ("Заказы #1 50%?.csv", noise(11 << 20));
    let file = node.try_upload(&attempt, name, &data).await.unwrap();
    let empty = node.try_upload(&attempt, "empty", b"").await.unwrap();
    assert_eq!((&*file.name, &*file.content_type, file.size), (name, "text/plain", 11 << 20));
    assert_eq!(file.sha256, hex::encode(Sha256::digest(&data)));

    assert_eq!(node.get("a").await.files, []);
    let early = node.try_download(msg! {"id": "a", "name": name}).await;
    refused(early.map(drop), Code::NotFound, "FILE_NOT_FOUND");
    worker.succeed(&attempt, "").await;
    refused(
        node.try_upload(&attempt, "late", b"").await,
        Code::FailedPrecondition,
        "ATTEMPT_ENDED",
    );

    node.restart().await;
    let shown = node.get("a").await.files;
    assert!(shown.len() == 2 && shown.contains(&file) && shown.contains(&empty), "{shown:#?}");
    assert!(node.download("a", name).await == data);
    assert_eq!(node.download("a", "empty").await, b"");
    for offset in [data.len() - 3, data.len()] {
        let tail = node.try_download(msg! {"id": "a", "name": name, "offset": offset}).await;
        assert_eq!(tail.unwrap(), data[offset..]);
    }
    invalid(node.try_download(msg! {"id": "a", "name": name, "offset": u64::MAX}).await, "offset");
    refused(
        node.try_download(msg! {"id": "a", "name": "EMPTY"}).await,
        Code::NotFound,
        "FILE_NOT_FOUND",
    );
}

on_every_store!(only_the_winning_attempts_files_are_kept_until_the_task_goes);
async fn only_the_winning_attempts_files_are_kept_until_the_task_goes(store: Store, db: Database) {
    let node = store.launch(&db, "lease = '2s'").start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(msg! {"id": "a", "kind": "job", "retry": {"initial_backoff": "0.001s"}}).await;
    let failed = worker.next().await;
    node.try_upload(&failed, "f", &noise(1001)).await.unwrap();
    assert!(store.holds(1001).await);
    worker.finish(&failed, msg! {"checkpoint": {"text": "row 7"}, "failure": {}}).await;
    let lost = worker.next().await;
    assert_eq!(lost.checkpoint, None, "resuming would cut the files short");
    node.try_upload(&lost, "g", &noise(1002)).await.unwrap();

    drop(worker);
    let mut worker = node.worker("job", 1).await;
    let winner = worker.next().await;
    let file = node.try_upload(&winner, "f", &noise(1003)).await.unwrap();
    worker.succeed(&winner, "").await;
    assert_eq!(node.get("a").await.files, [file]);
    eventually("the losers' files to go", async || {
        !store.holds(1001).await && !store.holds(1002).await
    })
    .await;
    assert_eq!(node.download("a", "f").await, noise(1003));

    node.try_delete(msg! {"id": "a"}).await.unwrap();
    eventually("the winner's file to go", async || !store.holds(1003).await).await;
}

on_every_store!(a_download_under_way_outlives_its_task);
async fn a_download_under_way_outlives_its_task(store: Store, db: Database) {
    let node = store.launch(&db, "").start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let (attempt, data) = (worker.next().await, noise(16 << 20));
    node.try_upload(&attempt, "f", &data).await.unwrap();
    worker.succeed(&attempt, "").await;

    let request: DownloadRequest = msg! {"id": "a", "name": "f"};
    let mut stream = node.client.tasks().download(request).await.unwrap().into_inner();
    let mut received = next(&mut stream).await.data.to_vec();
    node.set_queue("default", msg! {"retention": "0.001s"}).await;
    eventually("pruning", async || !node.exists("a").await).await;
    rest(stream).await.unwrap().iter().for_each(|part| received.extend_from_slice(&part.data));
    assert!(received == data);
    eventually("the file to go", async || !store.holds(16 << 20).await).await;
}

on_every_database!(a_bad_upload_is_refused_and_its_attempt_carries_on);
async fn a_bad_upload_is_refused_and_its_attempt_carries_on(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = worker.next().await;
    for name in ["", ".", "..", "../f", "a\\b", "a\nb", &"x".repeat(256)] {
        invalid(node.try_upload(&attempt, name, b"x").await, "name");
    }
    let unknown = node.try_upload(&msg! {"attempt_id": "nope"}, "f", b"x").await;
    refused(unknown, Code::FailedPrecondition, "ATTEMPT_ENDED");

    // An upload that the caller breaks off must not be taken for a whole file.
    let first = msg! {"attempt_id": attempt.attempt_id, "name": "partial", "data": "AAAA"};
    let endless = futures::StreamExt::chain(tokio_stream::once(first), tokio_stream::pending());
    let proxy = Proxy::start(node.address).await;
    let mut stub = Api::new(proxy.address).client.workers();
    let (broken, ()) = tokio::join!(stub.upload(endless), async {
        tokio::time::sleep(ms(200)).await;
        proxy.cut();
    });
    broken.unwrap_err();

    let longest = "é".repeat(127) + "x";
    node.try_upload(&attempt, &longest, b"first").await.unwrap();
    node.try_upload(&attempt, &longest, b"sent again").await.unwrap();
    worker.succeed(&attempt, "").await;
    assert_eq!(node.get("a").await.files.len(), 1);
    assert_eq!(node.download("a", &longest).await, b"sent again");
}

#[tokio::test]
async fn a_task_has_at_most_a_thousand_files() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = worker.next().await;
    let upload =
        async |n: u32| drop(node.try_upload(&attempt, &n.to_string(), b"x").await.unwrap());
    futures::StreamExt::for_each_concurrent(futures::stream::iter(0..1000), 50, upload).await;
    refused(node.try_upload(&attempt, "more", b"x").await, Code::InvalidArgument, "INVALID_FIELD");
    worker.succeed(&attempt, "").await;
    assert_eq!(node.get("a").await.files.len(), 1000);
}

on_server_databases!(nodes_must_see_the_same_store);
async fn nodes_must_see_the_same_store(db: Database) {
    let store = Store::s3();
    let (first, second) =
        tokio::join!(store.launch(&db, "").start(), store.launch(&db, "").start());
    for other in [Store::s3(), Store::folder(&db)] {
        let error = other.launch(&db, "").refusal().await;
        assert!(error.contains("files"), "{error}");
    }

    let mut worker = first.worker("job", 1).await;
    first.submit(job("a")).await;
    let attempt = worker.next().await;
    second.try_upload(&attempt, "f", b"shared").await.unwrap();
    worker.succeed(&attempt, "").await;
    assert_eq!(first.download("a", "f").await, b"shared");
}
