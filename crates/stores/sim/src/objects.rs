//! The buckets.

use std::ops::Bound;

use wadi_core::store::{ObjectError, ObjectInfo, ObjectPage};

use crate::call::{Failure, Outcome, Reply};
use crate::world::State;
use crate::{Bucket, Request};

const PAGE_KEYS_MAX: usize = 1000;

impl State {
    pub fn serve_objects(&mut self, request: &Request) -> Outcome {
        let bucket = request.bucket().expect("a request for objects names its bucket");
        if self.lost.contains(&bucket) {
            self.usage.faults.zone_failures += 1;
            return Err(Failure::Unknown("simulated loss of a zone"));
        }
        let limit = if matches!(request, Request::ListObjects { .. }) { self.page_limit(PAGE_KEYS_MAX) } else { 0 };
        let usage = if bucket == Bucket::Standard { &mut self.usage.standard } else { &mut self.usage.express };
        let objects = self.buckets.entry(bucket).or_default();
        let mut reply = Reply::default();
        match request {
            Request::PutObject { key, body, .. } => {
                usage.puts += 1;
                usage.bytes_put += body.len() as u64;
                objects.insert(key.clone(), body.clone());
            }
            Request::GetObject { key, range, .. } => {
                usage.gets += 1;
                let body = objects.get(key).ok_or(Failure::Object(ObjectError::NotFound))?;
                let clipped = range.as_ref().map(|range| range.start..range.end.min(body.len() as u64));
                reply.body = match clipped {
                    None => body.clone(),
                    Some(range) if range.is_empty() => return Err(Failure::Object(ObjectError::BadRange)),
                    Some(range) => body.slice(range.start as usize..range.end as usize),
                };
                usage.bytes_got += reply.body.len() as u64;
            }
            Request::DeleteObjects { keys, .. } => {
                usage.deletes += 1;
                for key in keys {
                    objects.remove(key);
                }
            }
            Request::ListObjects { prefix, token, .. } => {
                usage.lists += 1;
                // Backwards, so that a caller that counts on order is found out.
                let end = token.clone().unwrap_or_else(|| format!("{prefix}{}", char::MAX)).max(prefix.clone());
                let mut rest = objects.range::<String, _>((Bound::Included(prefix), Bound::Excluded(&end))).rev();
                let info =
                    |(key, body): (&String, &bytes::Bytes)| ObjectInfo { key: key.clone(), size: body.len() as u64 };
                let objects: Vec<_> = rest.by_ref().take(limit).map(info).collect();
                let next = rest.next().map(|_| objects.last().map_or(&end, |last| &last.key).clone());
                reply.listing = ObjectPage { objects, next };
            }
            _ => unreachable!("only requests for objects name a bucket"),
        }
        Ok(reply)
    }
}
