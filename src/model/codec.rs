//! How records become bytes: MessagePack, with a struct's fields in order and unnamed.

use serde::{Serialize, de::DeserializeOwned};

pub use rmp_serde::decode::Error as Damaged;

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode_sized(value, 96)
}

/// For a value that is known to hold about so many bytes.
pub fn encode_sized<T: Serialize + ?Sized>(value: &T, about: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(about + 32);
    rmp_serde::encode::write(&mut bytes, value).expect("records are plain data");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Damaged> {
    rmp_serde::from_slice(bytes)
}
