//! Bounds the memory of all the request messages that are on their way in at once.
//!
//! A large message that does not fit its budget is refused rather than made to wait, since HTTP/2
//! would meanwhile go on buffering for every waiting caller. Small ones always pass.

use std::{io::Read, pin::pin, sync::Arc, time::Duration};

use async_stream::try_stream;
use bytes::{BufMut, Bytes};
use futures::{Stream, TryStreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::timeout;
use tonic::{Status, body::Body};

use super::{
    framing::{HEADER, header},
    shape,
    status::{mid_request, too_large},
};
use crate::{
    budget::{self, Budget, SMALL_MESSAGE, Share},
    limits,
    model::Refusal,
};

/// A message is held as it came, and as it was decoded.
const COPIES: usize = 2;
/// What HTTP/2 and the file store may buffer for any large upload.
const LEAST_UPLOAD: usize = 1 << 20;
/// How many seconds a large message may take to arrive, since it holds its memory meanwhile.
const ARRIVAL_SECONDS: u32 = 60;

/// Passes a call's messages on uncompressed, each once it is within its budget and is known to be safe
/// to decode. A message counts for as long as its call can send more, since tonic keeps its buffer.
pub fn admit(path: &http::Uri, body: Body) -> Body {
    let (budget, least) = match path.path() {
        // Workers' reports are what ends an overload, and their slots bound them.
        "/taskyard.v1.WorkerService/Work" => (None, 0),
        "/taskyard.v1.WorkerService/Upload" => (Some(&budget::UPLOADS), LEAST_UPLOAD),
        "/taskyard.v1.TaskService/SubmitStream" => (Some(&budget::STREAMS), 0),
        _ => (Some(&budget::CALLS), 0),
    };
    let incoming = Incoming { body, chunk: Bytes::new(), budget, least, share: None };
    Body::new(StreamBody::new(incoming.messages(path.clone()).map_ok(Frame::data)))
}

struct Incoming {
    body: Body,
    /// Received and not yet looked at.
    chunk: Bytes,
    budget: Option<&'static Budget>,
    /// The smallest share that it takes.
    least: usize,
    /// For the largest message so far.
    share: Option<Arc<Share>>,
}

/// A message that holds its share of a budget until its last clone is dropped.
pub fn holding(message: Vec<u8>, share: Option<Arc<Share>>) -> Bytes {
    Bytes::from_owner(Admitted { message, _share: share })
}

struct Admitted {
    message: Vec<u8>,
    _share: Option<Arc<Share>>,
}

impl AsRef<[u8]> for Admitted {
    fn as_ref(&self) -> &[u8] {
        &self.message
    }
}

impl Incoming {
    fn messages(mut self, path: http::Uri) -> impl Stream<Item = Result<Bytes, Status>> {
        try_stream! {
            while self.fill().await? {
                let plain = plain_prefix(&self.chunk);
                if plain > 0 {
                    yield self.chunk.split_to(plain);
                } else {
                    // Boxed, so that the many calls that never come here stay small.
                    let message = Box::pin(self.message_in_time()).await?;
                    shape::check(path.path(), &message[HEADER..]).map_err(mid_request)?;
                    yield holding(message, self.share.clone());
                }
            }
        }
    }

    /// Waits for more bytes. Returns false at the end of the body.
    async fn fill(&mut self) -> Result<bool, Status> {
        while self.chunk.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            self.chunk = frame?.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    /// Reads until `buffer` has this length.
    async fn read(&mut self, buffer: &mut Vec<u8>, length: usize) -> Result<(), Status> {
        buffer.reserve_exact(length - buffer.len());
        while buffer.len() < length {
            if !self.fill().await? {
                return Err(invalid("ends in the middle of a message"));
            }
            buffer.put(self.chunk.split_to(self.chunk.len().min(length - buffer.len())));
        }
        Ok(())
    }

    /// Times out second by second, so that a pause in which the server itself was not reading counts
    /// as one second at most.
    async fn message_in_time(&mut self) -> Result<Vec<u8>, Status> {
        let mut message = pin!(self.message());
        for _ in 0..ARRIVAL_SECONDS {
            if let Ok(message) = timeout(Duration::from_secs(1), &mut message).await {
                return message;
            }
        }
        Err(invalid("took over a minute to arrive"))
    }

    /// The next message, with its header.
    async fn message(&mut self) -> Result<Vec<u8>, Status> {
        let mut message = Vec::new();
        self.read(&mut message, HEADER).await?;
        let (flag, length) = header(&message).expect("a header was read");
        self.reserve(length)?;
        self.read(&mut message, HEADER + length).await?;
        match flag {
            0 => return Ok(message),
            1 => {}
            _ => return Err(invalid("has a compression flag that is neither 0 nor 1")),
        }
        let mut plain = vec![0; HEADER];
        let inflated = flate2::bufread::GzDecoder::new(&message[HEADER..])
            .take(limits::REQUEST_BYTES as u64 + 1)
            .read_to_end(&mut plain);
        let length = inflated.map_err(|error| invalid(format!("is not gzip: {error}")))?;
        self.reserve(length)?;
        plain[1..HEADER].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(plain)
    }

    fn reserve(&mut self, length: usize) -> Result<(), Status> {
        if length > limits::REQUEST_BYTES {
            return Err(mid_request(too_large()));
        }
        let (needed, held) = (COPIES * length, self.share.as_ref().map(|it| it.bytes()));
        if let Some(budget) = self.budget.filter(|_| length > SMALL_MESSAGE && Some(needed) > held)
        {
            self.share = None;
            self.share = Some(budget.try_take(needed.max(self.least)).map_err(mid_request)?.into());
        }
        Ok(())
    }
}

fn invalid(problem: impl Into<String>) -> Status {
    mid_request(Refusal::invalid("request", problem))
}

/// The length of the whole, small and uncompressed messages that `chunk` starts with.
fn plain_prefix(chunk: &[u8]) -> usize {
    let mut rest = chunk;
    while let Some((0, length @ ..=SMALL_MESSAGE)) = header(rest)
        && let Some(after) = rest.get(HEADER + length..)
    {
        rest = after;
    }
    chunk.len() - rest.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz;
    use flate2::{Compression, read::GzEncoder};

    #[test]
    fn fuzzed_bodies_pass_only_as_whole_uncompressed_messages() {
        let mut zipped = Vec::new();
        GzEncoder::new(&b"\n\x03\n\x01a"[..], Compression::fast())
            .read_to_end(&mut zipped)
            .unwrap();
        let body = [&[0, 0, 0, 0, 2, 10, 0, 1, 0, 0, 0, zipped.len() as u8][..], &zipped].concat();
        fuzz(&[&body], |body| {
            let chunks = body.chunks(1 + body.len() % 9).map(Bytes::copy_from_slice);
            let frames: Vec<_> = chunks.map(|it| Ok::<_, Status>(Frame::data(it))).collect();
            let path = http::Uri::from_static("/taskyard.v1.TaskService/Submit");
            let passed = admit(&path, Body::new(StreamBody::new(futures::stream::iter(frames))));
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            match runtime.block_on(passed.collect()).map(|it| it.to_bytes()) {
                Ok(passed) => {
                    let mut rest = &passed[..];
                    while !rest.is_empty() {
                        let Some((0, length)) = header(rest) else { panic!("{rest:?}") };
                        rest = &rest[HEADER + length..];
                    }
                }
                Err(status) => assert_eq!(status.code(), tonic::Code::InvalidArgument),
            }
        });
    }
}
