//! Submitting, following and controlling tasks.

use std::fs;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::*;

const SCRIPT: &str = "[kinds.sh]\ncommand = ['sh']\nretry = { max_attempts = 1 }";

#[tokio::test]
async fn submit_has_a_flag_for_each_field() {
    let shell = Shell::new("[queues.q]").await;
    shell.run("submit group --id p --hold").await.ok();
    shell.run("submit job --id d").await.ok();
    let line = "submit job {\"n\":1.10} --id a --queue q --priority -2 --key k --label x=1=2 --title T \
        --run-time 2035-01-01T01:00:00+01:00 --timeout 1m --max-attempts 4 --initial-backoff 2s \
        --max-backoff 1h --max-snoozes 5 --hold --depends-on d --parent p --always-run --on-finish hook";
    assert_eq!(shell.run(line).await.ok(), "a\n");
    let expected = msg! {
        "kind": "job", "payload": {"text": "{\"n\":1.10}", "content_type": "application/json"},
        "id": "a", "queue": "q", "priority": -2, "key": "k", "labels": {"x": "1=2"}, "title": "T",
        "run_time": "2035-01-01T00:00:00Z", "timeout": "60s", "hold": true, "depends_on": ["d"],
        "retry": {"max_attempts": 4, "initial_backoff": "2s", "max_backoff": "3600s", "max_snoozes": 5},
        "parent_id": "p", "always_run": true, "on_finish": "hook",
    };
    assert_eq!(shell.run("get a --json").await.message::<Task>().spec, Some(expected));
}

#[tokio::test]
async fn watch_prints_the_result_and_exits_0_only_on_success() {
    let shell = Shell::new(SCRIPT).await;
    let exact = "[9007199254740993, 1.10]";
    assert_eq!(shell.pipe("submit echo - --watch", exact).await.ok(), exact);

    let failed = shell.pipe("submit sh - --id bad --watch", "echo no such month; exit 3").await;
    assert_eq!((failed.code, failed.out.as_str()), (Some(1), ""));
    assert!(
        failed.err.contains("no such month") && failed.err.contains("task bad failed"),
        "{failed:?}"
    );
    assert_eq!(shell.run("watch bad --json").await.code, Some(1));
    assert_eq!(shell.run("logs bad --follow").await.ok(), "no such month\n");
    shell.run("get bad --result").await.fails_with("has no result: failed");
}

#[tokio::test]
async fn an_error_is_one_line_that_names_the_cause() {
    let mut shell = Shell::new("").await;
    shell.run("get nope").await.fails_with("nope");
    shell.run("submit echo --queue exprots").await.fails_with("exprots");
    shell.run("submit echo {month:3}").await.fails_with("not valid JSON");
    shell.pipe("submit echo -", vec![b'x'; 2 << 20]).await.fails_with("1 MiB");
    shell.run("submit --file missing.jsonl").await.fails_with("cannot read missing.jsonl");
    shell.run("cancel").await.fails_with("give a task's id, or a filter");
    shell.run("delete --parent=").await.fails_with("--parent is empty");
    shell.run("cancel --key= --state queued").await.fails_with("--key is empty");
    shell.run("queue clear exprots").await.fails_with("exprots");
    shell.run("list --server ftp://host").await.fails_with("is not a server's address");
    shell.node.kill().await;
    shell.run("list").await.fails_with("cannot reach a server at 127.0.0.1:");
}

