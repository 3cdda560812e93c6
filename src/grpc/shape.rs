//! Measures a request before anything is built from it: two bytes of protobuf can take hundreds.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Kind, MessageDescriptor};

use crate::{model::Refusal, proto::DESCRIPTORS};

/// Roughly the memory that one request may take beyond its own bytes.
const WEIGHT: usize = 96 << 20;
/// A request of fewer bytes cannot weigh that much.
const HARMLESS_BYTES: usize = 256 << 10;
/// An entry in a list of strings. Most are dependencies, which also become rows.
const ENTRY_WEIGHT: usize = 256;
/// Decoding refuses anything deeper.
const DEPTH: usize = 100;

/// Refuses a request to the method at `path` that has too many parts. Its other faults are left to
/// the decoder.
pub fn check(path: &str, request: &[u8]) -> Result<(), Refusal> {
    let input = || {
        let (service, name) = path.strip_prefix('/')?.split_once('/')?;
        let service = DESCRIPTORS.get_service_by_name(service)?;
        service.methods().find(|method| method.name() == name).map(|method| method.input())
    };
    let mut weight = 0;
    if request.len() > HARMLESS_BYTES {
        input().and_then(|input| weigh(&input, request, DEPTH, &mut weight));
    }
    if weight > WEIGHT {
        let problem = "has too many parts; the limit is about 350,000 dependencies, labels or \
                       JSON values. Split it, or send JSON in `text`";
        return Err(Refusal::invalid("request", problem));
    }
    Ok(())
}

/// Adds to `weight`, and stops short where decoding would, or once the answer is clear.
fn weigh(of: &MessageDescriptor, mut bytes: &[u8], depth: usize, weight: &mut usize) -> Option<()> {
    *weight += 64 + 24 * of.fields().len();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok().filter(|_| *weight <= WEIGHT)?;
        let Some(field) = of.get_field(number).filter(|_| wire_type == WireType::LengthDelimited)
        else {
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
            continue;
        };
        let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
        let content = bytes.split_off(..length)?;
        match field.kind() {
            Kind::Message(inner) => weigh(&inner, content, depth.checked_sub(1)?, weight)?,
            _ if field.is_list() => *weight += ENTRY_WEIGHT,
            _ => {}
        }
    }
    Some(())
}
