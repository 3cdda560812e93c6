//! Every RPC and path, through every way in, against every sort of caller.

use futures::{SinkExt, StreamExt};
use prost_reflect::{DynamicMessage, MethodDescriptor};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, client::IntoClientRequest};
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::{ProstCodec, ProstEncoder};

use super::*;

/// A token for each role, and an administrator of another queue. Each one's secret is its name.
pub const TOKENS: &str = "
    [queues.private]
    [queues.other]
    [tokens]
    submitter = { secret = 'submit', roles = ['submit'] }
    reader = { secret = 'read', roles = ['read'] }
    worker = { secret = 'work', roles = ['work'] }
    operator = { secret = 'admin', roles = ['admin'] }
    outsider = { secret = 'foreign', roles = ['admin'], queues = ['other'] }";

/// What a token for another queue gets.
#[derive(Clone, Copy, PartialEq)]
enum Foreign {
    Refusal,
    /// A reply that shows and counts nothing of the private queue.
    Nothing,
}

/// Each RPC, who may call it besides `admin`, and a request that concerns the private queue.
fn table(attempt_id: &str) -> Vec<(&'static str, &'static str, Foreign, Value)> {
    use Foreign::*;
    let spec = json!({"kind": "idle", "queue": "private"});
    let schedule = json!({"name": "s", "cron": "@yearly", "tasks": [spec]});
    let hello =
        json!({"worker_id": unique(), "kinds": ["none"], "queues": ["private"], "slots": 1});
    vec![
        ("Submit", "submit", Refusal, json!({"task": spec})),
        ("SubmitBatch", "submit", Refusal, json!({"tasks": [spec]})),
        ("SubmitStream", "submit", Refusal, json!({"task": spec})),
        ("SubmitAndWatch", "submit", Refusal, json!({"task": spec})),
        ("Get", "read share", Refusal, json!({"id": "t"})),
        ("List", "read share", Nothing, json!({})),
        ("Summarize", "read", Nothing, json!({"group_by": "GROUP_BY_QUEUE"})),
        ("GetGraph", "read", Refusal, json!({"id": "t"})),
        ("Watch", "read share", Refusal, json!({"id": "t"})),
        ("WatchMany", "read share", Nothing, json!({"finished_since": "2000-01-01T00:00:00Z"})),
        ("ReadLog", "read", Refusal, json!({"id": "t"})),
        ("Download", "read share", Refusal, json!({"id": "t", "name": "f"})),
        ("Release", "submit", Refusal, json!({"id": "t"})),
        ("Update", "submit", Refusal, json!({"id": "t", "priority": 1})),
        (
            "Update",
            "submit",
            Nothing,
            json!({"filter": {"kind": "idle"}, "priority": 1, "dry_run": true}),
        ),
        ("Cancel", "submit", Refusal, json!({"id": "t"})),
        ("Cancel", "submit", Nothing, json!({"filter": {"kind": "job"}, "dry_run": true})),
        ("Retry", "submit", Refusal, json!({"id": "t"})),
        ("Delete", "submit", Refusal, json!({"id": "t", "dry_run": true})),
        ("Delete", "submit", Nothing, json!({"filter": {"kind": "job"}, "dry_run": true})),
        ("Share", "read", Refusal, json!({"id": "t"})),
        ("UpdateQueue", "", Refusal, json!({"name": "private", "allow_missing": true})),
        ("GetQueue", "read", Refusal, json!({"name": "private"})),
        ("ListQueues", "read", Nothing, json!({})),
        ("WatchQueue", "read", Refusal, json!({"name": "private"})),
        ("DeleteQueue", "", Refusal, json!({"name": "private"})),
        (
            "UpdateKey",
            "",
            Refusal,
            json!({"queue": "private", "key": "k", "settings": {"weight": 2}}),
        ),
        ("ListKeys", "read", Refusal, json!({"queue": "private"})),
        ("GetHistory", "read", Nothing, json!({"span": "120s"})),
        ("GetCaller", "read submit work", Nothing, json!({})),
        ("ListNodes", "read", Refusal, json!({})),
        ("PutSchedule", "", Refusal, json!({"schedule": schedule})),
        ("GetSchedule", "read", Refusal, json!({"name": "s"})),
        ("ListSchedules", "read", Nothing, json!({})),
        ("TriggerSchedule", "", Refusal, json!({"name": "s"})),
        ("DeleteSchedule", "", Refusal, json!({"name": "s"})),
        ("Work", "work", Refusal, json!({"hello": hello})),
        ("Upload", "work", Refusal, json!({"attempt_id": attempt_id, "name": "f"})),
        ("ListWorkers", "read work", Nothing, json!({})),
        ("GetOperation", "read share", Refusal, json!({"name": "operations/t"})),
        ("WaitOperation", "read share", Refusal, json!({"name": "operations/t"})),
        ("ListOperations", "read share", Nothing, json!({})),
        ("CancelOperation", "submit", Refusal, json!({"name": "operations/t"})),
        ("DeleteOperation", "submit", Refusal, json!({"name": "operations/running"})),
    ]
}

