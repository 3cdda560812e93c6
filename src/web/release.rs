//! `POST /release/<secret>`: releases a held task, with the request's body as its payload.
//!
//! The secret is the only credential, and a browser never adds it by itself. So any host and any
//! page may call this route, unlike the others.

use std::{io::Read, sync::Arc};

use axum::{
    body::Body,
    extract::{Path, State},
    response::IntoResponse,
};
use flate2::read::MultiGzDecoder;
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE},
};
use tonic::Code;

use super::{
    body,
    bridge::{Bridge, on_behalf_of},
    deadline::Deadline,
    error::{HttpError, invalid, refusal},
};
use crate::{
    client::Client,
    limits::PAYLOAD_BYTES,
    proto::{JSON, Payload, ReleaseRequest},
};

pub(super) async fn release(
    State(bridge): State<Arc<Bridge>>,
    Path(secret): Path<String>,
    mut headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, HttpError> {
    let mut authorization = HeaderValue::try_from(format!("Bearer {secret}"))
        .map_err(|_| refusal(Code::Unauthenticated, "BAD_TOKEN", "this is not a release path"))?;
    authorization.set_sensitive(true);
    headers.insert(AUTHORIZATION, authorization);
    let header = |name| headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));

    let call = async {
        let (bytes, _share) = body::read(body, PAYLOAD_BYTES).await?;
        let bytes = decode(bytes, &header(CONTENT_ENCODING).unwrap_or_default())?;
        let content_type = header(CONTENT_TYPE).unwrap_or_default().replace('\t', " ");
        let payload = Some(Payload::from_bytes(bytes, content_type));
        let request = on_behalf_of(&headers, ReleaseRequest { id: String::new(), payload });
        Ok::<_, HttpError>(Client::new(bridge.grpc.clone()).tasks().release(request).await?)
    };
    Deadline::of(&headers)?.limit(call).await?;

    // Someone who sent a form sees this as the next page.
    Ok(match header(ACCEPT).is_some_and(|accepted| accepted.contains("text/html")) {
        true => ([(CONTENT_TYPE, "text/plain; charset=utf-8")], "Received. Thank you.\n"),
        false => ([(CONTENT_TYPE, JSON)], "{}\n"),
    })
}

/// Undoes a `Content-Encoding`, of which a payload has no record.
fn decode(bytes: Vec<u8>, encoding: &str) -> Result<Vec<u8>, HttpError> {
    match encoding.to_lowercase().as_str() {
        // Some senders put the charset here.
        "" | "identity" | "utf-8" => Ok(bytes),
        "gzip" | "x-gzip" => {
            let mut plain = Vec::new();
            let mut decoder = MultiGzDecoder::new(&bytes[..]).take(PAYLOAD_BYTES as u64 + 1);
            decoder
                .read_to_end(&mut plain)
                .map_err(|error| invalid(format!("the body is not gzip: {error}")))?;
            body::check_size(plain.len(), PAYLOAD_BYTES)?;
            Ok(plain)
        }
        _ => {
            let status = invalid("Content-Encoding must be gzip, or absent");
            Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, status))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz;
    use flate2::{Compression, read::GzEncoder};

    #[test]
    fn fuzzed_bodies_are_refused_or_inflate_to_no_more_than_a_payload() {
        let mut zipped = Vec::new();
        GzEncoder::new(&[b'a'; 999][..], Compression::fast()).read_to_end(&mut zipped).unwrap();
        fuzz(&[&zipped], |body| {
            assert!(decode(body.to_vec(), "gzip").ok().is_none_or(|it| it.len() <= PAYLOAD_BYTES));
        });
    }
}
