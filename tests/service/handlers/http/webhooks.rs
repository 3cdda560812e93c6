//! Calls made by `on_finish`.

use super::*;

/// A server that has just finished a task whose `on_finish` is `call`.
async fn after_a_task() -> Hook {
    let hook = Hook::start("/", "retry = { initial_backoff = '1ms' }").await;
    hook.node.run(msg! {"kind": "echo", "on_finish": "call"}).await;
    hook
}

#[tokio::test]
async fn a_webhook_is_retried_on_anything_but_success_and_410() {
    let mut hook = after_a_task().await;
    for code in [404, 401, 400, 302, 502] {
        hook.next().await.answer(StatusCode::from_u16(code).unwrap());
    }
    let last = hook.next().await;
    let id = last.header("taskyard-task-id");
    last.answer(StatusCode::GONE);
    assert_failed(&hook.node.finished(&id).await, 6, "410");
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_webhook_that_is_never_answered_times_out_and_is_sent_again() {
    let mut hook = after_a_task().await;
    let unanswered = hook.next().await;
    hook.next().await.answer(StatusCode::NO_CONTENT);
    let task = hook.node.finished(&unanswered.header("taskyard-task-id")).await;
    assert_eq!(attempt_failures(&task), [Some(FailureReason::TimedOut), None]);
}
