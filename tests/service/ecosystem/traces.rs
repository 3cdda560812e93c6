//! A caller's trace, followed through the queue to a collector of the test's own.

use std::sync::Arc;

use axum::{Router, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Identity, ServerTlsConfig, server::TcpIncoming};

use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "00000000000000aa";

/// The spans that have been exported, each with its resource as text.
#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<(String, Span)>>>);

impl Spans {
    fn add(&self, request: ExportTraceServiceRequest) {
        for batch in request.resource_spans {
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().extend(spans.map(|span| (format!("{:?}", batch.resource), span)));
        }
    }
}

#[tonic::async_trait]
impl TraceService for Spans {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, Status> {
        self.add(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

/// Takes OTLP over HTTP, and at `/traceparent` answers with that header.
struct Collector {
    url: String,
    spans: Spans,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Collector {
    async fn start() -> Collector {
        let spans = Spans::default();
        let kept = spans.clone();
        let collect = async move |body: bytes::Bytes| {
            kept.add(ExportTraceServiceRequest::decode(body).unwrap());
        };
        let repeat = async |headers: http::HeaderMap| headers["traceparent"].as_bytes().to_vec();
        let routes =
            Router::new().route("/v1/traces", post(collect)).route("/traceparent", post(repeat));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let serving = tokio::spawn(axum::serve(listener, routes).into_future());
        Collector { url, spans, _serving: AbortOnDropHandle::new(serving) }
    }

    /// Waits for a span of the caller's trace.
    async fn span(&self, what: &str, wanted: impl Fn(&Span) -> bool) -> (String, Span) {
        let find = || {
            let is_it = |span: &Span| hex::encode(&span.trace_id) == TRACE && wanted(span);
            self.spans.0.lock().iter().find(|(_, span)| is_it(span)).cloned()
        };
        eventually(what, async || find().is_some()).await;
        find().unwrap()
    }
}

/// A kind whose result is the `traceparent` that its command was given.
fn command(kind: &str) -> String {
    let script = r#"printf %s "$TRACEPARENT" > "$TASKYARD_RESULT""#;
    format!("[kinds.{kind}]\ncommand = ['sh', '-c', '{script}']\n")
}

fn traceparent(span: &str) -> String {
    format!("00-{TRACE}-{span}-01")
}

async fn run_traced(node: &Node, kind: &str) -> Task {
    let mut request =
        tonic::Request::<SubmitRequest>::new(msg! {"task": {"kind": kind, "id": kind}});
    request.metadata_mut().insert("traceparent", traceparent(CALLER).parse().unwrap());
    node.client.tasks().submit(request).await.unwrap();
    node.finished(kind).await
}

#[tokio::test]
async fn a_callers_trace_continues_into_every_sort_of_handler() {
    let (db, collector) = (Database::sqlite(), Collector::start().await);
    let export =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url), ("OTEL_BSP_SCHEDULE_DELAY", "20")];
    let config = format!("{}[kinds.call]\nurl = '{}/traceparent'", command("local"), collector.url);
    let node = db.launch(&config).env(export).start().await;
    std::fs::write(db.dir().join("worker.toml"), command("remote")).unwrap();
    let mut worker = taskyard();
    worker.args(["worker", "--config", "worker.toml", "--log", "warn", "--server", &node.url("")]);
    worker.envs(export).env("OTEL_SERVICE_NAME", "elsewhere").current_dir(db.dir());
    let _worker = worker.stdout(std::process::Stdio::null()).spawn().unwrap();

    for kind in ["echo", "local", "call", "remote"] {
        let task = run_traced(&node, kind).await;
        let is_its_attempt = |span: &Span| {
            let names_it = |value| format!("{value:?}").contains(&format!("{kind:?}"));
            span.name == "attempt"
                && span.attributes.iter().any(|it| it.key == "task" && names_it(it))
        };
        let (resource, attempt) = collector.span(kind, is_its_attempt).await;
        assert_eq!(resource.contains("elsewhere"), kind == "remote", "{resource}");
        let (_, submit) = collector.span("Submit", |it| it.span_id == attempt.parent_span_id).await;
        assert_eq!(submit.name, "taskyard.v1.TaskService/Submit");
        assert_eq!(hex::encode(submit.parent_span_id), CALLER);
        if kind != "echo" {
            assert_eq!(result(&task), traceparent(&hex::encode(attempt.span_id)));
        }
    }
}

#[tokio::test]
async fn spans_go_over_grpc_with_or_without_tls_and_the_last_are_sent_at_exit() {
    for scheme in ["http", "https"] {
        let (db, spans, authority) = (Database::sqlite(), Spans::default(), Authority::generate());
        authority.write_to(db.dir());
        let mut server = tonic::transport::Server::builder();
        if scheme == "https" {
            let (cert, key) = authority.issue();
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(cert, key));
            server = server.tls_config(tls).unwrap();
        }
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("{scheme}://{}", incoming.local_addr().unwrap());
        let serving = server.serve_with_incoming(TraceServiceServer::new(spans.clone()), incoming);
        let _serving = AbortOnDropHandle::new(tokio::spawn(serving));

        let export = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
            ("SSL_CERT_FILE", "ca.pem"),
        ];
        let mut node = db.launch("").env(export).start().await;
        run_traced(&node, "echo").await;
        node.terminate().await;
        let is_attempt = |it: &Span| it.name == "attempt" && hex::encode(&it.trace_id) == TRACE;
        assert!(spans.0.lock().iter().any(|(_, span)| is_attempt(span)), "{url}");
    }
}

#[tokio::test]
async fn a_failed_export_is_logged() {
    let collector = Collector::start().await;
    let nowhere = format!("{}/nowhere", collector.url);
    let export = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*nowhere), ("OTEL_BSP_SCHEDULE_DELAY", "20")];
    let node = Database::sqlite().launch("").env(export).start().await;
    run_traced(&node, "echo").await;
    eventually("the failure", async || node.server_log().contains("ExportError")).await;
}

#[tokio::test]
async fn unasked_a_server_exports_nothing_but_hands_the_trace_on() {
    let collector = Collector::start().await;
    // Named as the proxy, the collector would get whatever was sent to the default endpoint.
    let unasked = vec![("HTTP_PROXY", &*collector.url)];
    let disabled =
        vec![("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url), ("OTEL_SDK_DISABLED", "true")];
    for variables in [unasked, disabled] {
        let mut node = Database::sqlite().launch(&command("local")).env(variables).start().await;
        assert_eq!(result(&run_traced(&node, "local").await), traceparent(CALLER));
        // A server sends its last spans before it exits.
        node.terminate().await;
        assert_eq!(collector.spans.0.lock().len(), 0);
    }
}
