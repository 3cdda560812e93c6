//! A batch handler takes several tasks at once, and each keeps its own fate.

use taskyard::{Context, TaskError};
use tokio::sync::oneshot;

use super::*;

const FOR_EVER: Duration = Duration::from_secs(3600);

/// One call of the kind `batch`, which lasts until it is answered.
struct Call {
    tasks: Vec<(Context, u32)>,
    answer: oneshot::Sender<Vec<Result<u32, TaskError>>>,
}

impl Call {
    fn numbers(&self) -> Vec<u32> {
        let mut numbers: Vec<_> = self.tasks.iter().map(|(_, number)| *number).collect();
        numbers.sort();
        numbers
    }

    fn answer(self, outcome: impl Fn(u32) -> Result<u32, TaskError>) {
        self.answer.send(self.tasks.iter().map(|(_, number)| outcome(*number)).collect()).unwrap();
    }
}

fn scripted(max_tasks: u32, max_wait: Duration) -> (Handlers, mpsc::UnboundedReceiver<Call>) {
    let (called, calls) = mpsc::unbounded_channel();
    let handler = move |tasks| {
        let (answer, outcomes) = oneshot::channel();
        assert!(called.send(Call { tasks, answer }).is_ok());
        async { Ok(outcomes.await.expect("out of memory")) }
    };
    (Handlers::new().add_batch("batch", max_tasks, max_wait, handler), calls)
}

/// A task for each number, which is also its id.
fn numbered(numbers: impl IntoIterator<Item = u32>) -> impl Iterator<Item = TaskSpec> {
    numbers.into_iter().map(|number| once("batch", &number.to_string()).id(number.to_string()))
}

#[tokio::test]
async fn each_task_of_a_full_batch_has_its_own_outcome_and_retries() {
    let (handlers, mut calls) = scripted(3, FOR_EVER);
    let (node, _worker) = service(handlers).await;
    assert_failed(&node.run(thrice("batch", r#""one""#)).await, 1, "invalid payload");
    node.batch(numbered(1..=3).map(|spec| spec.max_attempts(2).backoff(ms(1), ms(1)))).await;

    let call = told(&mut calls).await;
    call.tasks.iter().for_each(|(context, number)| context.log(number));
    call.answer(|number| match number {
        1 => Ok(10),
        2 => Err(TaskError::permanent("no such row")),
        _ => Err("a deadlock".into()),
    });
    assert_eq!(result(&node.finished("1").await), "10");
    assert_failed(&node.finished("2").await, 1, "no such row");
    assert_eq!(node.log("2", 0).await, "2\n");

    node.batch(numbered(4..=5)).await;
    let call = told(&mut calls).await;
    assert_eq!(call.numbers(), [3, 4, 5]);
    call.answer(Ok);
    assert_eq!(attempt_failures(&node.finished("3").await), [Some(FailureReason::Error), None]);
}

#[tokio::test]
async fn a_batch_starts_short_after_its_wait_or_once_every_slot_is_taken() {
    for (max_wait, slots, tasks) in [(ms(20), 100, 1), (FOR_EVER, 2, 2)] {
        let (handlers, mut calls) = scripted(10, max_wait);
        let (node, _worker) = service(handlers.slots("batch", slots)).await;
        node.batch(numbered(1..=tasks)).await;
        assert_eq!(told(&mut calls).await.numbers(), Vec::from_iter(1..=tasks));
    }
}

#[tokio::test]
async fn a_burst_runs_each_task_once_in_batches_within_the_limit() {
    let double = async |tasks: Vec<(Context, u32)>| {
        assert!((1..=16).contains(&tasks.len()));
        Ok(tasks.iter().map(|(_, number)| Ok(number * 2)).collect())
    };
    let (node, _worker) = service(Handlers::new().add_batch("batch", 16, ms(1), double)).await;
    node.batch(numbered(0..200)).await;
    for number in 0..200 {
        assert_eq!(result(&node.finished(&number.to_string()).await), (number * 2).to_string());
    }
}

#[tokio::test]
async fn a_panic_or_a_wrong_number_of_outcomes_fails_the_whole_batch() {
    let (handlers, mut calls) = scripted(2, FOR_EVER);
    let (node, _worker) = service(handlers).await;
    for (first, outcomes, message) in [
        (10, None, "panicked: out of memory"),
        (20, Some(1), "1 outcomes for 2 tasks"),
        (30, Some(3), "3 outcomes for 2 tasks"),
    ] {
        let ids = node.batch(numbered(first..first + 2)).await;
        match (told(&mut calls).await.answer, outcomes) {
            (answer, Some(count)) => answer.send(vec![Ok(0); count]).unwrap(),
            (answer, None) => drop(answer),
        }
        for id in ids {
            assert_failed(&node.finished(&id).await, 1, message);
        }
    }
}

#[tokio::test]
async fn a_task_that_is_stopped_while_it_waits_leaves_the_batch_at_once() {
    let node = Database::sqlite().serve("").await;
    let (handlers, mut calls) = scripted(3, FOR_EVER);
    let _worker =
        work(&node.client, handlers, &Config { stop_grace: FOR_EVER, ..impatient() }).await;
    node.batch(numbered(1..=2)).await;
    node.reaches("1", State::Running).await;
    node.cancel("1").await;
    node.reaches("1", State::Cancelled).await;
    let late = node.run(once("batch", "9").timeout(ms(20))).await;
    assert_eq!(failure(&late).reason(), FailureReason::TimedOut);

    node.batch(numbered(3..=4)).await;
    assert_eq!(told(&mut calls).await.numbers(), [2, 3, 4]);
}

#[tokio::test]
async fn a_running_batch_goes_on_until_all_its_tasks_are_stopped() {
    let (handlers, mut calls) = scripted(2, FOR_EVER);
    let (node, _worker) = service(handlers).await;
    node.batch(numbered(1..=2)).await;
    let call = told(&mut calls).await;
    node.cancel("1").await;
    node.reaches("1", State::Cancelled).await;
    assert!(call.tasks.iter().all(|(context, number)| context.is_stopping() == (*number == 1)));
    call.answer(Ok);
    assert_eq!(result(&node.finished("2").await), "2");

    let ids = node.batch(numbered(3..=4)).await;
    let mut call = told(&mut calls).await;
    for id in ids {
        node.cancel(&id).await;
    }
    within("the call to be dropped", call.answer.closed()).await;
}

#[tokio::test]
async fn a_shutdown_runs_the_tasks_that_wait() {
    let node = Database::sqlite().serve("").await;
    let (handlers, mut calls) = scripted(10, FOR_EVER);
    let worker = work(&node.client, handlers, &Config::default()).await;
    node.batch(numbered([1])).await;
    node.reaches("1", State::Running).await;

    let answer = async { told(&mut calls).await.answer(Ok) };
    within("the shutdown", async { tokio::join!(worker.shutdown(), answer) }).await;
    assert_eq!(result(&node.get("1").await), "1");
}
