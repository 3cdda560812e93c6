//! The server's port, as HTTP clients and browsers meet it.

mod connections;
mod downloads;
mod generated;
mod json;
mod numbers;
mod origins;
mod release;
mod tls;
pub mod websocket;

use reqwest::{RequestBuilder, Response};
use serde_json::Value;

use crate::support::*;

/// An administrator's token, with signs that a header allows and a subprotocol does not.
const SECRET: &str = "an/admin+token==(0123456789)";

async fn open_server() -> Node {
    Database::sqlite().serve("").await
}

async fn server_with_token() -> Node {
    Database::sqlite().serve(&format!("[tokens.ops]\nsecret = '{SECRET}'\nroles = ['admin']")).await
}

/// A JSON call of `method`, such as `TaskService/Get`.
fn post(node: &Node, method: &str, body: impl ToString) -> RequestBuilder {
    let request = http_client().post(node.url(&format!("/taskyard.v1.{method}")));
    request.header("content-type", "application/json").body(body.to_string())
}

async fn send(request: RequestBuilder) -> Response {
    within("an HTTP response", request.send()).await.unwrap()
}

/// The JSON of a response that must have this status.
async fn answer(request: RequestBuilder, status: u16) -> Value {
    let response = send(request).await;
    let (got, text) = (response.status(), response.text().await.unwrap());
    assert_eq!(got, status, "{text}");
    serde_json::from_str(&text).expect(&text)
}

#[track_caller]
fn assert_says(error: &Value, words: &str) {
    assert!(error["message"].as_str().unwrap().contains(words), "{words:?} is not in {error}");
}
