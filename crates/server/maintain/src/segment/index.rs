//! A partition's index items.

use bytes::Bytes;
use wadi_api::{Error, Result};
use wadi_core::env::Env;
use wadi_core::format::{BODY, Chunk, IndexItem, SegmentId, Stored, TopicId, WalId, keys};
use wadi_core::journal::Extent;
use wadi_core::store::{Condition, Item, Key, Query};

use super::{Piece, RUN_CHUNKS};
use crate::format::OriginalSizes;

/// The index item's attribute that holds its [`OriginalSizes`].
const ORIGINAL_SIZES: &str = "s";
/// This many can be replaced in one transaction.
const GROUP_RUNS: usize = 32;
const PAGE_RUNS_MAX: usize = 128;

#[derive(Clone, Debug)]
pub struct Run {
    pub index: IndexItem,
    pub sent: OriginalSizes,
    /// The index item as it was read, since another release may seal it otherwise. Empty in a new run.
    pub(super) stored: Bytes,
}

impl Run {
    pub fn parse(key: &Key, item: &Item) -> Result<Self> {
        let index = IndexItem::from_item(key, item)?;
        let sealed = item.bytes(ORIGINAL_SIZES).ok_or_else(|| Error::damaged(key, "it has no sizes"))?;
        let sent = OriginalSizes::open(sealed, key)?;
        if index.chunks.is_empty() || sent.chunks.len() != index.chunks.len() {
            return Err(Error::damaged(key, "its chunks and their sizes do not match"));
        }
        Ok(Self { index, sent, stored: item.bytes(BODY).cloned().unwrap_or_default() })
    }

    /// A batch that stays where it is, since its WAL object cannot be read.
    pub fn held(object: WalId, position: u64, Piece { extent, sent }: &Piece) -> Self {
        let &Extent { first_offset, next_offset, bytes, max_timestamp, timestamp_before, append_ms, .. } = extent;
        let (first_append_ms, last_append_ms) = (append_ms, extent.last_append_ms);
        let chunks = vec![Chunk { next_offset, bytes, crc: 0, max_timestamp, first_append_ms, last_append_ms }];
        let (segment, timestamp_after) = (object.key(), timestamp_before.max(max_timestamp));
        Self {
            index: IndexItem { segment, position, first_offset, timestamp_before, timestamp_after, chunks },
            sent: OriginalSizes { before: sent.start, chunks: vec![sent.end - sent.start] },
            stored: Bytes::new(),
        }
    }

    pub fn to_item(&self) -> Item {
        self.index.to_item().with(ORIGINAL_SIZES, self.sent.seal())
    }

    pub fn is_unchanged(&self) -> Condition {
        Condition::Equals(BODY, self.stored.clone().into())
    }

    pub fn first_offset(&self) -> u64 {
        self.index.first_offset
    }

    pub fn next_offset(&self) -> u64 {
        self.index.next_offset()
    }

    pub fn bytes(&self) -> u64 {
        self.index.chunks.iter().map(|chunk| u64::from(chunk.bytes)).sum()
    }

    pub fn segment(&self) -> Option<SegmentId> {
        keys::parse_segment(&self.index.segment).map(|(_, id)| id)
    }
}

/// The chunks of these runs that hold `offset` or later ones.
pub fn pieces_from(runs: &[Run], offset: u64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for run in runs {
        let mut sent = run.sent.before;
        for ((extent, chunk), bytes) in run.index.extents().into_iter().zip(&run.index.chunks).zip(&run.sent.chunks) {
            let piece = Piece { extent, sent: sent..sent + bytes };
            sent = piece.sent.end;
            pieces.extend((chunk.next_offset > offset).then_some(piece));
        }
    }
    pieces
}

/// How many of the first of these runs would fit one. At least one, if there is any.
pub fn neighbours<'a>(runs: impl IntoIterator<Item = &'a Run>, run_bytes: u64) -> usize {
    let (mut count, mut bytes, mut chunks) = (0, 0, 0);
    for run in runs.into_iter().take(GROUP_RUNS) {
        (bytes, chunks) = (bytes + run.bytes(), chunks + run.index.chunks.len());
        if count > 0 && (bytes > run_bytes || chunks > RUN_CHUNKS) {
            break;
        }
        count += 1;
    }
    count
}

#[derive(Clone, Copy)]
pub struct Index<'a> {
    pub env: &'a Env,
    pub topic: TopicId,
    pub partition: u32,
}

impl Index<'_> {
    /// Rising from the run that holds `offset`, through the first that is `last`, and no more than `most`.
    pub async fn from(self, offset: u64, most: usize, last: impl FnMut(&Run) -> bool) -> Result<Vec<Run>> {
        self.walk(Query::starting_at(keys::index(self.topic, self.partition, offset)), most, last).await
    }

    /// The same, falling from the newest run.
    pub async fn newest(self, most: usize, last: impl FnMut(&Run) -> bool) -> Result<Vec<Run>> {
        self.walk(Query::all(keys::index(self.topic, self.partition, 0).pk).descending(), most, last).await
    }

    /// Pages grow, since most walks end at once.
    async fn walk(self, mut query: Query, most: usize, mut last: impl FnMut(&Run) -> bool) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        loop {
            let limit = (runs.len() * 4).clamp(4, PAGE_RUNS_MAX).min(most - runs.len());
            let items = self.env.query_items(query.clone().limit(limit)).await?;
            for (key, item) in &items {
                runs.push(Run::parse(key, item)?);
                if runs.last().is_some_and(&mut last) {
                    return Ok(runs);
                }
            }
            if items.len() < limit || runs.len() == most {
                return Ok(runs);
            }
            query.after = items.last().map(|(key, _)| key.clone());
        }
    }

    /// The runs that fit one, from the one that holds `offset`, which must be indexed.
    pub async fn group_at(self, offset: u64, run_bytes: u64) -> Result<Vec<Run>> {
        let mut bytes = 0;
        let is_enough = |run: &Run| {
            bytes += run.bytes();
            bytes > run_bytes
        };
        let mut runs = self.from(offset, GROUP_RUNS, is_enough).await?;
        runs.truncate(neighbours(&runs, run_bytes));
        self.check_cover(offset, &runs)?;
        Ok(runs)
    }

    /// Fails unless the runs hold `offset` and leave no gap.
    pub fn check_cover(self, offset: u64, runs: &[Run]) -> Result<()> {
        let starts_well = runs.first().is_some_and(|run| run.first_offset() <= offset);
        if starts_well && runs.windows(2).all(|pair| pair[0].next_offset() >= pair[1].first_offset()) {
            return Ok(());
        }
        let pk = keys::index(self.topic, self.partition, offset).pk;
        Err(Error::unavailable(format!(
            "the items of {pk} have a gap after offset {offset}; if this lasts, run `wadi check`"
        ))
        .with(|facts| facts.partition = Some(self.partition)))
    }
}
