//! A caller of the gRPC API.

use std::net::SocketAddr;

use taskyard::{Client, client::Transport, proto::*};
use tonic::{Response, Status, Streaming, transport::Channel};

use super::{ScriptedWorker, rest, unique, within};

/// One connection to a server. Each `try_*` method is one plain RPC; the others expect success.
#[derive(Clone)]
pub struct Api {
    /// For the typed client's methods and the raw stubs.
    pub client: Client,
    /// For services other than Taskyard's own, such as health. It carries no token.
    pub channel: Channel,
}

macro_rules! calls {
    ($($name:ident: $stub:ident.$rpc:ident($request:ty) -> $reply:ty;)*) => {$(
        pub async fn $name(&self, request: $request) -> Result<$reply, Status> {
            let mut stub = self.client.$stub();
            within(stringify!($rpc), stub.$rpc(request)).await.map(Response::into_inner)
        }
    )*};
}

impl Api {
    /// A new connection, made on first use.
    pub fn new(address: SocketAddr) -> Self {
        Api::with_window(address, None)
    }

    /// Likewise, but HTTP/2 reads next to nothing ahead of the test.
    pub fn slow(address: SocketAddr) -> Self {
        Api::with_window(address, Some(256))
    }

    fn with_window(address: SocketAddr, stream_window: Option<u32>) -> Self {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        let endpoint = endpoint.initial_stream_window_size(stream_window);
        // Large enough that a stream which a test leaves unread does not stall its other calls.
        let channel = endpoint.initial_connection_window_size(1 << 30).connect_lazy();
        Api { client: Client::new(Transport::new(channel.clone())), channel }
    }

    /// The same connection, calling with this bearer token.
    pub fn with_token(&self, token: &str) -> Self {
        let header = format!("Bearer {token}").parse().unwrap();
        let transport = Transport::new(self.channel.clone()).with_authorization(header);
        Api { client: Client::new(transport), channel: self.channel.clone() }
    }

    calls! {
        try_batch: tasks.submit_batch(SubmitBatchRequest) -> SubmitBatchResponse;
        try_submit_and_watch:
            tasks.submit_and_watch(SubmitAndWatchRequest) -> Streaming<SubmitAndWatchResponse>;
        try_get: tasks.get(GetRequest) -> GetResponse;
        try_list: tasks.list(ListRequest) -> ListResponse;
        try_summarize: tasks.summarize(SummarizeRequest) -> SummarizeResponse;
        try_graph: tasks.get_graph(GetGraphRequest) -> GetGraphResponse;
        try_history: queues.get_history(GetHistoryRequest) -> GetHistoryResponse;
        try_get_caller: nodes.get_caller(GetCallerRequest) -> GetCallerResponse;
        try_watch: tasks.watch(WatchRequest) -> Streaming<WatchResponse>;
        try_watch_many: tasks.watch_many(WatchManyRequest) -> Streaming<WatchManyResponse>;
        try_read_log: tasks.read_log(ReadLogRequest) -> Streaming<ReadLogResponse>;
        try_release: tasks.release(ReleaseRequest) -> ReleaseResponse;
        try_update: tasks.update(UpdateRequest) -> UpdateResponse;
        try_cancel: tasks.cancel(CancelRequest) -> CancelResponse;
        try_retry: tasks.retry(RetryRequest) -> RetryResponse;
        try_delete: tasks.delete(DeleteRequest) -> DeleteResponse;
        try_share: tasks.share(ShareRequest) -> ShareResponse;
        try_update_queue: queues.update_queue(UpdateQueueRequest) -> UpdateQueueResponse;
        try_get_queue: queues.get_queue(GetQueueRequest) -> GetQueueResponse;
        try_list_queues: queues.list_queues(ListQueuesRequest) -> ListQueuesResponse;
        try_watch_queue: queues.watch_queue(WatchQueueRequest) -> Streaming<WatchQueueResponse>;
        try_delete_queue: queues.delete_queue(DeleteQueueRequest) -> DeleteQueueResponse;
        try_update_key: queues.update_key(UpdateKeyRequest) -> UpdateKeyResponse;
        try_list_keys: queues.list_keys(ListKeysRequest) -> ListKeysResponse;
        try_list_nodes: nodes.list_nodes(ListNodesRequest) -> ListNodesResponse;
        try_put_schedule: schedules.put_schedule(PutScheduleRequest) -> PutScheduleResponse;
        try_get_schedule: schedules.get_schedule(GetScheduleRequest) -> GetScheduleResponse;
        try_list_schedules: schedules.list_schedules(ListSchedulesRequest) -> ListSchedulesResponse;
        try_trigger: schedules.trigger_schedule(TriggerScheduleRequest) -> TriggerScheduleResponse;
        try_delete_schedule:
            schedules.delete_schedule(DeleteScheduleRequest) -> DeleteScheduleResponse;
        try_list_workers: workers.list_workers(ListWorkersRequest) -> ListWorkersResponse;
    }

