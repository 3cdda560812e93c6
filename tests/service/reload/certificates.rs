//! A server's certificates.

use super::*;

const TLS: &str = "tls = { cert = 'server.pem', key = 'server.key' }";

async fn is_trusted(by: &Authority, node: &Node, client: Option<&Authority>) -> bool {
    by.caller(node, client).try_list(msg! {}).await.is_ok()
}

#[tokio::test]
async fn renewed_files_are_picked_up_by_themselves_once_they_fit_together() {
    let (db, old, new) = (Database::sqlite(), Authority::generate(), Authority::generate());
    old.write_to(db.dir());
    let node = db.serve(TLS).await;
    let connected = old.caller(&node, None);
    connected.list(msg! {}).await;

    let (cert, key) = new.issue();
    fs::write(db.dir().join("server.pem"), cert).unwrap();
    eventually("a warning", async || node.server_log().contains("keeping the old")).await;
    assert!(is_trusted(&old, &node, None).await);
    fs::write(db.dir().join("server.key"), key).unwrap();
    eventually("the renewal", async || is_trusted(&new, &node, None).await).await;
    assert!(!is_trusted(&old, &node, None).await);
    connected.list(msg! {}).await;
}

#[tokio::test]
async fn a_reload_changes_the_files_and_never_turns_tls_off() {
    let (db, old, new) = (Database::sqlite(), Authority::generate(), Authority::generate());
    old.write_to(db.dir());
    fs::create_dir(db.dir().join("new")).unwrap();
    new.write_to(&db.dir().join("new"));
    let mut node = db.serve(TLS).await;

    let mutual = "tls = { cert = 'new/server.pem', key = 'new/server.key', client_ca = 'ca.pem' }";
    assert_reloaded(node.reload(mutual).await);
    assert!(is_trusted(&new, &node, Some(&old)).await);
    assert!(!is_trusted(&new, &node, None).await);

    assert!(node.reload("").await.contains("needs a restart: tls"));
    assert!(is_trusted(&new, &node, Some(&old)).await);
    node.try_list(msg! {}).await.unwrap_err();
}
