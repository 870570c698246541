//! A bounded cache of object ranges. Objects never change, so it is never stale.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// What an entry costs besides its bytes.
const OVERHEAD_BYTES: usize = 256;

pub(crate) struct RangeCache {
    bytes_max: usize,
    held: Mutex<CachedRanges>,
}

struct CachedRanges {
    objects: LruCache<Arc<str>, Vec<Span>>,
    bytes: usize,
}

/// A range that has been read, or is being read.
#[derive(Clone)]
pub(super) struct Span {
    pub range: Range<u64>,
    pub bytes: Arc<OnceCell<Bytes>>,
}

impl Span {
    pub fn new(range: Range<u64>) -> Self {
        Self { range, bytes: Arc::default() }
    }

    fn weight(&self) -> usize {
        (self.range.end - self.range.start) as usize + OVERHEAD_BYTES
    }
}

impl CachedRanges {
    fn add(&mut self, key: &Arc<str>, span: Span, bytes_max: usize) {
        self.bytes += span.weight();
        self.objects.get_or_insert_mut(key.clone(), Vec::new).push(span);
        while self.bytes > bytes_max
            && let Some((key, mut spans)) = self.objects.pop_lru()
        {
            // One large segment can fill the cache, and its newest ranges are the ones still wanted.
            let dropped = if self.objects.is_empty() { spans.len().div_ceil(2) } else { spans.len() };
            self.bytes -= spans.drain(..dropped).map(|span| span.weight()).sum::<usize>();
            if !spans.is_empty() {
                self.objects.put(key, spans);
            }
        }
    }
}

impl RangeCache {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, held: Mutex::new(CachedRanges { objects: LruCache::unbounded(), bytes: 0 }) }
    }

    pub fn insert(&self, key: Arc<str>, object: Bytes) {
        let span = Span { range: 0..object.len() as u64, bytes: Arc::new(OnceCell::from(object)) };
        self.held.lock().add(&key, span, self.bytes_max);
    }

    /// A span that contains the range.
    pub(super) fn find(&self, key: &str, range: &Range<u64>) -> Option<Span> {
        let mut held = self.held.lock();
        let spans = held.objects.get(key)?;
        spans.iter().rfind(|span| span.range.start <= range.start && range.end <= span.range.end).cloned()
    }

    /// Lets others share a read that is about to start.
    pub(super) fn share(&self, key: &Arc<str>, span: &Span) {
        self.held.lock().add(key, span.clone(), self.bytes_max);
    }

    pub(super) fn forget(&self, key: &str) {
        let mut held = self.held.lock();
        held.bytes -= held.objects.pop(key).iter().flatten().map(Span::weight).sum::<usize>();
    }
}
