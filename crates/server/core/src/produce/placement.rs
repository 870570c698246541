//! Saying where each record of a request went.

use std::collections::BTreeMap;

use wadi_api::Result;
use wadi_api::produce::{Append, Placement, ProduceReply};

use super::{IdempotencyToken, Placed, Prepared, RequestGroup, everything, place, reply_for};
use crate::Log;

fn placements(placed: &[Placed]) -> Vec<Placement> {
    let mut placements = vec![Placement::default(); placed.iter().map(|one| one.prepared.sources.len()).sum()];
    for Placed { prepared, base_offset, .. } in placed {
        for (offset, source) in (*base_offset..).zip(prepared.sources.iter()) {
            placements[*source as usize] = Placement { partition: prepared.partition, offset };
        }
    }
    placements
}

impl Log {
    /// Like [`Self::produce`], but also answers for each record or batch in request order.
    pub async fn produce_placed(&self, append: &Append) -> Result<(ProduceReply, Vec<Placement>)> {
        let placed = self.write(append, RequestGroup::default()).await?;
        Ok((reply_for(append, &placed), placements(&placed)))
    }

    /// The same for [`Self::produce_once`]. A receipt holds only batches, so the records are routed again to fit them.
    ///
    /// They do not fit if the topic has been repartitioned since the first answer.
    pub async fn produce_once_placed(
        &self,
        append: &Append,
        token: IdempotencyToken,
    ) -> Result<(ProduceReply, Option<Vec<Placement>>)> {
        let (reply, pending) = (self.produce_once(append, token).await?, everything(append)?);
        for reload in [false, true] {
            let parts = match self.in_time(self.prepare(append, &pending, reload, Some(&token))).await {
                Err(error) if error.retriable => return Err(error.maybe_written()),
                parts => parts.unwrap_or_default(),
            };
            let firsts = reply.batches.iter().map(|ack| ((ack.topic.clone(), ack.partition), ack.base_offset));
            let (mut next_offsets, mut placed) = (BTreeMap::from_iter(firsts), Vec::new());
            for part in parts {
                let next = |prepared: &Prepared| {
                    let next = next_offsets.entry((part.topic.name.clone(), prepared.partition)).or_default();
                    std::mem::replace(next, *next + u64::from(prepared.batch.record_count()))
                };
                let base_offsets = part.batches.iter().map(next).collect();
                placed.extend(place(part, base_offsets));
            }
            if reply_for(append, &placed) == reply {
                return Ok((reply, Some(placements(&placed))));
            }
        }
        Ok((reply, None))
    }
}