fn methods() -> Vec<MethodDescriptor> {
    DESCRIPTORS.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

#[test]
fn every_rpc_has_a_row() {
    for method in methods() {
        assert!(table("").iter().any(|row| row.0 == method.name()), "{}", method.full_name());
    }
}

/// Carries any method's messages.
struct AnyCodec(MethodDescriptor);

impl Codec for AnyCodec {
    type Encode = DynamicMessage;
    type Decode = Value;
    type Encoder = ProstEncoder<DynamicMessage>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<DynamicMessage, ()>::new().encoder()
    }

    fn decoder(&mut self) -> Self {
        AnyCodec(self.0.clone())
    }
}

impl Decoder for AnyCodec {
    type Item = Value;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Value>, Status> {
        Ok(Some(json!(DynamicMessage::decode(self.0.output(), bytes).unwrap())))
    }
}

/// One call's first reply as JSON. A failure is `{"error": {"code": …}}`, as over a WebSocket.
struct Call<'a> {
    node: &'a Node,
    method: &'a MethodDescriptor,
    token: Option<&'a str>,
    request: &'a Value,
}

impl Call<'_> {
    fn path(&self) -> String {
        format!("/{}/{}", self.method.parent_service().full_name(), self.method.name())
    }

    async fn over_grpc(&self) -> Value {
        let message = DynamicMessage::deserialize(self.method.input(), self.request).unwrap();
        let mut request = tonic::Request::new(tokio_stream::once(message));
        if let Some(token) = self.token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let mut grpc = tonic::client::Grpc::new(self.node.channel.clone());
        grpc.ready().await.unwrap();
        let reply =
            grpc.streaming(request, self.path().parse().unwrap(), AnyCodec(self.method.clone()));
        match async { reply.await?.into_inner().message().await }.await {
            Ok(Some(reply)) if reply["refusal"].is_object() => json!({"error": reply["refusal"]}),
            Ok(reply) => reply.unwrap_or_default(),
            Err(status) => {
                json!({"error": {"code": status.code() as i32, "message": status.message()}})
            }
        }
    }

    async fn over_http(&self) -> Value {
        let request =
            http_client().post(self.node.url(&self.path())).body(self.request.to_string());
        let response = send(request.header("content-type", JSON), self.token).await;
        let failed = !response.status().is_success();
        let body = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        if failed { json!({"error": body}) } else { body }
    }

    async fn over_websocket(&self) -> Value {
        let url = format!("ws://{}/ws{}", self.node.address, self.path());
        let mut request = url.into_client_request().unwrap();
        if let Some(token) = self.token {
            let protocol = format!("bearer.{token}").parse().unwrap();
            request.headers_mut().insert("sec-websocket-protocol", protocol);
        }
        let (mut socket, _) = tokio_tungstenite::connect_async(request).await.unwrap();
        socket.send(Message::text(self.request.to_string())).await.unwrap();
        serde_json::from_slice(&socket.next().await.unwrap().unwrap().into_data()).unwrap()
    }
}

async fn send(mut request: reqwest::RequestBuilder, token: Option<&str>) -> reqwest::Response {
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    within("an HTTP response", request.send()).await.unwrap()
}

