//! Calls that ride out faults as a careful client would, and write down each answer.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering},
};

use parking_lot::{Mutex, MutexGuard};
use taskyard::{Client, client::Transport};
use tonic::{Response, transport::Channel};

use super::{
    history::{History, Watched},
    *,
};

pub const ADMIN: &str = "the-secret-of-the-admin";
/// May only read, and only the queue `limited`.
pub const TENANT: &str = "the-secret-of-the-tenant";

pub struct Callers {
    nodes: Vec<Api>,
    turn: AtomicUsize,
    history: Mutex<History>,
}

impl Callers {
    pub fn new(nodes: impl Iterator<Item = SocketAddr>) -> Self {
        let connect = |address| {
            // Pings are what find a frozen node or a black hole.
            let channel = Channel::from_shared(format!("http://{address}"))
                .unwrap()
                .http2_keep_alive_interval(ms(500))
                .keep_alive_timeout(ms(1_500))
                .keep_alive_while_idle(true)
                .initial_connection_window_size(1 << 30)
                .connect_lazy();
            Api { client: Client::new(Transport::new(channel.clone())), channel }
        };
        Callers { nodes: nodes.map(connect).collect(), turn: 0.into(), history: Mutex::default() }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// The next node in turn.
    pub fn api(&self, token: &str) -> Api {
        self.nodes[self.turn.fetch_add(1, Ordering::Relaxed) % self.nodes.len()].with_token(token)
    }

    /// Makes a call, on one node after another, until the answer is not an outage.
    pub async fn insist<T, F: Future<Output = Result<T, Status>>>(
        &self,
        token: &str,
        mut call: impl FnMut(Client) -> F,
    ) -> Result<T, Status> {
        loop {
            match call(self.api(token).client).await {
                Err(status) if is_outage(&status) => tokio::time::sleep(ms(100)).await,
                answer => return answer,
            }
        }
    }

    pub async fn batch(&self, tasks: Vec<TaskSpec>) -> Result<(), Status> {
        let (request, sent) = (&SubmitBatchRequest { tasks }, SystemTime::now());
        self.insist(
            ADMIN,
            |client| async move { client.tasks().submit_batch(request.clone()).await },
        )
        .await?;
        let mut history = self.history();
        request.tasks.iter().for_each(|spec| history.acknowledge(spec, sent));
        Ok(())
    }

    pub async fn stream(&self, tasks: &[TaskSpec]) -> Result<(), Status> {
        let sent = SystemTime::now();
        self.insist(ADMIN, |client| async move {
            let requests =
                tasks.iter().map(|spec| SubmitStreamRequest { task: Some(spec.clone()) });
            let requests = tokio_stream::iter(requests.collect::<Vec<_>>());
            let mut answers = client.tasks().submit_stream(requests).await?.into_inner();
            for spec in tasks {
                match answers.message().await? {
                    Some(answer) if answer.id == spec.id && answer.refusal.is_none() => {
                        self.history().acknowledge(spec, sent)
                    }
                    other => return Err(Status::internal(format!("{}: {other:?}", spec.id))),
                }
            }
            Ok(())
        })
        .await
    }

    /// Makes a call whose reply holds a task.
    async fn show<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnMut(Client) -> F,
        task: fn(T) -> Option<Task>,
    ) -> Result<Task, Status> {
        let task =
            task(self.insist(ADMIN, call).await?.into_inner()).expect("the reply has the task");
        self.history().saw(&task);
        Ok(task)
    }

    pub async fn submit(&self, spec: TaskSpec) -> Result<(), Status> {
        let sent = SystemTime::now();
        self.offer(&spec).await?;
        self.history().acknowledge(&spec, sent);
        Ok(())
    }

    /// Submits a task that may be absorbed by another or changed later, so its spec is not held to.
    pub async fn offer(&self, spec: &TaskSpec) -> Result<Task, Status> {
        let request = &SubmitRequest { task: Some(spec.clone()) };
        let call = |client: Client| async move { client.tasks().submit(request.clone()).await };
        self.show(call, |reply| reply.task).await
    }

