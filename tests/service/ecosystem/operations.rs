//! `google.longrunning.Operations`.

use serde_json::{Value, json};

use super::*;

/// Calls a method through the JSON bridge.
async fn call(node: &Node, method: &str, request: Value) -> Value {
    let url = node.url(&format!("/google.longrunning.Operations/{method}"));
    let request = http_client().post(url).header("content-type", JSON).body(request.to_string());
    let response = within(method, request.send()).await.unwrap();
    serde_json::from_slice(&response.bytes().await.unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn googles_python_client_follows_lists_cancels_and_deletes() {
    let db = Database::sqlite();
    let node = db.serve("[tokens.app]\nsecret = 'sesame'\nroles = ['submit', 'read']").await;
    let mut python = python_in(db.dir()).await;
    python.arg(in_checkout("tests/service/ecosystem/operations.py")).arg(node.address.to_string());
    assert_eq!(output(&mut python).await, "all held\n");
}

#[tokio::test]
async fn a_wrong_name_filter_or_timeout_is_refused_by_its_field() {
    let node = Database::sqlite().serve("").await;
    for (method, request, field) in [
        ("GetOperation", json!({"name": "a"}), "name"),
        ("CancelOperation", json!({"name": "operations/"}), "name"),
        ("DeleteOperation", json!({"name": "tasks/a"}), "name"),
        ("WaitOperation", json!({"name": "operations/a", "timeout": "-1s"}), "timeout"),
        ("ListOperations", json!({"name": "tasks"}), "name"),
        ("ListOperations", json!({"filter": "done=true"}), "filter"),
    ] {
        let error = call(&node, method, request).await;
        assert_eq!(error["reason"], "INVALID_FIELD", "{error}");
        assert!(error["message"].as_str().unwrap().starts_with(field), "{error}");
    }
}

#[tokio::test]
async fn pages_of_large_operations_fit_a_reply_and_miss_none() {
    let node = Database::sqlite().serve("").await;
    let labels = (0..32).map(|number| (number.to_string(), "x".repeat(255))).collect();
    node.batch(vec![TaskSpec { labels, ..TaskSpec::new("group") }; 300]).await;
    node.drained("default").await;
    let (mut sizes, mut token) = (Vec::new(), json!(""));
    while !token.is_null() {
        let page =
            call(&node, "ListOperations", json!({"pageSize": 1000, "pageToken": token})).await;
        sizes.push(page["operations"].as_array().expect("a page").len());
        token = page["nextPageToken"].clone();
    }
    assert!(sizes.len() > 1 && sizes.iter().sum::<usize>() == 300, "{sizes:?}");
}
