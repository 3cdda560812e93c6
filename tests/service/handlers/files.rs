//! Whatever a command leaves in `$TASKYARD_FILES` is kept, or fails its task by name.

use taskyard::{Context, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// A server whose kind `sh` runs its payload in `$TASKYARD_FILES`.
async fn serve() -> Node {
    Database::sqlite().serve(&script("sh", r#"cd "$TASKYARD_FILES"; eval "$(cat)""#, &[])).await
}

#[tokio::test]
async fn files_in_folders_keep_their_names_and_reach_dependants() {
    let node = serve().await;
    let make =
        "mkdir -p year=2026/é empty; printf a > year=2026/part.csv; printf b > year=2026/é/.x";
    let read =
        r#"cd "$TASKYARD_INPUTS/make/files/year=2026"; cat part.csv é/.x > "$TASKYARD_RESULT""#;
    node.batch([once("sh", make).id("make"), once("sh", read).id("read").depends_on("make")]).await;

    assert_eq!(result(&node.finished("read").await), "ab");
    let names: Vec<_> = node.get("make").await.files.into_iter().map(|file| file.name).collect();
    assert_eq!(names, ["year=2026/part.csv", "year=2026/é/.x"]);
    assert_eq!(node.download("make", "year=2026/part.csv").await, b"a");
}

#[tokio::test]
async fn what_cannot_be_kept_fails_the_task_by_name() {
    let node = serve().await;
    let long = "d".repeat(200);
    let too_long = format!("mkdir {long}; : > {long}/{long}");
    let too_many = format!("touch $(seq -f part-%g 0 {})", limits::FILES);
    for (leave, name, why) in [
        (": > a; ln -s a link", "\"link\"", "symbolic link"),
        ("mkdir a; ln -s .. a/loop", "a/loop", "symbolic link"),
        ("mkfifo pipe", "\"pipe\"", "not a regular file"),
        (r#": > "$(printf 'caf\351')""#, r"caf\xE9", "not UTF-8"),
        (r#": > "$(printf 'a\nb')""#, r"a\nb", "control character"),
        (r": > 'a\b'", r"a\\b", "relative path"),
        (&too_long, &long, "255 bytes"),
        (&too_many, "part-", "1000 files"),
    ] {
        let task = node.run(thrice("sh", leave)).await;
        assert_failed(&task, 1, name);
        assert_failed(&task, 1, why);
    }
}

#[tokio::test]
async fn a_file_that_was_cut_short_is_never_shown() {
    let careless = async |context: Context, again: bool| {
        let error = Err::<&[u8], _>(std::io::Error::other("the source broke"));
        let broken =
            tokio_util::io::StreamReader::new(futures::stream::iter([Ok(&b"1"[..]), error]));
        assert!(context.upload("rows.csv", broken).await.is_err());
        if again {
            context.upload("rows.csv", &b"1,2"[..]).await?;
        }
        Ok(())
    };
    let (node, _worker) = service(Handlers::new().add("job", careless)).await;
    assert_failed(&node.run(once("job", "false")).await, 1, r#""rows.csv" was cut short"#);
    let task = node.run(once("job", "true")).await;
    assert_eq!(node.download(&task.id, "rows.csv").await, b"1,2");
}

#[tokio::test]
async fn a_long_upload_and_the_reading_of_inputs_ride_out_an_outage() {
    let (started, mut starts) = mpsc::unbounded_channel();
    let wait = move |context: Context, ()| {
        started.send(context.clone()).unwrap();
        async move {
            context.stopping().await;
            Ok(())
        }
    };
    let (mut node, _worker) = service(Handlers::new().add("job", wait)).await;
    node.batch([once("echo", "7").id("first"), once("job", "").id("job").depends_on("first")])
        .await;
    let context = told(&mut starts).await;

    let content: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(20_000);
    let (mut source, stream) = tokio::io::duplex(64 << 10);
    let outage = async {
        source.write_all(&content).await.unwrap();
        node.kill().await;
        let (read, ()) = tokio::join!(context.dependency_result::<u8>("first"), node.restart());
        assert_eq!(read.unwrap(), 7);
        source.shutdown().await.unwrap();
    };
    let upload = context.upload("big", stream.chain(&b"end"[..]));
    within("the upload", async { tokio::join!(upload, outage) }).await.0.unwrap();

    node.cancel("job").await;
    assert_eq!(attempt_failures(&node.finished("job").await), [None]);
    assert!(node.download("job", "big").await == [&content[..], b"end"].concat());
}