/// A service whose private queue has the finished task `t`, with a log and the file `f`.
struct Fixture {
    node: Node,
    /// By name, with its token. The administrator is last, since its calls take effect.
    callers: Vec<(&'static str, Option<String>)>,
    running: Assignment,
    _worker: ScriptedWorker,
}

impl Fixture {
    async fn new(db: &Database) -> Self {
        let node = db.serve(TOKENS).await;
        let (admin, work) = (node.with_token("admin"), node.with_token("work"));
        let hello = msg! {"worker_id": "w", "kinds": ["job"], "queues": ["private"], "slots": 1};
        let mut worker = ScriptedWorker::connect(&work, hello).await.unwrap();
        admin
            .batch(["t", "running"].map(|id| TaskSpec { queue: "private".into(), ..job(id) }))
            .await;
        let attempt = worker.next().await;
        work.try_upload(&attempt, "f", b"file").await.unwrap();
        worker.finish(&attempt, msg! {"log": "log", "result": {}}).await;

        let share = admin.try_share(msg! {"id": "t"}).await.unwrap().token;
        let mut callers = vec![("nobody", None), ("share", Some(share))];
        let tokens = ["wrong", "submit", "read", "work", "foreign", "admin"];
        callers.extend(tokens.map(|name| (name, Some(name.into()))));
        Fixture { node, callers, running: worker.next().await, _worker: worker }
    }
}

fn as_expected(caller: &str, allowed: &str, foreign: Foreign, reply: &Value) -> bool {
    let code = Code::from(reply["error"]["code"].as_i64().unwrap_or(0) as i32);
    match caller {
        "nobody" | "wrong" => code == Code::Unauthenticated,
        "foreign" if foreign == Foreign::Nothing => {
            code == Code::Ok && !reply.to_string().contains("private") && reply["count"].is_null()
        }
        "foreign" => {
            let ended = reply.to_string().contains("attempt") && code == Code::FailedPrecondition;
            ended || matches!(code, Code::NotFound | Code::PermissionDenied)
        }
        _ if caller == "admin" || allowed.contains(caller) => {
            matches!(code, Code::Ok | Code::FailedPrecondition)
        }
        // A worker may read some tasks, and the others do not exist for it.
        "work" if allowed.contains("share") => {
            matches!(code, Code::NotFound | Code::PermissionDenied)
        }
        _ => code == Code::PermissionDenied,
    }
}

on_every_database!(no_caller_sees_beyond_its_token);
async fn no_caller_sees_beyond_its_token(db: Database) {
    let fixture = Fixture::new(&db).await;
    let mut wrong = Vec::new();
    for bridged in [false, true] {
        for index in 0..table("").len() {
            for (caller, token) in &fixture.callers {
                let (name, allowed, foreign, request) =
                    table(&fixture.running.attempt_id).remove(index);
                let method = &methods().into_iter().find(|method| method.name() == name).unwrap();
                let call = Call {
                    node: &fixture.node,
                    method,
                    token: token.as_deref(),
                    request: &request,
                };
                let reply =
                    match (bridged, method.is_client_streaming(), method.is_server_streaming()) {
                        (false, _, _) => within(name, call.over_grpc()).await,
                        (true, false, false) => call.over_http().await,
                        (true, false, true) => within(name, call.over_websocket()).await,
                        (true, true, _) => continue,
                    };
                if !as_expected(caller, allowed, foreign, &reply) {
                    wrong.push(format!("{name} by {caller} (bridged: {bridged}): {reply}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn no_caller_gets_beyond_its_token_by_any_path() {
    let Fixture { node, callers, .. } = &Fixture::new(&Database::sqlite()).await;
    let download = &node.with_token("read").get("t").await.files[0].download_path;
    // In order: nobody, share, wrong, submit, read, work, foreign and admin.
    let open: [&[u16]; 8] = [&[200]; 8];
    for (path, statuses) in [
        ("/", open),
        ("/share", open),
        ("/healthz", open),
        ("/readyz", open),
        ("/metrics", [&[401], &[403], &[401], &[403], &[200], &[403], &[200, 403], &[200]]),
        (download, [&[401], &[200], &[401], &[403], &[200], &[403, 404], &[404], &[200]]),
    ] {
        for ((caller, token), expected) in callers.iter().zip(statuses) {
            let response = send(http_client().get(node.url(path)), token.as_deref()).await;
            assert!(
                expected.contains(&response.status().as_u16()),
                "{path} by {caller}: {response:?}"
            );
            if (path, *caller) == ("/metrics", "foreign") {
                assert!(!response.text().await.unwrap().contains("private"));
            }
        }
    }
}
