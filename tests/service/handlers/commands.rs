//! What a command is given, and what becomes of what it leaves.

use std::collections::BTreeMap;

use taskyard::limits;

use super::*;

async fn serve(body: &str, arguments: &[&str]) -> Node {
    Database::sqlite().serve(&script("job", body, arguments)).await
}

#[tokio::test]
async fn the_payload_is_on_standard_input_and_each_field_stays_in_its_argument() {
    let body = r#"(printf '<%s>' "$@"; cat) > "$TASKYARD_RESULT""#;
    let node = serve(body, &["{text}", "n={big},{exact}", "{{literal}}"]).await;

    let payload = r#"{"text": "a b; $(id) '{big}'", "big": 9007199254740993, "exact": 1.10}"#;
    assert_eq!(
        result(&node.run(once("job", payload)).await),
        format!("<a b; $(id) '{{big}}'><n=9007199254740993,1.10><{{literal}}>{payload}")
    );
    for (payload, problem) in [
        (r#"{"text": "a"}"#, r#""big" is missing"#),
        (r#"{"text": "-rf", "big": 1, "exact": 1}"#, "option"),
        (r#"{"text": "\u0000"}"#, "NUL"),
        ("not json", "JSON object"),
    ] {
        assert_failed(&node.run(thrice("job", payload)).await, 1, problem);
    }
}

#[tokio::test]
async fn numbers_reach_arguments_and_standard_input_exactly() {
    let body = r#"(printf '%s ' "$@"; cat) > "$TASKYARD_RESULT""#;
    let node = serve(body, &["--", "{double}", "{whole}", "{list}"]).await;

    let text =
        r#"{"double":920.0864349327219,"list":[1e400],"whole":-340282366920938463463374607431}"#;
    let arguments = "-- 920.0864349327219 -340282366920938463463374607431 [1e400]";
    assert_eq!(result(&node.run(once("job", text)).await), format!("{arguments} {text}"));

    let text = r#"{"double":920.0864349327219,"list":[0.1],"whole":9007199254740991}"#;
    let json: serde_json::Value = serde_json::from_str(text).unwrap();
    let task = node.run(msg! {"kind": "job", "payload": {"json": json}}).await;
    assert_eq!(result(&task), format!("-- 920.0864349327219 9007199254740991 [0.1] {text}"));
}

#[tokio::test]
async fn the_environment_holds_what_is_promised_and_nothing_else() {
    let config = "[kinds.job]\ncommand = ['env']\nenv = { REGION = 'eu' }";
    let server_only =
        [("SERVER_SECRET", "hidden"), ("TZ", "UTC"), ("LC_ALL", "C"), ("USER", "ada")];
    let node = Database::sqlite().launch(config).env(server_only).start().await;
    run_traced(&node, once("job", "").id("a").key("tenant").label("user", "\"é\"")).await;

    let log = node.log("a", 0).await;
    let mut found: BTreeMap<_, _> = log.lines().filter_map(|line| line.split_once('=')).collect();
    for path in ["RESULT", "FILES", "CHECKPOINT", "INPUTS", "CHILDREN"] {
        assert!(found.remove(&*format!("TASKYARD_{path}")).unwrap().starts_with('/'));
    }
    assert!(found.remove("TMPDIR").unwrap().ends_with("/tmp"));
    found.retain(|name, _| !matches!(*name, "PATH" | "HOME"));
    let expected = [
        ("LC_ALL", "C"),
        ("PYTHONUNBUFFERED", "1"),
        ("REGION", "eu"),
        ("TASKYARD_ATTEMPT", "1"),
        ("TASKYARD_KEY", "tenant"),
        ("TASKYARD_LABELS", r#"{"user":"\"é\""}"#),
        ("TASKYARD_RESUME", ""),
        ("TASKYARD_SPAWNS", "0"),
        ("TASKYARD_TASK_ID", "a"),
        ("TRACEPARENT", TRACEPARENT),
        ("TZ", "UTC"),
        ("USER", "ada"),
    ];
    assert_eq!(found, expected.into());
}

#[tokio::test]
async fn both_streams_are_logged_and_either_carries_progress() {
    let body = "printf 'no newline'; echo '::progress 1/4 first' >&2
                until [ -e go ]; do sleep 0.02; done
                echo ' yet' >&2; printf '\\n::progress 4/4 last\\r\\n'";
    let db = Database::sqlite();
    let node = db.serve(&script("job", body, &[])).await;
    let id = node.submit(once("job", "")).await.id;

    let first = Some(msg! {"done": 1, "total": 4, "message": "first"});
    node.wait_for(&id, |task| task.progress == first).await;
    eventually("the live log", async || node.log(&id, 0).await == "no newline").await;
    std::fs::write(db.dir().join("go"), "").unwrap();
    let task = node.reaches(&id, State::Succeeded).await;
    assert_eq!(task.progress, Some(msg! {"done": 4, "total": 4, "message": "last"}));
    assert_eq!(node.log(&id, 0).await.replace('\n', ""), "no newline yet");
}

#[tokio::test]
async fn the_exit_status_decides_the_outcome() {
    let body = r#"seq 100; [ "$1" = signal ] && kill -KILL $$; exit "$1""#;
    let config = script("job", body, &["{exit}"]) + "permanent_exit_codes = [2]";
    let node = Database::sqlite().serve(&config).await;
    let exit = async |how: &str| node.run(thrice("job", &format!(r#"{{"exit": "{how}"}}"#))).await;

    assert_eq!(result(&exit("0").await), "");
    let failed = exit("1").await;
    assert_failed(&failed, 3, "status 1:\n81\n");
    assert!(failure(&failed).message.ends_with("\n100"));
    assert_failed(&exit("2").await, 1, "status 2");
    let killed = exit("signal").await;
    assert_failed(&killed, 3, "SIGKILL");
    assert_eq!(failure(&killed).reason(), FailureReason::Crashed);
}

#[tokio::test]
async fn a_result_is_text_or_data_and_one_byte_too_many_fails_once() {
    let body = r#"head -c "$1" /dev/zero | tr '\0' "$2" > "$TASKYARD_RESULT""#;
    let node = serve(body, &["{bytes}", "{fill}"]).await;
    let run = async |bytes: usize, fill: &str| {
        node.run(thrice("job", &serde_json::json!({"bytes": bytes, "fill": fill}).to_string()))
            .await
    };

    assert_eq!(result(&run(limits::PAYLOAD_BYTES, "x").await).len(), limits::PAYLOAD_BYTES);
    assert_failed(&run(limits::PAYLOAD_BYTES + 1, "x").await, 1, "1048576");
    assert_eq!(run(3, "\\377").await.outcome, Some(task::Outcome::Result(msg! {"data": "////"})));
}

#[tokio::test]
async fn only_the_files_of_the_attempt_that_succeeds_are_kept() {
    let body = r#"cd "$TASKYARD_FILES"; [ -z "$(ls -A)" ] || exit 1
                  echo "$TASKYARD_ATTEMPT" > "try $TASKYARD_ATTEMPT é.txt"; : > empty
                  [ "$TASKYARD_ATTEMPT" = 2 ]"#;
    let node = serve(body, &[]).await;
    let task = node.run(thrice("job", "")).await;

    let files: Vec<_> = task.files.iter().map(|file| (&*file.name, file.size)).collect();
    assert_eq!(files, [("empty", 0), ("try 2 é.txt", 2)]);
    assert_eq!(node.download(&task.id, "try 2 é.txt").await, b"2\n");
}

#[tokio::test]
async fn the_last_whole_line_is_the_checkpoint_unless_results_were_begun() {
    let body = r#"if [ "$TASKYARD_ATTEMPT" = 2 ]; then
                      printf %s "$TASKYARD_RESUME" > "$TASKYARD_RESULT"; exit
                  fi
                  echo 1 >> "$TASKYARD_CHECKPOINT"; echo ::progress 1
                  printf '2\r\n3' >> "$TASKYARD_CHECKPOINT"
                  case $1 in
                      result) echo part > "$TASKYARD_RESULT";;
                      file) echo part > "$TASKYARD_FILES/part";;
                  esac
                  exit 1"#;
    let node = serve(body, &["{begin}"]).await;
    for (begin, resume) in [("nothing", "2"), ("result", ""), ("file", "")] {
        let task = node.run(thrice("job", &format!(r#"{{"begin": "{begin}"}}"#))).await;
        assert_eq!(result(&task), resume, "{begin}");
        let log = node.log(&task.id, 1).await;
        assert_eq!(log.contains("leaves no checkpoint"), resume.is_empty(), "{log}");
    }
}

#[tokio::test]
async fn a_checkpoint_saved_at_a_progress_line_survives_a_crash() {
    let body = r#"[ -n "$TASKYARD_RESUME" ] && exec echo "from $TASKYARD_RESUME"
                  echo 40 >> "$TASKYARD_CHECKPOINT"; echo ::progress 40; sleep 60"#;
    let mut node =
        Database::sqlite().serve(&format!("lease = '1s'\n{}", script("job", body, &[]))).await;
    let id = node.submit(thrice("job", "")).await.id;
    under_way(&node, &id).await;
    node.restart().await;
    node.reaches(&id, State::Succeeded).await;
    assert_eq!(node.log(&id, 0).await, "from 40\n");
}

#[tokio::test]
async fn inputs_hold_each_dependency_and_a_parents_children() {
    let make = r#"printf made > "$TASKYARD_RESULT"; printf rows > "$TASKYARD_FILES/a.csv""#;
    let gather = r#"cd "$TASKYARD_INPUTS"; exec > "$TASKYARD_RESULT"
                    cat good/result good/files/a.csv bad/result; echo; ls bad/files
                    grep -o STATE_FAILED bad/task.json; grep -c hello children.jsonl"#;
    let config = script("make", make, &[]) + &script("gather", gather, &[]);
    let node = Database::sqlite().serve(&config).await;
    node.batch([
        once("make", "").id("good"),
        once("sleep", "nonsense").id("bad"),
        once("gather", "").id("all").depends_on("good").depends_on("bad").always_run(),
        once("echo", "hello").parent("all"),
        once("echo", "hello").parent("all"),
    ])
    .await;
    assert_eq!(result(&node.finished("all").await), "maderows\nSTATE_FAILED\n2\n");
}

#[tokio::test]
async fn an_attempt_finds_nothing_that_an_earlier_one_left() {
    let body = r#"cd "$TASKYARD_FILES/.."; find . | sort; ls -ld files | cut -c1-4; eval "$(cat)""#;
    let node = Database::sqlite().serve(&(script("job", body, &[]) + "slots = 1")).await;
    for litter in [
        "",
        "touch result",
        "touch checkpoint",
        "touch other",
        "touch files/a",
        "touch inputs/a",
        "touch children",
        "mktemp > /dev/null",
        "rmdir files",
        "chmod 500 files",
        r#"cd .. && case "$PWD" in /tmp/taskyard-??????) rm -r "$PWD";; esac"#,
        "",
    ] {
        let task = node.run(once("job", litter)).await;
        assert_eq!(
            node.log(&task.id, 0).await,
            ".\n./files\n./inputs\n./tmp\ndrwx\n",
            "before {litter}"
        );
    }
}

#[tokio::test]
async fn bytes_that_are_not_text_are_stored_as_text() {
    let body = r#"printf '::progress 1 \000\377'; head -c 20000000 /dev/zero; echo
                  printf 'a\000\377z'; exit 1"#;
    let node = serve(body, &[]).await;
    let task = node.run(once("job", "")).await;
    assert_failed(&task, 1, "\u{fffd}z");
    assert_eq!(node.log(&task.id, 0).await, "a\0\u{fffd}z");
    assert!(task.progress.unwrap().message.contains('\u{fffd}'));
}
