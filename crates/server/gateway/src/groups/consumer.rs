//! The little that a coordinator reads of what consumers tell each other. Every version of it starts the same way.

use bytes::{Buf, BufMut, Bytes};
use wadi_api::group::Partitions;

pub const PROTOCOL_TYPE: &str = "consumer";

/// In order of name.
pub fn subscribed_topics(mut metadata: &[u8]) -> Option<Vec<String>> {
    metadata.try_get_i16().ok()?;
    let mut topics = array(&mut metadata, string)?;
    topics.sort_unstable();
    Some(topics)
}

pub fn decode_assignment(mut assignment: &[u8]) -> Option<Vec<Partitions>> {
    assignment.try_get_i16().ok()?;
    array(&mut assignment, |input| {
        Some(Partitions { topic: string(input)?, partitions: array(input, |input| input.try_get_u32().ok())? })
    })
}

pub fn encode_assignment(assignment: &[Partitions]) -> Bytes {
    let mut out = vec![0, 0];
    out.put_u32(assignment.len() as u32);
    for Partitions { topic, partitions } in assignment {
        out.put_u16(topic.len() as u16);
        out.put_slice(topic.as_bytes());
        out.put_u32(partitions.len() as u32);
        partitions.iter().for_each(|partition| out.put_u32(*partition));
    }
    // No user data.
    out.put_i32(-1);
    out.into()
}

/// Grows only as elements are found, whatever the count claims.
fn array<T>(input: &mut &[u8], element: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..input.try_get_i32().ok()?).map(|_| element(input)).collect()
}

fn string(input: &mut &[u8]) -> Option<String> {
    let length = usize::from(input.try_get_u16().ok()?);
    String::from_utf8(input.split_off(..length)?.to_vec()).ok()
}
