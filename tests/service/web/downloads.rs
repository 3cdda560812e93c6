//! Result files over HTTP.

use percent_encoding::percent_decode_str;

use super::*;

/// Runs the task `id` so that it leaves this file.
async fn leave(api: &Api, id: &str, name: &str, data: &[u8]) -> File {
    let mut worker = api.worker(id, 1).await;
    api.submit(msg! {"id": id, "kind": id}).await;
    let attempt = worker.next().await;
    api.try_upload(&attempt, name, data).await.unwrap();
    worker.succeed(&attempt, "").await;
    api.finished(id).await.files.remove(0)
}

#[tokio::test]
async fn a_file_of_any_name_comes_as_an_attachment_that_will_not_run() {
    let node = open_server().await;
    let name = "<b>\"отчёт\" 100%41;a=b?#.html";
    let file = leave(&node, "job:1", name, b"<script>alert(1)</script>").await;

    let response = send(http_client().get(node.url(&file.download_path))).await;
    let header = |name| response.headers()[name].to_str().unwrap();
    let (plain, exact) = header("content-disposition").split_once("; filename*=UTF-8''").unwrap();
    assert_eq!(plain, "attachment; filename=\"<b>_______ 100_41;a=b?#.html\"");
    assert_eq!(percent_decode_str(exact).decode_utf8().unwrap(), name);
    assert_eq!(header("x-content-type-options"), "nosniff");
    assert!(header("content-security-policy").contains("sandbox"));
    assert_eq!(response.text().await.unwrap(), "<script>alert(1)</script>");

    let missing = http_client().get(node.url("/files/job%3A1/other"));
    assert_eq!(answer(missing, 404).await["reason"], "FILE_NOT_FOUND");
}

#[tokio::test]
async fn a_range_gets_exactly_its_bytes() {
    let node = open_server().await;
    let data: Vec<u8> = (0..3_000_000_u32).map(|at| (at % 251) as u8).collect();
    let url = node.url(&leave(&node, "a", "big", &data).await.download_path);
    let get = |range| http_client().get(&url).header("range", range);

    for (range, from, to) in [
        ("bytes=0-0", 0, 0),
        ("bytes=1000-2500000", 1000, 2_500_000),
        ("bytes=2999990-", 2_999_990, 2_999_999),
        ("bytes=-5", 2_999_995, 2_999_999),
        ("bytes=2999998-99999999999999999999", 2_999_998, 2_999_999),
    ] {
        let response = send(get(range)).await;
        assert_eq!(response.status(), 206, "{range}");
        assert_eq!(response.headers()["content-range"], format!("bytes {from}-{to}/3000000"));
        assert!(response.bytes().await.unwrap() == data[from..=to], "{range}");
    }
    for ignored in ["bytes=5-1", "lines=1-2", "bytes=0-1,5-6"] {
        assert!(send(get(ignored)).await.bytes().await.unwrap() == data, "{ignored}");
    }
    let beyond = send(get("bytes=3000000-")).await;
    assert_eq!(beyond.status(), 416);
    assert_eq!(beyond.headers()["content-range"], "bytes */3000000");
}

#[tokio::test]
async fn the_etag_tells_a_client_whether_its_copy_is_current() {
    let node = open_server().await;
    let file = leave(&node, "a", "f", b"0123456789").await;
    let get = || http_client().get(node.url(&file.download_path));
    let etag = format!("\"{}\"", file.sha256);

    let head = send(http_client().head(node.url(&file.download_path))).await;
    assert_eq!(head.headers()["etag"], etag);
    assert_eq!(head.headers()["content-length"], "10");
    assert_eq!(send(get().header("if-none-match", &etag)).await.status(), 304);
    for (known, body) in [(etag.as_str(), "789"), ("\"older\"", "0123456789")] {
        let response = send(get().header("range", "bytes=7-").header("if-range", known)).await;
        assert_eq!(response.text().await.unwrap(), body);
    }
}

#[tokio::test]
async fn an_empty_file_downloads() {
    let node = open_server().await;
    let file = leave(&node, "a", "empty", b"").await;
    let response = send(http_client().get(node.url(&file.download_path))).await;
    assert_eq!((response.status().as_u16(), response.content_length()), (200, Some(0)));
}

#[tokio::test]
async fn an_address_may_hold_a_share_token_and_no_other() {
    let node = server_with_token().await;
    let admin = node.with_token(SECRET);
    let shared = node.url(&leave(&admin, "shared", "f", b"yours").await.download_path);
    let other = node.url(&leave(&admin, "other", "f", b"theirs").await.download_path);
    let share = admin.try_share(msg! {"id": "shared"}).await.unwrap().token;
    let get = |url: &str, token: &str| {
        http_client().get(url::Url::parse_with_params(url, [("token", token)]).unwrap())
    };

    assert_eq!(send(get(&shared, &share)).await.text().await.unwrap(), "yours");
    answer(get(&other, &share), 404).await;
    answer(get(&shared, "share.forged"), 401).await;
    answer(get(&shared, SECRET), 401).await;
    answer(http_client().get(&shared), 401).await;
    let with_header = send(http_client().get(&other).bearer_auth(SECRET)).await;
    assert_eq!(with_header.text().await.unwrap(), "theirs");
}

#[tokio::test]
async fn a_file_in_a_folder_downloads_with_its_slash_escaped_or_not() {
    let node = open_server().await;
    let file = leave(&node, "a", "year=2026/part.csv", b"rows").await;
    for path in
        [&file.download_path, "/files/a/year=2026/part.csv", "/files/a/year%3D2026%2Fpart.csv"]
    {
        let response = send(http_client().get(node.url(path))).await;
        let disposition = response.headers()["content-disposition"].to_str().unwrap();
        assert_eq!(disposition, "attachment; filename=\"part.csv\"; filename*=UTF-8''part.csv");
        assert_eq!(response.text().await.unwrap(), "rows");
    }
}
