//! gRPC's messages within an HTTP body.

use bytes::{BufMut, Bytes};
use http::HeaderMap;
use http_body::Frame;
use prost::Message;
use tonic::Status;

/// Before each message: whether it is compressed, and its length.
pub const HEADER: usize = 5;

pub fn header(bytes: &[u8]) -> Option<(u8, usize)> {
    let [flag, length @ ..] = *bytes.first_chunk::<HEADER>()?;
    Some((flag, u32::from_be_bytes(length) as usize))
}

/// The whole messages that `bytes` start with, less their headers.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (_, length) = header(bytes)?;
        Some(&bytes.split_off(..HEADER + length)?[HEADER..])
    })
}

pub fn first<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    M::decode(messages(bytes).next()?).ok()
}

pub fn frame(message: &impl Message) -> Bytes {
    let mut bytes = vec![0];
    bytes.put_u32(message.encoded_len() as u32);
    message.encode_raw(&mut bytes);
    bytes.into()
}

/// The last frame of a stream of replies.
pub fn end(status: Status) -> Frame<Bytes> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).expect("it has no metadata of its own");
    Frame::trailers(trailers)
}