    pub async fn release(&self, id: &str, payload: Option<Payload>) -> Result<Task, Status> {
        let request = &ReleaseRequest { id: id.into(), payload };
        let call = |client: Client| async move { client.tasks().release(request.clone()).await };
        self.show(call, |reply| reply.task).await
    }

    pub async fn get(&self, id: &str) -> Result<Task, Status> {
        let request: &GetRequest = &msg! {"id": id};
        let call = |client: Client| async move { client.tasks().get(request.clone()).await };
        self.show(call, |reply| reply.task).await
    }

    pub async fn update(&self, request: &UpdateRequest) -> Result<Task, Status> {
        let call = |client: Client| async move { client.tasks().update(request.clone()).await };
        self.show(call, |reply| reply.task).await
    }

    pub async fn cancel(&self, id: &str) -> Result<(), Status> {
        let request: &CancelRequest = &msg! {"id": id};
        let call = |client: Client| async move { client.tasks().cancel(request.clone()).await };
        self.show(call, |reply| reply.task).await.map(drop)
    }

    /// Retries a task, which may reopen any of `family`.
    pub async fn retry(&self, id: &str, family: &[TaskSpec]) -> Result<(), Status> {
        family.iter().for_each(|spec| self.history().task(&spec.id).was_retried = true);
        let request: &RetryRequest = &msg! {"id": id};
        let call = |client: Client| async move { client.tasks().retry(request.clone()).await };
        self.show(call, |reply| reply.task).await.map(drop)
    }

    /// Asks for a task with a token that may not see it.
    pub async fn pry(&self, id: &str) {
        let call = |client: Client| async move {
            client.tasks().get(GetRequest { id: id.into(), wait: None }).await
        };
        let answer = self.insist(TENANT, call).await;
        if !answer.as_ref().is_err_and(|status| status.code() == Code::NotFound) {
            self.history().leaks.push(format!("Get of {id}: {answer:?}"));
        }
    }

    /// Watches a task until a stream ends in good order, and gives the last state that it showed.
    pub async fn watch(&self, id: &str) -> Result<Option<State>, Status> {
        let index = {
            let watches = &mut self.history().watches;
            watches.push(Watched { id: id.into(), sightings: Vec::new() });
            watches.len() - 1
        };
        self.insist(ADMIN, |client| async move {
            let mut stream = client.tasks().watch(WatchRequest { id: id.into() }).await?;
            let mut state = None;
            while let Some(WatchResponse { task }) = stream.get_mut().message().await? {
                let (task, mut history) = (task.unwrap(), self.history());
                history.saw(&task);
                history.watches[index].sightings.push((&task).into());
                state = Some(task.state());
            }
            Ok(state)
        })
        .await
    }

    /// Follows every task that a token may see, and resumes as the API says to. It never ends well.
    pub async fn feed(&self, token: &str, see: fn(&mut History, &Task)) -> Result<(), Status> {
        let since = &Mutex::new(prost_types::Timestamp::default());
        self.insist(token, |client| async move {
            let request = WatchManyRequest { filter: None, finished_since: Some(*since.lock()) };
            let mut stream = client.tasks().watch_many(request).await?;
            while let Some(update) = stream.get_mut().message().await? {
                let mut history = self.history();
                update.tasks.iter().for_each(|task| see(&mut history, task));
                update.resume_time.inspect(|time| *since.lock() = *time);
            }
            Err(Status::internal("a WatchMany ended by itself"))
        })
        .await
    }
}

pub fn is_outage(status: &Status) -> bool {
    // A connection that breaks in mid-call has no status of the server's making.
    let is_broken = std::error::Error::source(status).is_some();
    is_broken || matches!(status.code(), Code::Unavailable | Code::Aborted)
}
