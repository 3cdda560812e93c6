//! Streaming calls over WebSockets.

use futures::{SinkExt, StreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async,
    tungstenite::{ClientRequestBuilder, Error, Message},
};

use super::*;

pub struct Socket(WebSocketStream<MaybeTlsStream<TcpStream>>);

pub fn handshake(node: &Node, method: &str) -> ClientRequestBuilder {
    let url = format!("ws://{}/ws/taskyard.v1.TaskService/{method}", node.address);
    ClientRequestBuilder::new(url.parse().unwrap())
}

impl Socket {
    pub async fn open(handshake: ClientRequestBuilder, request: impl ToString) -> Self {
        let (mut socket, _) = within("a WebSocket", connect_async(handshake)).await.unwrap();
        socket.send(Message::text(request.to_string())).await.unwrap();
        Socket(socket)
    }

    pub async fn frame(&mut self) -> Message {
        within("a frame", self.0.next()).await.unwrap().unwrap()
    }

    /// The frames that are left, and the close code.
    pub async fn rest(mut self) -> (Vec<Value>, u16) {
        let mut frames = Vec::new();
        loop {
            match self.frame().await {
                Message::Close(close) => return (frames, close.unwrap().code.into()),
                frame => frames.push(serde_json::from_slice(&frame.into_data()).unwrap()),
            }
        }
    }

    /// Checks that the stream ends with an error of this code and reason.
    pub async fn fails(self, code: Code, reason: &str) {
        let (frames, close) = self.rest().await;
        assert_eq!(frames.last().unwrap()["error"]["reason"], reason, "{frames:?}");
        assert_eq!(close, 4000 + code as u16);
    }
}

#[tokio::test]
async fn a_stream_arrives_frame_by_frame_and_closes_normally() {
    let node = open_server().await;
    let mut worker = node.worker("job", 1).await;
    let request = json!({"task": {"kind": "job"}});
    let mut socket = Socket::open(handshake(&node, "SubmitAndWatch"), request).await;
    let attempt = worker.next().await;
    worker.report(&attempt, msg! {"progress": {"done": 1, "message": "halfway"}});
    while !socket.frame().await.to_text().unwrap().contains("halfway") {}
    worker.succeed(&attempt, "done").await;

    let (frames, close) = socket.rest().await;
    assert_eq!(frames.last().unwrap()["task"]["result"]["text"], "done");
    assert_eq!(close, 1000);
}

#[tokio::test]
async fn a_failure_is_the_last_frame_and_the_close_code() {
    let node = open_server().await;
    let watch = async |request| Socket::open(handshake(&node, "Watch"), request).await;
    watch(r#"{"id": "nope"}"#).await.fails(Code::NotFound, "TASK_NOT_FOUND").await;
    watch("not JSON").await.fails(Code::InvalidArgument, "INVALID_FIELD").await;
}

#[tokio::test]
async fn a_token_travels_as_a_subprotocol() {
    let node = server_with_token().await;
    node.with_token(SECRET).run(msg! {"id": "a", "kind": "echo"}).await;
    let watch = async |handshake| Socket::open(handshake, json!({"id": "a"})).await;
    let bearing = |token| {
        let protocol = format!("bearer.{}", utf8_percent_encode(token, NON_ALPHANUMERIC));
        handshake(&node, "Watch").with_sub_protocol(protocol)
    };

    assert_eq!(watch(bearing(SECRET)).await.rest().await.0[0]["task"]["id"], "a");
    watch(bearing("wrong")).await.fails(Code::Unauthenticated, "BAD_TOKEN").await;
    watch(handshake(&node, "Watch")).await.fails(Code::Unauthenticated, "BAD_TOKEN").await;
}

#[tokio::test]
async fn a_foreign_page_or_a_unary_method_gets_no_socket() {
    let node = open_server().await;
    let foreign = handshake(&node, "Watch").with_header("origin", "https://elsewhere.example");
    for (handshake, status) in [(foreign, 403), (handshake(&node, "Get"), 400)] {
        let Err(Error::Http(response)) = connect_async(handshake).await else {
            panic!("the handshake was not refused");
        };
        assert_eq!(response.status(), status);
    }
}

#[tokio::test]
async fn a_shutdown_tells_open_sockets_to_come_back() {
    let mut node = open_server().await;
    node.submit(msg! {"id": "a", "kind": "echo", "hold": true}).await;
    let mut socket = Socket::open(handshake(&node, "Watch"), json!({"id": "a"})).await;
    socket.frame().await;
    tokio::join!(node.terminate(), socket.fails(Code::Unavailable, "SHUTTING_DOWN"));
}

#[tokio::test]
async fn a_stream_ends_at_its_grpc_timeout() {
    let node = open_server().await;
    node.submit(msg! {"id": "a", "kind": "echo", "hold": true}).await;
    let hurried = handshake(&node, "Watch").with_header("grpc-timeout", "100m");
    let socket = Socket::open(hurried, json!({"id": "a"})).await;
    socket.fails(Code::DeadlineExceeded, "").await;
}
