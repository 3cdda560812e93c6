//! What lets a receiver recognise a repeated request, and trust one.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// The same for every attempt, until a Retry replaces the payload.
pub fn idempotency_key(task_id: &str, payload: &[u8]) -> String {
    // No id holds a NUL, so no two pairs hash the same bytes.
    let digest = Sha256::new().chain_update(task_id).chain_update([0]).chain_update(payload);
    hex::encode(&digest.finalize()[..16])
}

/// Signs requests as Standard Webhooks describes.
pub struct Signer(Hmac<Sha256>);

impl Signer {
    /// The key is the base64 after `whsec_`, or else the secret's own bytes.
    pub fn new(secret: &str) -> Result<Self, &'static str> {
        let key = match secret.strip_prefix("whsec_") {
            Some(key) => {
                BASE64_STANDARD.decode(key).or(Err("what follows whsec_ must be base64"))?
            }
            None => secret.into(),
        };
        if key.is_empty() {
            return Err("it is empty");
        }
        Ok(Signer(Hmac::new_from_slice(&key).expect("HMAC takes a key of any length")))
    }

    /// The value of `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let mac = self.0.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
        format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    }
}