#[tokio::test]
async fn a_bad_line_is_reported_by_its_number_and_the_rest_go_in() {
    let shell = Shell::new("[queues.q]").await;
    let huge = format!(r#"{{"title":"{}"}}"#, "x".repeat(9 << 20));
    let lines = [
        "\u{feff}{\"id\":\"a\"}",
        "",
        "{\"id\":\"b\",",
        "{\"id\":\"c\",\"qeue\":\"q\"}",
        "{\"id\":\"d\",\"queue\":\"missing\"}",
        &huge,
        "{\"id\":\"e\",\"kind\":\"other\",\"queue\":\"default\"}",
    ];
    fs::write(shell.dir.join("t.jsonl"), lines.join("\r\n")).unwrap();
    let ran = shell.run("submit job --file t.jsonl --queue q").await;
    assert_eq!((ran.code, ran.out.as_str()), (Some(1), "a\ne\n"), "{ran:#?}");
    for (number, cause) in [(3, "EOF"), (4, "qeue"), (5, "missing"), (6, "over 8 MiB")] {
        let is_reported =
            |line: &str| line.starts_with(&format!("t.jsonl:{number}: ")) && line.contains(cause);
        assert!(ran.err.lines().any(is_reported), "{number}: {}", ran.err);
    }
    assert!(ran.err.ends_with("error: 4 of 6 lines refused; submitted 2 tasks\n"), "{}", ran.err);
    assert_eq!(ids(&shell.node.list(msg! {"queue": "q", "kind": "job"}).await), ["a"]);
    assert_eq!(ids(&shell.node.list(msg! {"queue": "default", "kind": "other"}).await), ["e"]);
}

#[tokio::test]
async fn a_file_goes_in_at_the_pace_of_a_full_queue() {
    let shell = Shell::new("queues.default = { concurrency = 2, capacity = 0 }").await;
    let ids = shell.pipe("submit --file -", "{\"kind\":\"echo\"}\n".repeat(60)).await.ok();
    assert_eq!(ids.lines().count(), 60);
    let queue: Queue = shell.run("queue wait default --json").await.message();
    assert_eq!(queue.counts, Some(msg! {"succeeded": 60}));
    assert_eq!(shell.run("list --json").await.ok().lines().count(), 50);
    assert_eq!(shell.run("list --all --state succeeded,failed").await.ok().lines().count(), 61);
}

#[tokio::test]
async fn a_tasks_text_cannot_reach_the_terminal_as_escape_codes() {
    const NASTY: &str = "\u{1b}]0;owned\u{7}\u{9b}2J\r\u{202e}";
    let shell = Shell::new("").await;
    let mut worker = shell.node.worker("job", 1).await;
    let spec =
        TaskSpec::new("job").id("a").title("\u{202e}owned").payload(Payload::text(NASTY, ""));
    shell.node.submit(spec).await;
    let attempt = worker.next().await;
    let failure = serde_json::json!({"message": format!("{NASTY}\n{NASTY}"), "permanent": true});
    worker
        .finish(&attempt, msg! {"log": NASTY, "progress": {"message": NASTY}, "failure": failure})
        .await;

    for line in ["get a", "get a --json", "list", "watch a", "logs a", "logs a --json"] {
        let ran = shell.run(line).await;
        let printed = ran.out + &ran.err;
        assert!(printed.contains("owned"), "{line}: {printed}");
        assert!(
            !printed.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']),
            "{line}: {printed:?}"
        );
    }
    assert_eq!(shell.run("logs a --json").await.message::<ReadLogResponse>().text, NASTY);
    assert_eq!(shell.run("logs a --raw").await.ok(), NASTY);
}

#[tokio::test]
async fn download_saves_files_and_replaces_none_unasked() {
    let shell = Shell::new(SCRIPT).await;
    let script = r#"cd "$TASKYARD_FILES"; printf one > a.csv; : > 'ü b.txt'"#;
    shell.pipe("submit sh - --id t --watch", script).await.ok();
    assert_eq!(shell.run("download t --dir out").await.ok(), "out/a.csv\nout/ü b.txt\n");
    assert_eq!(fs::read_dir(shell.dir.join("out")).unwrap().count(), 2);

    fs::write(shell.dir.join("mine"), "precious").unwrap();
    shell.run("download t a.csv -o mine").await.fails_with("mine exists");
    shell.run("download t a.csv -o mine --force").await.ok();
    assert_eq!(fs::read_to_string(shell.dir.join("mine")).unwrap(), "one");
    assert_eq!(shell.run("download t a.csv -o -").await.ok(), "one");
    shell.run("download t c.csv").await.fails_with("only a.csv, ü b.txt");
}

#[tokio::test]
async fn download_makes_a_names_folders_and_follows_no_link() {
    let shell = Shell::new("").await;
    let mut worker = shell.node.worker("job", 1).await;
    shell.run("submit job --id t").await.ok();
    let attempt = worker.next().await;
    for name in ["year=2026/month=1/part.csv", "year=20260.csv"] {
        shell.node.try_upload(&attempt, name, name.as_bytes()).await.unwrap();
    }
    worker.succeed(&attempt, "").await;

    let saved = shell.run("download t year=2026 --dir out").await.ok();
    assert_eq!(saved, "out/year=2026/month=1/part.csv\n");
    let content = fs::read_to_string(shell.dir.join(saved.trim())).unwrap();
    assert_eq!(content, "year=2026/month=1/part.csv");

    let elsewhere = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(&elsewhere, shell.dir.join("year=2026")).unwrap();
    shell.run("download t --force").await.fails_with("year=2026 is a link or a file");
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
}

#[tokio::test]
async fn a_followed_log_resumes_after_a_restart_with_each_line_once() {
    let mut shell = Shell::new("").await;
    let mut worker = shell.node.worker("job", 1).await;
    shell.run("submit job --id t").await.ok();
    let attempt = worker.next().await;
    worker.report(&attempt, msg! {"log": "one\n"});
    let mut logs = shell.command("logs t --follow").stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(logs.stdout.take().unwrap());
    let mut text = String::new();
    within("the first line", printed.read_line(&mut text)).await.unwrap();

    shell.node.restart().await;
    let mut worker = worker.reconnect(&shell.node, &[&attempt]).await;
    worker.finish(&attempt, msg! {"log": "two\n", "result": {"text": ""}}).await;
    within("the rest", printed.read_to_string(&mut text)).await.unwrap();
    assert_eq!(text, "one\ntwo\n");
    assert!(within("the exit", logs.wait()).await.unwrap().success());
}

#[tokio::test]
async fn tasks_are_controlled_by_id_and_by_filter() {
    let shell = Shell::new("").await;
    for id in ["a", "b", "c"] {
        shell.run(&format!("submit echo old --id {id} --hold --label user=42")).await.ok();
    }
    let steps = [
        ("cancel --label user=42 --dry-run", "would cancel 3 tasks\n"),
        ("cancel --label user=", "cancelled 0 tasks\n"),
        ("cancel a", "a cancelled\n"),
        ("cancel a", "a cancelled, unchanged\n"),
        ("cancel --kind echo --created-after 2020-01-01", "cancelled 2 tasks\n"),
        ("retry a --payload new", "a waiting (held)\n"),
        ("delete --state cancelled --dry-run", "would delete 2 tasks\n"),
        ("delete b", "deleted 1 task\n"),
        ("retry --state cancelled", "retried 1 task\n"),
    ];
    for (line, expected) in steps {
        assert_eq!(shell.run(line).await.ok(), expected, "{line}");
    }
    assert_eq!(shell.run("cancel c --kind other").await.code, Some(2));
    shell.run("release a").await.ok();
    assert_eq!(shell.run("watch a").await.ok(), "new");
    assert!(shell.run("share a --ttl 5m").await.ok().starts_with(&shell.node.url("/share#share.")));
}

#[tokio::test]
async fn get_shows_a_groups_progress_and_a_tasks_dependencies() {
    let shell = Shell::new("").await;
    let steps = r#"{"id": "extract", "kind": "echo"}
                   {"id": "load", "kind": "unserved", "depends_on": ["extract"]}"#;
    shell.run("submit group --id etl --hold").await.ok();
    shell.pipe("submit --file - --parent etl", steps).await.ok();
    shell
        .node
        .wait_for("etl", |task| task.children == Some(msg! {"queued": 1, "succeeded": 1}))
        .await;

    let group = shell.words("get etl").await;
    for part in [
        "Progress 1/2 (50%)",
        "Children 1 queued, 1 succeeded",
        "load unserved queued (no worker) extract",
    ] {
        assert!(group.contains(part), "{part}: {group}");
    }
    assert!(
        shell
            .words("get load")
            .await
            .contains("Depends on ID KIND STATE PROGRESS AFTER extract echo succeeded")
    );
}

#[tokio::test]
async fn flags_fill_in_the_part_of_a_retry_policy_that_a_line_leaves_out() {
    let shell = Shell::new("").await;
    let line = r#"{"id": "a", "kind": "job", "retry": {"initialBackoff": "5s"}}"#;
    shell.pipe("submit --file - --max-attempts 1 --initial-backoff 1500ms", line).await.ok();
    let retry = shell.node.get("a").await.spec.unwrap().retry;
    assert_eq!(retry, Some(msg! {"max_attempts": 1, "initial_backoff": "5s"}));
}
