//! However a Rust handler ends, it is recorded and harms nothing else.

use std::{
    future::pending,
    sync::{Arc, Barrier},
};

use serde_json::value::RawValue;
use taskyard::{Context, TaskError, limits};

use super::*;

#[derive(serde::Deserialize)]
struct Sum {
    terms: Vec<u64>,
}

#[tokio::test]
async fn a_payload_is_typed_and_one_that_does_not_fit_fails_for_good() {
    let add = async |_, sum: Sum| Ok(sum.terms.iter().sum::<u64>());
    let (node, _worker) = service(Handlers::new().add("sum", add)).await;

    let saved = "\u{feff}{\"terms\": [9007199254740992, 1]}\r\n";
    assert_eq!(result(&node.run(once("sum", saved)).await), "9007199254740993");
    assert_failed(&node.run(thrice("sum", r#"{"terms": [1, "2"]}"#)).await, 1, "terms[1]");
}

#[tokio::test]
async fn numbers_keep_their_digits_through_raw_json_and_echo() {
    let raw = async |_, json: Box<RawValue>| Ok(json);
    let (node, _worker) = service(Handlers::new().add("raw", raw)).await;
    for kind in ["raw", "echo"] {
        let numbers = "[9007199254740993, 1.10]";
        assert_eq!(result(&node.run(once(kind, numbers)).await), numbers);
    }
}

async fn misbehave(context: Context, how: String) -> Result<u32, TaskError> {
    match &*how {
        "error" => Ok("x".parse()?),
        "permanent" => Err(TaskError::permanent("no such account")),
        "panic" => panic!("out of {how}"),
        "snooze" if context.attempt() == 1 => Err(TaskError::snooze(ms(1))),
        "snooze for ever" => Err(TaskError::snooze(Duration::MAX)),
        "flood" => {
            let text = "\0é".repeat(7 << 20);
            context.log(&text);
            context.progress(u64::MAX, u64::MAX, &text);
            Err(text.into())
        }
        _ => Ok(context.attempt()),
    }
}

#[tokio::test]
async fn errors_panics_and_snoozes_are_recorded_as_such() {
    let (node, _worker) = service(Handlers::new().add("job", misbehave)).await;

    assert_failed(&node.run(thrice("job", r#""error""#)).await, 3, "invalid digit");
    assert_failed(&node.run(thrice("job", r#""permanent""#)).await, 1, "no such account");
    let panicked = node.run(thrice("job", r#""panic""#)).await;
    assert_failed(&panicked, 3, "out of panic");
    assert_eq!(failure(&panicked).reason(), FailureReason::Crashed);

    let snoozed = node.run(once("job", r#""snooze""#)).await;
    assert_eq!(attempt_failures(&snoozed), [Some(FailureReason::Snoozed), None]);
    let id = node.submit(once("job", r#""snooze for ever""#)).await.id;
    node.wait_for(&id, |task| attempt_failures(task) == [Some(FailureReason::Snoozed)]).await;
}

#[tokio::test]
async fn text_of_any_size_is_cut_and_its_neighbours_are_unharmed() {
    let (node, _worker) = service(Handlers::new().add("job", misbehave)).await;
    let ids = node.batch([once("job", r#""flood""#), once("job", r#""fine""#)]).await;

    let flood = node.finished(&ids[0]).await;
    assert_failed(&flood, 1, "é");
    assert!(failure(&flood).message.len() <= limits::ERROR_BYTES);
    assert!(flood.progress.unwrap().message.len() <= limits::PROGRESS_BYTES);
    assert!(node.log(&ids[0], 0).await.len().abs_diff(2 * limits::LOG_END_BYTES) < 200);
    assert_eq!(result(&node.finished(&ids[1]).await), "1");
}

#[tokio::test]
async fn a_result_over_the_limit_fails_once_naming_it() {
    let fill = async |_, bytes: usize| Ok("x".repeat(bytes - 2));
    let (node, _worker) = service(Handlers::new().add("fill", fill)).await;
    let run = async |bytes: usize| node.run(thrice("fill", &bytes.to_string())).await;

    assert_eq!(result(&run(limits::PAYLOAD_BYTES).await).len(), limits::PAYLOAD_BYTES);
    assert_failed(&run(limits::PAYLOAD_BYTES + 1).await, 1, "1048576");
    assert_failed(&run(limits::REQUEST_BYTES + 1).await, 1, "1048576");
}

#[tokio::test]
async fn a_handler_that_ignores_a_stop_is_dropped_and_frees_its_slot() {
    let deaf = async |context: Context, ()| {
        context.progress(1, 0, "");
        Ok(pending::<u8>().await)
    };
    let (node, _worker) = service(Handlers::new().add("deaf", deaf).slots("deaf", 1)).await;

    let late = node.run(once("deaf", "").timeout(ms(50))).await;
    assert_eq!(failure(&late).reason(), FailureReason::TimedOut);

    let id = node.submit(once("deaf", "")).await.id;
    under_way(&node, &id).await;
    node.cancel(&id).await;
    node.reaches(&id, State::Cancelled).await;
}

#[tokio::test]
async fn a_handler_learns_why_it_is_stopped_and_may_still_complete() {
    let finish = |context: Context, ()| {
        context.progress(1, 0, "");
        context.block_on(context.stopping());
        Ok(context.stop_reason().map(|reason| reason.as_str_name()))
    };
    let (node, _worker) = service(Handlers::new().add_blocking("job", finish)).await;
    let id = node.submit(once("job", "")).await.id;
    under_way(&node, &id).await;
    node.cancel(&id).await;
    assert_eq!(result(&node.finished(&id).await), r#""FAILURE_REASON_CANCELLED""#);
}

#[tokio::test]
async fn blocking_handlers_each_have_a_thread() {
    const SLOTS: usize = 600;
    let all = Barrier::new(SLOTS);
    let meet = move |_, ()| Ok(all.wait().is_leader());
    let (node, _worker) = service(Handlers::new().add_blocking("meet", meet)).await;
    node.batch(vec![once("meet", ""); SLOTS]).await;
    assert_eq!(node.drained("default").await.succeeded, SLOTS as u64);
}

/// The test's own runtime has one thread, which also serves the worker's streams.
#[tokio::test]
async fn a_task_that_blocks_for_ten_leases_runs_once_and_holds_up_no_other_kind() {
    let node = Database::sqlite().serve("lease = '2s'").await;
    let gate = Arc::new(std::sync::OnceLock::new());
    let opened = gate.clone();
    let by_mistake = move |context: Context, ()| {
        context.progress(1, 0, "");
        std::future::ready(Ok(*opened.wait()))
    };
    let handlers = Handlers::new().add("block", by_mistake).add("other", async |_, ()| Ok(()));
    let _worker = work(&node.client, handlers, &impatient()).await;

    let threads = std::thread::available_parallelism().unwrap().get();
    let ids = node.batch(vec![thrice("block", ""); threads + 1]).await;
    node.wait_for_counts("default", |counts| counts.running == ids.len() as u64).await;
    let ten_leases_later = node.run(once("other", "").delay(Duration::from_secs(20))).await;
    assert_eq!(ten_leases_later.state(), State::Succeeded);
    gate.set(7).unwrap();
    for id in ids {
        assert_eq!(attempt_failures(&node.finished(&id).await), [None]);
    }
}

#[tokio::test]
async fn sleep_reports_progress_stops_when_asked_and_refuses_nonsense() {
    let node = Database::sqlite().serve("stop_grace = '1h'").await;
    let slept = node.run(once("sleep", r#"{"seconds": 0.25}"#)).await;
    assert_eq!(slept.progress, Some(msg! {"done": 250, "total": 250}));

    let id = node.submit(once("sleep", r#"{"seconds": 3600}"#)).await.id;
    under_way(&node, &id).await;
    node.cancel(&id).await;
    node.reaches(&id, State::Cancelled).await;

    for payload in ["", "{}", r#"{"seconds": -1}"#, r#"{"seconds": 1e300}"#] {
        assert_failed(&node.run(thrice("sleep", payload)).await, 1, "seconds");
    }
}

#[tokio::test]
async fn a_zero_timeout_is_none_whatever_the_kinds() {
    let node = Database::sqlite().serve("kinds.sleep.timeout = '1ms'").await;
    let task = node.run(once("sleep", r#"{"seconds": 0.3}"#).timeout(Duration::ZERO)).await;
    assert_eq!(task.state(), State::Succeeded);
}
