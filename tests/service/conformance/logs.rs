//! ReadLog, and text that is awkward to store.

use super::*;

on_every_database!(each_attempt_has_its_own_log);
async fn each_attempt_has_its_own_log(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "a", "kind": "job", "retry": {"initial_backoff": "0.001s"}}).await;
    assert_eq!(node.log("a", 0).await, "");

    let mut worker = node.worker("job", 1).await;
    let first = worker.next().await;
    worker.report(&first, msg! {"log": "one "});
    worker.report(&first, msg! {"log": "two\n"});
    worker.fail(&first).await;
    let second = worker.next().await;
    worker.finish(&second, msg! {"log": "three\n", "result": {}}).await;

    for (attempt, text) in [(1, "one two\n"), (2, "three\n"), (0, "three\n")] {
        assert_eq!(node.log("a", attempt).await, text);
    }
    node.try_delete(msg! {"id": "a"}).await.unwrap();
    node.run(msg! {"id": "a", "kind": "echo"}).await;
    assert_eq!(node.log("a", 1).await, "");
}

on_every_database!(a_log_is_followed_to_the_end_of_its_attempt_or_task);
async fn a_log_is_followed_to_the_end_of_its_attempt_or_task(db: Database) {
    let nodes = db.nodes("").await;
    let reader = nodes.last().unwrap();
    nodes[0].submit(msg! {"id": "a", "kind": "job", "retry": {"initial_backoff": "0.001s"}}).await;
    let whole = reader.try_read_log(msg! {"id": "a", "follow": true}).await.unwrap();
    let mut worker = nodes[0].worker("job", 1).await;
    let first = worker.next().await;
    let mut one =
        reader.try_read_log(msg! {"id": "a", "attempt": 1, "follow": true}).await.unwrap();

    worker.report(&first, msg! {"log": "live"});
    while next(&mut one).await.text != "live" {}
    worker.finish(&first, msg! {"log": " end", "failure": {}}).await;
    let text = |parts: &[ReadLogResponse], attempt| -> String {
        parts.iter().filter(|part| part.attempt == attempt).map(|part| &*part.text).collect()
    };
    assert_eq!(text(&rest(one).await.unwrap(), 1), " end");

    let second = worker.next().await;
    worker.finish(&second, msg! {"log": "again", "result": {}}).await;
    let parts = rest(whole).await.unwrap();
    assert_eq!([text(&parts, 1), text(&parts, 2)], ["live end", "again"]);
}

on_every_database!(a_long_log_keeps_its_first_and_last_two_mebibytes);
async fn a_long_log_keeps_its_first_and_last_two_mebibytes(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = worker.next().await;
    let pieces: Vec<_> = (0..40).map(|n| format!("{n:03}é🦀\n").repeat(20_000)).collect();
    for log in pieces.clone() {
        worker.report(&attempt, Report { log, ..msg! {} });
    }
    worker.succeed(&attempt, "").await;

    let (sent, kept) = (pieces.concat(), node.log("a", 0).await);
    // A little under the limit, since a cut falls between characters.
    let end = (2 << 20) - 12;
    assert!(kept.starts_with(&sent[..sent.floor_char_boundary(end)]));
    assert!(kept.ends_with(&sent[sent.ceil_char_boundary(sent.len() - end)..]));
    assert!(kept.len() < (4 << 20) + 1000, "{} bytes were kept", kept.len());
    assert!(kept.contains(|c: char| c.is_ascii_alphabetic()), "the cut is not marked");
    assert!(!kept.contains('\u{fffd}'));
}

on_every_database!(awkward_text_is_stored_or_cut_and_harms_no_other_task);
async fn awkward_text_is_stored_or_cut_and_harms_no_other_task(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 2).await;
    node.batch([job("bad"), job("good")]).await;
    let (bad, good) = (worker.assigned("bad").await, worker.assigned("good").await);
    let text = format!("a\0b{}", "🦀".repeat(1_000_000));
    worker.send(msg! {"reports": [
        {
            "attempt_id": bad.attempt_id, "log": "a\0b", "progress": {"done": 1, "message": text},
            "failure": {"message": text, "permanent": true},
        },
        {"attempt_id": good.attempt_id, "result": {"text": "fine"}},
    ]});

    assert_eq!(result(&node.finished("good").await), "fine");
    node.finished("bad").await;
    let task = node.get("bad").await;
    assert_eq!(task.state(), State::Failed);
    for (kept, limit) in
        [(&failure(&task).message, 4096), (&task.progress.as_ref().unwrap().message, 1024)]
    {
        assert!(kept.starts_with("a\0b🦀") && (limit - 8..=limit).contains(&kept.len()), "{kept}");
    }
    assert_eq!(node.log("bad", 0).await, "a\0b");
}
