//! Callers that have only gRPC: grpcurl against the export example, and grpcio.

use std::fs;

use super::*;

const MARCH: &str = r#"{"month": "2026-03"}"#;

async fn serve_exports(db: &Database) -> Node {
    fs::copy(in_checkout("examples/export/export.py"), db.dir().join("export.py")).unwrap();
    let config = fs::read_to_string(in_checkout("examples/export/taskyard.toml")).unwrap();
    db.serve(&(config + "[tokens.app]\nsecret = 'sesame'\nroles = ['submit', 'read']")).await
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn grpcurl_downloads_and_reads_operations_with_no_proto_files() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let db = Database::sqlite();
    let node = serve_exports(&db).await;
    let grpcurl = async |request: &str, words: &str| {
        let mut command = Command::new(outside::grpcurl());
        command.args(["-plaintext", "-H", "authorization: Bearer sesame", "-d", request]);
        output(command.arg(node.address.to_string()).args(words.split(' '))).await
    };
    for service in grpcurl("", "list").await.lines() {
        assert!(grpcurl("", &format!("describe {service}")).await.contains("rpc "));
    }

    for (id, payload) in [("good", MARCH), ("bad", "[]")] {
        let task =
            format!(r#"{{"id": "{id}", "kind": "export", "payload": {{"json": {payload}}}}}"#);
        grpcurl(&format!(r#"{{"task": {task}}}"#), "taskyard.v1.TaskService/Submit").await;
    }
    let wait = "google.longrunning.Operations/WaitOperation";
    let good = grpcurl(r#"{"name": "operations/good"}"#, wait).await;
    assert!(good.contains("\"response\"") && good.contains("revenue_cents"), "{good}");
    let bad = grpcurl(r#"{"name": "operations/bad"}"#, wait).await;
    assert!(bad.contains("\"error\"") && bad.contains("taskyard.v1.Failure"), "{bad}");

    let request = r#"{"id": "good", "name": "orders.csv"}"#;
    let parts = grpcurl(request, "taskyard.v1.TaskService/Download").await;
    let parts = serde_json::Deserializer::from_str(&parts).into_iter::<serde_json::Value>();
    let data = parts.map(|part| BASE64_STANDARD.decode(part.unwrap()["data"].as_str().unwrap()));
    let stored = node.with_token("sesame").download("good", "orders.csv").await;
    assert!(data.flat_map(Result::unwrap).eq(stored));
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn python_reaches_a_list_of_addresses_as_the_manual_says() {
    let db = Database::sqlite();
    let node = db.serve("").await;
    let proxy = Proxy::start(node.address).await;
    let manual = fs::read_to_string(in_checkout("docs/http.md")).unwrap();
    let connect = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let connect = connect
        .replace("10.0.0.1:50051", &node.address.to_string())
        .replace("10.0.0.2:50051", &proxy.address.to_string());
    let program = format!(
        "import grpc\n{connect}\
         from taskyard.v1 import task_service_pb2 as pb, task_service_pb2_grpc as stubs\n\
         stubs.TaskServiceStub(channel).Submit(pb.SubmitRequest(task=dict(id='a', kind='echo')))"
    );
    output(python_in(db.dir()).await.args(["-c", &program])).await;
    assert!(node.exists("a").await);
}
