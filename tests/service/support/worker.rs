//! A remote worker that does only what a test tells it, over the raw Work stream.

use std::{collections::VecDeque, time::Duration};

use taskyard::proto::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::{Api, unique, within};

/// One Work stream. It renews its lease until silenced; dropping it breaks the stream.
pub struct ScriptedWorker {
    pub hello: Hello,
    /// As the server stated it.
    pub lease: Duration,
    /// Received, and not yet taken by [`ScriptedWorker::next`].
    pub assignments: VecDeque<Assignment>,
    /// Received, and not yet taken by [`ScriptedWorker::stop`].
    pub stops: VecDeque<Stop>,
    settled: Vec<String>,
    requests: mpsc::UnboundedSender<WorkRequest>,
    responses: Streaming<WorkResponse>,
    heartbeat: Option<AbortOnDropHandle<()>>,
}

impl ScriptedWorker {
    /// Opens a stream, and waits for the answer to `hello`.
    pub async fn connect(api: &Api, hello: Hello) -> Result<Self, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        requests.send(WorkRequest { hello: Some(hello.clone()), ..msg! {} }).unwrap();
        let mut stub = api.client.workers();
        let responses = within("work", stub.work(UnboundedReceiverStream::new(outgoing))).await?;
        let mut worker = ScriptedWorker {
            hello,
            lease: Duration::ZERO,
            assignments: VecDeque::new(),
            stops: VecDeque::new(),
            settled: Vec::new(),
            requests: requests.clone(),
            responses: responses.into_inner(),
            heartbeat: None,
        };
        within("the answer to Hello", worker.receive()).await?;

        let mut beats = tokio::time::interval(worker.lease / 5);
        worker.heartbeat = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while requests.send(WorkRequest::default()).is_ok() {
                beats.tick().await;
            }
        })));
        Ok(worker)
    }

    /// Opens another stream as the same worker, which says that it still holds `resume`.
    pub async fn reconnect(&self, api: &Api, resume: &[&Assignment]) -> Self {
        let resume = resume.iter().map(|held| held.attempt_id.clone()).collect();
        Self::connect(api, Hello { resume, ..self.hello.clone() }).await.unwrap()
    }

    /// Stops renewing the lease, as a frozen process would.
    pub fn silence(&mut self) {
        self.heartbeat = None;
    }

    /// Sends a message. One sent after the stream has ended is dropped.
    pub fn send(&self, request: WorkRequest) {
        self.requests.send(request).ok();
    }

    /// Sends news of an attempt, without waiting for an answer.
    pub fn report(&self, attempt: &Assignment, report: Report) {
        let reports = vec![Report { attempt_id: attempt.attempt_id.clone(), ..report }];
        self.send(WorkRequest { reports, ..WorkRequest::default() });
    }

    /// Sends a report that has an outcome, and waits until it is settled.
    pub async fn finish(&mut self, attempt: &Assignment, report: Report) {
        let id = &attempt.attempt_id;
        self.settled.retain(|settled| settled != id);
        self.report(attempt, report);
        self.until("an outcome to be settled", |worker| worker.settled.contains(id).then_some(()))
            .await;
    }

    /// Ends an attempt with a text result.
    pub async fn succeed(&mut self, attempt: &Assignment, text: &str) {
        self.finish(attempt, msg! {"result": {"text": text}}).await;
    }

    /// Ends an attempt with an error that may be retried.
    pub async fn fail(&mut self, attempt: &Assignment) {
        let report = msg! {"failure": {"reason": "FAILURE_REASON_ERROR", "message": "boom"}};
        self.finish(attempt, report).await;
    }

    /// Ends an attempt with an error that fails the task.
    pub async fn fail_for_good(&mut self, attempt: &Assignment) {
        let report = msg! {
            "failure": {"reason": "FAILURE_REASON_ERROR", "message": "boom", "permanent": true}
        };
        self.finish(attempt, report).await;
    }

    /// The next assignment.
    pub async fn next(&mut self) -> Assignment {
        self.until("an assignment", |worker| worker.assignments.pop_front()).await
    }

    /// The next `count` assignments.
    pub async fn take(&mut self, count: usize) -> Vec<Assignment> {
        let enough = |worker: &mut Self| {
            (worker.assignments.len() >= count).then(|| worker.assignments.drain(..count).collect())
        };
        self.until(&format!("{count} assignments"), enough).await
    }

    /// The assignment of this task, whatever others come before it.
    pub async fn assigned(&mut self, task_id: &str) -> Assignment {
        self.until(&format!("the assignment of {task_id}"), |worker| {
            let position = worker.assignments.iter().position(|next| next.task_id == task_id)?;
            worker.assignments.remove(position)
        })
        .await
    }

    /// The next request to stop.
    pub async fn stop(&mut self) -> Stop {
        self.until("a Stop", |worker| worker.stops.pop_front()).await
    }

    /// Waits until the server has dealt with all that was sent, by way of a stale outcome.
    pub async fn sync(&mut self) {
        self.succeed(&msg! {"attempt_id": unique()}, "").await;
    }

    /// Checks that no further assignment has been sent.
    pub async fn assert_idle(&mut self) {
        self.sync().await;
        assert!(self.assignments.is_empty(), "also assigned: {:#?}", self.assignments);
    }

    /// Reads until the stream ends, and returns its status.
    pub async fn ended(&mut self) -> Status {
        within("the Work stream to end", async {
            loop {
                if let Err(status) = self.receive().await {
                    return status;
                }
            }
        })
        .await
    }

    /// Reads one message. A stream that ends without an error gives the status OK.
    pub async fn receive(&mut self) -> Result<(), Status> {
        let response = self.responses.message().await?.ok_or_else(|| Status::ok("it ended"))?;
        self.lease = response.lease.expect("the lease is always set").try_into().unwrap();
        self.assignments.extend(response.assignments);
        self.stops.extend(response.stops);
        self.settled.extend(response.settled);
        Ok(())
    }

    /// The attempts settled since the last call.
    pub fn take_settled(&mut self) -> Vec<String> {
        std::mem::take(&mut self.settled)
    }

    async fn until<T>(&mut self, what: &str, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        within(what, async {
            loop {
                if let Some(found) = find(self) {
                    return found;
                }
                self.receive().await.expect(what);
            }
        })
        .await
    }
}