    pub async fn try_submit(&self, spec: TaskSpec) -> Result<SubmitResponse, Status> {
        let (mut stub, request) = (self.client.tasks(), SubmitRequest { task: Some(spec) });
        within("submit", stub.submit(request)).await.map(Response::into_inner)
    }

    /// All the bytes that Download sends.
    pub async fn try_download(&self, request: DownloadRequest) -> Result<Vec<u8>, Status> {
        let stream = within("download", self.client.tasks().download(request)).await?;
        Ok(rest(stream.into_inner()).await?.into_iter().flat_map(|part| part.data).collect())
    }

    /// Uploads a plain-text file in pieces.
    pub async fn try_upload(
        &self,
        to: &Assignment,
        name: &str,
        data: &[u8],
    ) -> Result<File, Status> {
        let first = msg! {"attempt_id": to.attempt_id, "name": name, "content_type": "text/plain"};
        let piece = |data: &[u8]| UploadRequest { data: data.to_vec().into(), ..msg! {} };
        let pieces: Vec<_> = [first].into_iter().chain(data.chunks(256 << 10).map(piece)).collect();
        let reply =
            within("upload", self.client.workers().upload(tokio_stream::iter(pieces))).await;
        Ok(reply?.into_inner().file.unwrap())
    }

    pub async fn submit(&self, spec: TaskSpec) -> Task {
        self.try_submit(spec).await.unwrap().task.unwrap()
    }

    /// Submits the tasks in one batch, and returns their ids.
    pub async fn batch(&self, specs: impl IntoIterator<Item = TaskSpec>) -> Vec<String> {
        self.try_batch(SubmitBatchRequest { tasks: specs.into_iter().collect() }).await.unwrap().ids
    }

    pub async fn get(&self, id: &str) -> Task {
        self.try_get(msg! {"id": id}).await.expect(id).task.unwrap()
    }

    /// Whether Get finds the task.
    pub async fn exists(&self, id: &str) -> bool {
        match self.try_get(msg! {"id": id}).await {
            Err(status) if status.code() == tonic::Code::NotFound => false,
            reply => reply.unwrap().task.is_some(),
        }
    }

