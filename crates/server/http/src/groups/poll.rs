//! The poll. Its cursor is made only once it is known which records fit the reply.

use axum::response::Response;
use http::StatusCode;
use serde::Serialize;
use wadi_api::group::{Membership, Partitions, Poll};
use wadi_api::json::{ReplyBudget, write_fetched_fields};
use wadi_api::{Result, frame, limits};
use wadi_groups::{Groups, Polled};

use super::{permit, permit_topics};
use crate::access::Action;
use crate::call::Call;
use crate::fetch::{open_partition, with_records, write_error};
use crate::{problem, reply};

/// Leaves room in Lambda's reply for the cursor, the assignment and errors.
const RECORDS_BYTES: usize = limits::FETCH_BYTES - 256 * 1024;
const OFFSET_BYTES: usize = 64;

/// What a poll answers beside its records.
#[derive(Serialize)]
struct Standing<'a> {
    #[serde(flatten)]
    membership: Membership,
    lost: &'a [Partitions],
    more: bool,
}

fn standing(polled: &Polled) -> Standing<'_> {
    Standing { membership: polled.membership(), lost: &polled.lost, more: polled.has_more() }
}

pub(super) async fn poll(call: Call) -> Result<Response> {
    let (service, group) = permit(&call, "group", Groups::new)?;
    let mut poll: Poll = call.json()?;
    permit_topics(&call, Action::Consume, poll.topics.iter().map(String::as_str))?;
    // The reply may echo every offset as refused.
    let echoed: usize = poll.commit.iter().flatten().map(|offset| offset.topic.len() + OFFSET_BYTES).sum();
    poll.max_bytes = Some(poll.max_bytes.unwrap_or(usize::MAX).min(limits::FETCH_BYTES.saturating_sub(echoed).max(1)));
    let mut polled = service.poll_for(group, &poll, !call.accepts_frames()).await?;
    for error in polled.partitions.iter_mut().filter_map(|reply| reply.result.as_mut().err()) {
        *error = problem::finish_part(error.clone(), &call.id);
    }
    let response = if call.accepts_frames() {
        polled.limit_records();
        reply::of(StatusCode::OK, frame::MEDIA_TYPE, frame::encode_fetched(&polled.partitions, &standing(&polled)))
    } else {
        reply::of(StatusCode::OK, reply::JSON, to_json(&call, polled, &poll))
    };
    with_records(&call, response, Vec::from_iter(poll.topics.iter().map(String::as_str))).await
}

fn to_json(call: &Call, mut polled: Polled, poll: &Poll) -> Vec<u8> {
    let bytes = poll.max_bytes.unwrap_or(usize::MAX).min(RECORDS_BYTES);
    let mut budget = ReplyBudget { bytes, records: polled.max_records, at_least_one: true };
    let mut out = b"{\"partitions\":[".to_vec();
    for (index, reply) in polled.partitions.iter_mut().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(&open_partition(reply));
        if let Ok(fetched) = &mut reply.result {
            match write_fetched_fields(&mut out, fetched, poll.format, &mut budget) {
                Ok(next_offset) => fetched.next_offset = next_offset,
                Err(error) => {
                    let error = problem::finish_part(error, &call.id);
                    write_error(&mut out, &error);
                    reply.result = Err(error);
                }
            }
        }
        out.push(b'}');
    }
    out.extend_from_slice(b"],");
    out.extend_from_slice(&reply::to_json(&standing(&polled))[1..]);
    out
}
