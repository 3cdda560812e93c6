//! Protobuf JSON for any of the service's messages.

mod digits;

use prost::Name;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde::de::Error as _;

pub(crate) use self::digits::keep_digits;
use super::DESCRIPTORS;

fn descriptor<M: Name>() -> MessageDescriptor {
    DESCRIPTORS.get_message_by_name(&M::full_name()).expect("the message is declared in proto/")
}

/// Writes a message as one line of JSON.
pub fn to_string<M: Name>(message: &M) -> Result<String, serde_json::Error> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>());
    dynamic.transcode_from(message).map_err(serde_json::Error::custom)?;
    serde_json::to_string(&dynamic)
}

/// Reads a message from JSON. An unknown field is an error.
pub fn from_slice<M: Name + Default>(json: &[u8]) -> Result<M, serde_json::Error> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let mut dynamic = DynamicMessage::deserialize(descriptor::<M>(), &mut reader)?;
    reader.end()?;
    keep_digits(&mut dynamic, json);
    dynamic.transcode_to().map_err(serde_json::Error::custom)
}

/// JSON without the byte order mark that some editors put before it.
pub(crate) fn without_mark(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

/// An error's message without its position, for JSON that is only a part of what the user wrote.
pub(crate) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    message.strip_suffix(&position).unwrap_or(&message).to_owned()
}