    /// Every page of the tasks that match, newest first, with payloads and results.
    pub async fn list(&self, filter: Filter) -> Vec<Task> {
        let mut request =
            ListRequest { filter: Some(filter), ..msg! {"page_size": 1000, "full": true} };
        let mut tasks = Vec::new();
        loop {
            let page = self.try_list(request.clone()).await.unwrap();
            tasks.extend(page.tasks);
            if page.next_page_token.is_empty() {
                return tasks;
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Watches a task until `wanted` holds. It fails the test if the task ends otherwise.
    pub async fn wait_for(&self, id: &str, wanted: impl Fn(&Task) -> bool) -> Task {
        self.after(id, async {}, wanted).await
    }

    /// Likewise, from before `action`, for a state that does not last.
    pub async fn after(
        &self,
        id: &str,
        action: impl Future,
        wanted: impl Fn(&Task) -> bool,
    ) -> Task {
        let mut stream = self.try_watch(msg! {"id": id}).await.expect(id);
        action.await;
        let mut last = None;
        let watch = async {
            while let Some(message) = stream.message().await.expect(id) {
                if wanted(last.insert(message.task.unwrap())) {
                    return true;
                }
            }
            false
        };
        let found = tokio::time::timeout(super::PATIENCE, watch).await;
        assert_eq!(found, Ok(true), "task {id} never became what was expected: {last:#?}");
        last.unwrap()
    }

    /// Watches a task until it is in `state`.
    pub async fn reaches(&self, id: &str, state: State) -> Task {
        self.wait_for(id, |task| task.state() == state).await
    }

    /// Watches a task until it is in any final state.
    pub async fn finished(&self, id: &str) -> Task {
        self.wait_for(id, |task| task.state().is_final()).await
    }

    /// Submits a task, and waits until it is in a final state.
    pub async fn run(&self, spec: TaskSpec) -> Task {
        self.finished(&self.submit(spec).await.id).await
    }

    pub async fn release(&self, id: &str) -> Task {
        self.try_release(msg! {"id": id}).await.expect(id).task.unwrap()
    }

    pub async fn cancel(&self, id: &str) -> Task {
        self.try_cancel(msg! {"id": id}).await.expect(id).task.unwrap()
    }

    pub async fn retry(&self, id: &str) -> Task {
        self.try_retry(msg! {"id": id}).await.expect(id).task.unwrap()
    }

    /// The log of an attempt so far; zero means the latest.
    pub async fn log(&self, id: &str, attempt: u32) -> String {
        let stream = self.try_read_log(msg! {"id": id, "attempt": attempt}).await.expect(id);
        rest(stream).await.unwrap().into_iter().map(|part| part.text).collect()
    }

    pub async fn download(&self, id: &str, name: &str) -> Vec<u8> {
        self.try_download(msg! {"id": id, "name": name}).await.expect(name)
    }

    /// Changes the settings that are set, and creates the queue if need be.
    pub async fn set_queue(&self, name: &str, settings: QueueSettings) -> Queue {
        let request = msg! {"name": name, "allow_missing": true};
        let request = UpdateQueueRequest { settings: Some(settings), ..request };
        self.try_update_queue(request).await.unwrap().queue.unwrap()
    }

    /// Makes two commits, by which time the calls sent before on this connection have been taken in.
    pub async fn barrier(&self) {
        for _ in 0..2 {
            self.set_queue("default", QueueSettings::default()).await;
        }
    }

    pub async fn queue(&self, name: &str) -> Queue {
        self.try_get_queue(msg! {"name": name}).await.expect(name).queue.unwrap()
    }

    /// Watches a queue until `wanted` holds of its counts.
    pub async fn wait_for_counts(&self, queue: &str, wanted: impl Fn(&Counts) -> bool) -> Counts {
        let mut stream = self.try_watch_queue(msg! {"name": queue}).await.expect(queue);
        loop {
            let message = tokio::time::timeout(super::PATIENCE, stream.message()).await;
            let queue = message.expect("the queue's watch is silent").unwrap().unwrap().queue;
            let counts = queue.unwrap().counts.unwrap_or_default();
            if wanted(&counts) {
                return counts;
            }
        }
    }

    /// Waits until every task of a queue is in a final state.
    pub async fn drained(&self, queue: &str) -> Counts {
        self.wait_for_counts(queue, |counts| counts.waiting + counts.queued + counts.running == 0)
            .await
    }

    /// Connects a new scripted worker for one kind.
    pub async fn worker(&self, kind: &str, slots: u32) -> ScriptedWorker {
        let hello =
            msg! {"worker_id": unique(), "name": "scripted", "kinds": [kind], "slots": slots};
        ScriptedWorker::connect(self, hello).await.unwrap()
    }
}
