//! `Produce` in every version, including the three that `kafka-protocol` has dropped.

use anyhow::Result;
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::Decodable;

use crate::wire::{Request, Responder};

const FIRST_MODERN: i16 = 3;
const NO_TRANSACTIONAL_ID: &[u8] = &[0xff, 0xff];

pub fn decode(request: &Request) -> Result<ProduceRequest> {
    if request.version >= FIRST_MODERN {
        return request.body();
    }
    ProduceRequest::decode(&mut Bytes::from([NO_TRANSACTIONAL_ID, &request.raw_body].concat()), FIRST_MODERN)
}

pub fn encode(responder: Responder, response: ProduceResponse) -> Result<Vec<u8>> {
    if responder.version >= FIRST_MODERN {
        return responder.reply(response);
    }
    responder.reply_with(|out| {
        out.put_u32(response.responses.len() as u32);
        for topic in &response.responses {
            out.put_u16(topic.name.len() as u16);
            out.put_slice(topic.name.as_bytes());
            out.put_u32(topic.partition_responses.len() as u32);
            for partition in &topic.partition_responses {
                out.put_i32(partition.index);
                out.put_i16(partition.error_code);
                out.put_i64(partition.base_offset);
                if responder.version >= 2 {
                    out.put_i64(partition.log_append_time_ms);
                }
            }
        }
        if responder.version >= 1 {
            out.put_i32(response.throttle_time_ms);
        }
        Ok(())
    })
}
