//! Handlers and commands that give their task children.

use futures::TryStreamExt;
use taskyard::{Context, TaskError, limits};

use super::*;

/// Spawns two rounds of children, and gives what it was handed after each.
async fn two_rounds(context: Context, (): ()) -> Result<Vec<Vec<String>>, TaskError> {
    let mut seen: Vec<Vec<String>> = context.resume()?.unwrap_or_default();
    let children: Vec<_> = context.children().try_collect().await?;
    seen.push(children.iter().map(|child| result(child).into()).collect());
    seen.last_mut().unwrap().sort();
    context.checkpoint(&seen)?;
    match context.spawns() {
        0 => context.spawn([once("echo", "1").id("a"), once("next", "").depends_on("a")]),
        1 => context.spawn([once("echo", "3").id("a")]),
        _ => Ok(seen),
    }
}

#[tokio::test]
async fn a_handler_runs_again_after_each_spawn_with_that_rounds_children() {
    let next = async |context: Context, ()| Ok(context.dependency_result::<u8>("a").await? + 1);
    let (node, _worker) = service(Handlers::new().add("job", two_rounds).add("next", next)).await;
    let task = node.run(once("job", "")).await;
    assert_eq!((result(&task), task.spawns), (r#"[[],["1","2"],["3"]]"#, 2));
}

/// Spawns `count` children with `bytes` of text each, or JSON `depth` deep, after a long log.
async fn bulky(context: Context, size: (usize, usize, usize)) -> Result<(), TaskError> {
    let (count, bytes, depth) = size;
    if context.spawns() > 0 {
        return Ok(());
    }
    context.log("x".repeat(1 << 20));
    let mut child = once("echo", &"x".repeat(bytes));
    if depth > 0 {
        let nest = |inner, _| prost_types::Value::from(vec![inner]);
        let json = (0..depth).fold(prost_types::Value::from(true), nest);
        child = child.payload(Payload { body: Some(payload::Body::Json(json)), ..msg! {} });
    }
    context.spawn(vec![child; count])
}

#[tokio::test]
async fn a_spawn_that_no_request_can_carry_fails_the_task_and_spares_the_stream() {
    let (node, _worker) = service(Handlers::new().add("job", bulky)).await;
    for (size, problem) in [
        (format!("[{}, 0, 0]", limits::BATCH_TASKS + 1), "10000 children"),
        (format!("[16, {}, 0]", limits::PAYLOAD_BYTES), "16 MiB"),
        ("[1, 0, 60]".into(), "nested too deeply"),
    ] {
        assert_failed(&node.run(thrice("job", &size)).await, 1, problem);
    }
}

#[tokio::test]
async fn a_spawn_that_nearly_fills_a_request_is_stored() {
    let (node, _worker) = service(Handlers::new().add("job", bulky)).await;
    let task = node.run(once("job", "[16, 1030000, 0]")).await;
    assert_eq!((task.state(), task.children.unwrap_or_default().succeeded), (State::Succeeded, 16));
}

#[tokio::test]
async fn a_command_spawns_the_lines_that_it_writes_however_they_are_saved() {
    let body = r#"case $TASKYARD_SPAWNS in
        0) cat > "$TASKYARD_CHILDREN"; echo listed >> "$TASKYARD_CHECKPOINT";;
        1) echo "$TASKYARD_RESUME $(grep -c 9007199254740993 "$TASKYARD_INPUTS/children.jsonl")" \
               >> "$TASKYARD_CHECKPOINT"
           echo '{"kind": "echo"}' > "$TASKYARD_CHILDREN";;
        2) echo "$TASKYARD_RESUME $(wc -l < "$TASKYARD_INPUTS/children.jsonl")" > "$TASKYARD_RESULT"
           : > "$TASKYARD_CHILDREN";;
        esac"#;
    let copy = script("copy", r#"cp "$TASKYARD_INPUTS/a/result" "$TASKYARD_RESULT""#, &[]);
    let node = Database::sqlite().serve(&(script("job", body, &[]) + &copy)).await;
    let lines = concat!(
        "\u{feff}",
        r#"{"id": "a", "kind": "echo", "payload": {"text": "9007199254740993"}}"#,
        "\r\n \r\n",
        r#"{"kind": "copy", "depends_on": ["a"]}"#,
    );
    let task = node.run(once("job", lines)).await;
    assert_eq!((result(&task), task.spawns), ("listed 2 1\n", 2));
}

#[tokio::test]
async fn children_that_cannot_be_spawned_fail_the_task_naming_the_line() {
    let body = r#"{ echo '{"kind": "echo"}'; echo; eval "$(cat)"; } > "$TASKYARD_CHILDREN""#;
    let node = Database::sqlite().serve(&script("job", body, &[])).await;
    for (write, problem) in [
        (r#"echo '{"kynd": "echo"}'"#, "line 3: unrecognized field name 'kynd'"),
        (r#"echo '{"id": "a"}'"#, "line 3: the task has no \"kind\""),
        (r#"echo '[{"kind": "echo"}]'"#, "line 3: expected one task on each line"),
        (r#"printf '{\n"kind": "echo"}'"#, "line 3: expected one task on each line"),
        (r#"printf '{"kind": "caf\351"}'"#, "line 3: it is not UTF-8"),
        (r#"yes '{"kind": "echo"}' | head -n 10000"#, "line 10002: a spawn may have 10000"),
        (r#"echo 1 > "$TASKYARD_RESULT""#, "both children and a result"),
        (r#": > "$TASKYARD_FILES/a.csv""#, "both children and the result file \"a.csv\""),
    ] {
        let task = node.run(thrice("job", write)).await;
        assert_failed(&task, 1, problem);
        assert_eq!(node.list(msg! {"parent_id": task.id}).await, []);
    }
}

#[tokio::test]
async fn a_checkpoint_never_skips_children_that_were_not_spawned() {
    let body = r#"[ "$TASKYARD_ATTEMPT" = 2 ] && exec printf %s "$TASKYARD_RESUME" > "$TASKYARD_RESULT"
                  echo '{"kind": "echo"}' > "$TASKYARD_CHILDREN"
                  echo 1 >> "$TASKYARD_CHECKPOINT"; echo ::progress 1; exit 1"#;
    let node = Database::sqlite().serve(&script("job", body, &[])).await;
    assert_eq!(result(&node.run(thrice("job", "")).await), "");
}
