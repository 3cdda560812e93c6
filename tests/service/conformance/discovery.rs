//! Reflection and health, as a caller with no .proto files meets them.

use tonic_reflection::pb::{v1, v1alpha};

use super::*;

const LOCKED: &str = "[tokens.only]\nsecret = 'a-long-enough-secret'\nroles = ['admin']";

#[tokio::test]
async fn both_versions_of_reflection_give_comments_without_a_token() {
    let node = Database::sqlite().serve(LOCKED).await;
    macro_rules! check {
        ($version:ident) => {
            use $version::{
                server_reflection_request as ask, server_reflection_response as answer,
            };
            let symbols =
                ["taskyard.v1.TaskService", "grpc.health.v1.Health", "google.rpc.ErrorInfo"];
            let requests = symbols.map(|symbol| $version::ServerReflectionRequest {
                host: String::new(),
                message_request: Some(ask::MessageRequest::FileContainingSymbol(symbol.into())),
            });
            let mut client = $version::server_reflection_client::ServerReflectionClient::new(
                node.channel.clone(),
            );
            let stream = client.server_reflection_info(tokio_stream::iter(requests)).await.unwrap();
            let replies = rest(stream.into_inner()).await.unwrap().into_iter();
            let files: Vec<_> = replies
                .map(|reply| match reply.message_response {
                    Some(answer::MessageResponse::FileDescriptorResponse(found)) => {
                        found.file_descriptor_proto.concat()
                    }
                    other => panic!("{other:?}"),
                })
                .collect();
            assert_eq!(files.len(), 3);
            assert!(String::from_utf8_lossy(&files[0]).contains("Stores all the tasks or none."));
        };
    }
    {
        check!(v1);
    }
    check!(v1alpha);
}

#[tokio::test]
async fn health_answers_for_each_service_without_a_token() {
    use tonic_health::pb::{health_check_response::ServingStatus, health_client::HealthClient, *};

    let mut node = Database::sqlite().serve(LOCKED).await;
    let mut client = HealthClient::new(node.channel.clone());
    for service in ["", "taskyard.v1.TaskService", "taskyard.v1.WorkerService"] {
        let reply =
            client.check(HealthCheckRequest { service: service.into() }).await.expect(service);
        assert_eq!(reply.get_ref().status(), ServingStatus::Serving);
    }
    // An open watch of health must not hold up a shutdown.
    let _watch = client.watch(HealthCheckRequest::default()).await.unwrap();
    node.terminate().await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn grpcurl_submits_watches_and_reads_errors_with_no_proto_files() {
    let node = Database::sqlite().serve("").await;
    let call = async |method: &str, request: &str| {
        let mut command = tokio::process::Command::new(outside::grpcurl());
        command.args(["-plaintext", "-d", request, &node.address.to_string()]);
        let output =
            within(method, command.arg(format!("taskyard.v1.TaskService/{method}")).output())
                .await
                .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let request = r#"{"task": {"kind": "sleep", "payload": {"json": {"seconds": 0.3}}}}"#;
    let watched = call("SubmitAndWatch", request).await;
    assert!(watched.contains("progress") && watched.contains("STATE_SUCCEEDED"), "{watched}");
    let error = call("Submit", r#"{"task": {}}"#).await;
    assert!(error.contains("INVALID_FIELD") && error.contains("fieldViolations"), "{error}");
}
