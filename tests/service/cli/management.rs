//! Queues, schedules, workers, nodes and databases.

use super::*;

#[tokio::test]
async fn queue_set_changes_only_what_it_names() {
    let shell = Shell::new("").await;
    shell
        .run("queue set q --concurrency 5 --capacity 0 --rate 600/m --burst 10 --when-full wait")
        .await
        .ok();
    shell.run("queue pause q").await.ok();
    let queue: Queue =
        shell.run("queue set q --key-rate 2 --unset rate,when-full --json").await.message();
    let expected = msg! {"paused": true, "concurrency": 5, "capacity": 0, "key_rate": {"limit": 2, "per": "1s"}};
    assert_eq!(queue.settings, Some(expected));
    assert!(
        shell.run("queue list").await.ok().contains("concurrency 5, capacity 0, key_rate 2/1s")
    );

    shell.run("queue set q --unset speed").await.fails_with("no setting is named speed");
    shell.run("queue set q --concurrency 0").await.fails_with("concurrency");
    shell.run("queue pause other").await.fails_with("other");
    shell.run("queue delete q").await.ok();
    shell.run("queue get q").await.fails_with("\"q\"");
}

#[tokio::test]
async fn clear_spares_running_tasks_and_wait_outlasts_them() {
    let shell = Shell::new("").await;
    let mut worker = shell.node.worker("job", 1).await;
    let child = |id| TaskSpec::new("job").id(id).parent("group");
    shell.node.batch([TaskSpec::new("group").id("group"), child("a"), child("b")]).await;
    let attempt = worker.assigned("a").await;
    assert!(shell.run("workers").await.ok().contains("scripted"));

    assert_eq!(
        shell.run("queue clear default").await.ok(),
        "cancelled 1 task, sparing 1 that matches\n"
    );
    shell.run("queue wait default --timeout 50ms").await.fails_with("still busy");
    let (waited, ()) = tokio::join!(shell.run("queue wait default"), worker.succeed(&attempt, ""));
    waited.ok();
    assert_eq!(shell.node.get("a").await.state(), State::Succeeded);

    shell.run("queue pause default").await.ok();
    shell.run("submit echo").await.ok();
    shell.run("queue wait default").await.ok();
    shell.run("queue resume default").await.ok();
    let queue: Queue = shell.run("queue wait default --json").await.message();
    assert_eq!(queue.counts.unwrap().succeeded, 2);
}

#[tokio::test]
async fn a_schedule_is_put_paused_triggered_and_deleted() {
    let shell = Shell::new("").await;
    let steps = "{\"id\": \"one\"}\n{\"id\": \"two\", \"depends_on\": [\"one\"]}";
    shell
        .pipe("schedule put s echo --cron @yearly --time-zone Asia/Tokyo --file -", steps)
        .await
        .ok();
    let paused: Schedule = shell.run("schedule pause s --json").await.message();
    assert_eq!((paused.paused(), paused.tasks.len()), (true, 2));
    assert!(shell.run("schedule list").await.ok().contains("Asia/Tokyo  paused"));

    shell.run("schedule trigger s --due-time 2020-01-01T00:00:00Z --watch").await.ok();
    let firing = shell.run("schedule trigger s --due-time 2020-01-01T00:00:00Z").await.ok();
    assert_eq!(shell.node.get(firing.trim()).await.children, Some(msg! {"succeeded": 2}));

    shell.run("schedule put t echo --cron @never").await.fails_with("cron");
    shell.pipe("schedule put t --cron @daily --file -", "\n{").await.fails_with("stdin:2: ");
    shell.run("schedule delete s").await.ok();
    assert_eq!(shell.run("schedule list --json").await.ok(), "");
}

#[tokio::test]
async fn a_schedule_that_cannot_fire_says_why_and_how_it_last_ended() {
    let config = "schedules.stuck = { cron = '* * * * * *', tasks = [{ kind = 'unserved' }] }
        schedules.yearly = { cron = '@yearly', tasks = [{ kind = 'echo' }] }";
    let mut shell = Shell::new(config).await;
    let get = async |shell: &Shell, name: &str| -> Schedule {
        shell.run(&format!("schedule get {name} --json")).await.message()
    };
    let is_blocked = async || get(&shell, "stuck").await.status() == ScheduleStatus::Blocked;
    eventually("a skipped firing", is_blocked).await;
    assert!(shell.words("schedule get stuck").await.contains("status blocked status_message "));
    shell.run("schedule trigger yearly --watch").await.ok();
    shell.run("schedule pause yearly").await.ok();
    shell.run("schedule delete yearly").await.fails_with("yearly");

    shell.node.launch.config.clear();
    shell.node.restart().await;
    let why = get(&shell, "yearly").await.status_message;
    let listed = shell.run("schedule list").await.ok();
    let row = listed.lines().find(|row| row.starts_with("yearly")).unwrap();
    assert!(row.contains("undeclared (paused)") && row.contains("succeeded"), "{row}");
    assert!(!why.is_empty() && row.ends_with(&why), "{row}");
    assert!(shell.words("schedule get yearly").await.contains("last_outcome succeeded"));
    shell.run("schedule delete yearly").await.ok();
}

#[tokio::test]
async fn nodes_names_the_leader_at_its_advertised_address() {
    let db = Database::sqlite();
    let address = format!("localhost:{}", lasting_port());
    let launch = db.launch("advertise = '127.0.0.1:1'").env([("TASKYARD_ADVERTISE", &address)]);
    let shell = Shell { node: launch.start().await, dir: db.dir().into() };
    let node: taskyard::proto::Node = shell.run("nodes --json").await.message();
    assert_eq!((node.leader, &node.address), (true, &address));
    assert!(shell.words("nodes").await.contains(&format!("{address} leader {}", node.version)));
}

#[tokio::test]
async fn copy_moves_a_stopped_service_and_says_that_files_stay() {
    let mut shell = Shell::new("").await;
    shell.run("submit echo kept --id a --watch").await.ok();
    shell.node.terminate().await;
    let mut copy = shell.command("copy --from sqlite://data/taskyard.db");
    let line = Ran::of(copy.env("TASKYARD_COPY_TO", "sqlite://new.db\r\n"), b"").await.ok();
    assert!(line.starts_with("copied 1 task; result files were not moved"), "{line}");

    std::fs::remove_file(shell.node.data_dir().join("taskyard.db")).unwrap();
    shell.node.launch.config = "database = 'sqlite://new.db'".into();
    shell.node.restart().await;
    assert_eq!(shell.run("get a --result").await.ok(), "kept");
}

#[tokio::test]
async fn copy_prints_no_password() {
    let folder = tempfile::tempdir().unwrap();
    for (line, expected) in [
        ("copy --from sqlite://a.db --to postgres://u:hunter2/x@127.0.0.1:1/db", "%2F"),
        ("copy --from sqlite://a.db postgres://u:hunter2@127.0.0.1:1/db", "one after --to"),
        ("copy --help", "TASKYARD_COPY_TO"),
    ] {
        let mut copy = taskyard();
        copy.args(line.split(' ')).env("TASKYARD_COPY_TO", "mysql://u:hunter2@127.0.0.1:1/db");
        let ran = Ran::of(copy.current_dir(&folder), b"").await;
        let printed = ran.out + &ran.err;
        assert!(printed.contains(expected) && !printed.contains("hunter2"), "{printed}");
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    let script = Ran::of(taskyard().args(["completions", "bash"]), b"").await.ok();
    assert!(script.contains("--max-concurrency"));
}
