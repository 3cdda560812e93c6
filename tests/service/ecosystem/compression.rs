use tonic::codec::CompressionEncoding::Gzip;

use super::*;

#[tokio::test]
async fn a_caller_that_sends_gzip_is_answered_in_gzip() {
    let node = Database::sqlite().serve("").await;
    let text = "compressible ".repeat(50_000);
    let plain = task_service_client::TaskServiceClient::new(node.channel.clone());
    let mut offering = plain.accept_compressed(Gzip);
    let mut sending = offering.clone().send_compressed(Gzip);

    let task = TaskSpec::new("echo").id("big").payload(Payload::text(&text, ""));
    sending.submit(SubmitRequest { task: Some(task) }).await.unwrap();
    let request: GetRequest = msg! {"id": "big", "wait": "30s"};
    let compressed = sending.get(request.clone()).await.unwrap();
    assert_eq!(compressed.metadata().get("grpc-encoding").unwrap(), "gzip");
    assert!(result(compressed.get_ref().task.as_ref().unwrap()) == text);

    let uncompressed = offering.get(request).await.unwrap();
    assert_eq!(uncompressed.metadata().get("grpc-encoding"), None);
    assert!(uncompressed.get_ref() == compressed.get_ref());
}
