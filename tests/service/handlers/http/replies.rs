//! Responses as servers really write them, byte for byte.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

/// A server whose kind `call` gets a response of the test's own, and then a closed connection.
struct Wire {
    node: Node,
    listener: TcpListener,
}

impl Wire {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = format!("[kinds.call]\nurl = 'http://{}/'", listener.local_addr().unwrap());
        Wire { node: Database::sqlite().serve(&config).await, listener }
    }

    /// Runs a task that is tried once, and answered with this status, these headers and this body.
    async fn run(&self, head: &str, body: &[u8]) -> Task {
        let answer = async {
            let (stream, _) = within("a request", self.listener.accept()).await.unwrap();
            let mut lines = BufReader::new(stream).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let head = format!("HTTP/1.1 {head}\nConnection: close\n\n").replace('\n', "\r\n");
            lines.get_mut().write_all(&[head.as_bytes(), body].concat()).await.unwrap();
        };
        tokio::join!(self.node.run(once("call", "")), answer).0
    }

    async fn result(&self, head: &str, body: &[u8]) -> Payload {
        match self.run(head, body).await.outcome {
            Some(task::Outcome::Result(result)) => result,
            other => panic!("{head}: {other:?}"),
        }
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_whole_response_succeeds_with_its_content() {
    let wire = Wire::start().await;
    for (head, body, content) in [
        ("103 Early Hints\nLink: </a>\n\nHTTP/1.1 200 OK", &b"final"[..], "final"),
        ("204 No Content\nContent-Encoding: gzip", b"", ""),
        ("200 OK\nContent-Encoding: gzip", &gzip(b"unpacked"), "unpacked"),
        ("200 OK\nContent-Encoding: UTF-8", b"mislabelled", "mislabelled"),
        ("200 OK\nTransfer-Encoding: chunked", b"2\r\nab\r\n0\r\nTrailer: 1\r\n\r\n", "ab"),
        ("206 Partial Content\nContent-Range: bytes 0-2/3", b"all", "all"),
        ("206 Partial Content\nContent-Range: 0-0/50", b"[1]", "[1]"),
    ] {
        assert_eq!(wire.result(head, body).await.as_bytes(), content.as_bytes(), "{head}");
    }
}

#[tokio::test]
async fn part_of_a_body_is_never_a_result() {
    let wire = Wire::start().await;
    for (head, body) in [
        ("200 OK\nContent-Length: 10", &b"half"[..]),
        ("200 OK\nContent-Length: 2000000", &vec![b'x'; 1_500_000]),
        ("200 OK\nTransfer-Encoding: chunked", b"4\r\nhalf\r\n"),
        ("200 OK\nContent-Encoding: gzip", &gzip(b"cut before its checksum")[..30]),
        ("206 Partial Content\nContent-Range: bytes 0-3/10", b"half"),
    ] {
        let task = wire.run(head, body).await;
        assert_eq!((task.state(), task.files.len()), (State::Failed, 0), "{head}");
        assert!(!failure(&task).permanent, "{head}");
    }
}

#[tokio::test]
async fn bytes_that_are_not_utf8_text_are_not_passed_off_as_it() {
    let wire = Wire::start().await;
    for (header, body, content_type) in [
        ("Content-Type: text/plain; charset=latin1", &b"caf\xe9"[..], "text/plain; charset=latin1"),
        ("Content-Type: text/xml; charset=UTF-16LE", b"o\0k\0", "text/xml; charset=UTF-16LE"),
        ("Content-Type: text/csv\nContent-Encoding: br", b"\x8b\0", "application/octet-stream"),
    ] {
        let result = wire.result(&format!("200 OK\n{header}"), body).await;
        let body = Some(payload::Body::Data(body.to_vec().into()));
        assert_eq!(result, Payload { body, content_type: content_type.into() });
    }
    let refusal = wire.run("400 Bad\nContent-Type: text/plain; charset=latin1", b"refus\xe9").await;
    assert_failed(&refusal, 1, "refusé");
}
