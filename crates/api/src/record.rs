//! A record, as read and as written.

use bytes::Bytes;

use crate::batch::RecordRef;
use crate::{Error, Result, limits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: String,
    pub value: Option<Bytes>,
}

/// A record in the log. A `value` of `None` is a tombstone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: u64,
    /// Milliseconds since the epoch.
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
}

/// A record together with where it was read. Every kind of consumer gives these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumedRecord {
    pub topic: std::sync::Arc<str>,
    pub partition: u32,
    pub record: Record,
}

/// A record on its way in, before it has a partition or an offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewRecord {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
    /// The time of arrival if `None`.
    pub timestamp: Option<i64>,
    pub partition: Option<u32>,
    /// Hashed in place of the key, and not stored.
    pub partition_key: Option<Bytes>,
}

impl NewRecord {
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    pub fn with_partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// The bytes that count towards [`limits::RECORD_BYTES`].
    pub fn size(&self) -> usize {
        self.view(0, 0).size()
    }

    pub fn check_limits(&self) -> Result<()> {
        check_limits(self.size(), self.headers.iter().map(|header| header.key.as_str()), self.timestamp.unwrap_or(0))
    }

    /// The record as it would be stored at `offset`, had it arrived at `now_ms`.
    pub fn view(&self, offset: u64, now_ms: i64) -> RecordRef<'_> {
        RecordRef {
            offset,
            timestamp: self.timestamp.unwrap_or(now_ms),
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: self.headers.as_slice().into(),
        }
    }
}

impl Record {
    /// The bytes that count towards [`limits::RECORD_BYTES`].
    pub fn size(&self) -> usize {
        RecordRef::from(self).size()
    }

    /// About how much memory it takes. Even an empty record or header takes some.
    pub fn memory(&self) -> usize {
        self.size() + size_of::<ConsumedRecord>() + self.headers.capacity() * size_of::<Header>()
    }
}

pub(crate) fn check_limits<'a>(size: usize, header_keys: impl Iterator<Item = &'a str>, timestamp: i64) -> Result<()> {
    if size > limits::RECORD_BYTES {
        return Err(Error::too_large(format!("the record has {size} bytes; the limit is {}", limits::RECORD_BYTES)));
    }
    let (count, key_bytes) = header_keys.fold((0, 0), |(count, bytes), key| (count + 1, bytes + key.len()));
    if count > limits::RECORD_HEADERS || key_bytes > limits::HEADER_KEYS_BYTES {
        let (most, bytes) = (limits::RECORD_HEADERS, limits::HEADER_KEYS_BYTES);
        let detail = format!("a record may have {most} headers, whose keys take {bytes} bytes together");
        return Err(Error::too_large(detail));
    }
    // Kafka uses -1 for "no timestamp".
    if !(-1..=limits::TIMESTAMP_MAX).contains(&timestamp) {
        return Err(Error::invalid(format!("timestamp {timestamp} is not in milliseconds from 1970 to 9999")));
    }
    Ok(())
}
