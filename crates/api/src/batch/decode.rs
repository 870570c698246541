//! Reads the records inside a batch.

use bytes::Bytes;

use super::corrupt;
use crate::{Header, Record, Result};

/// A batch's records, decompressed but not yet parsed.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub(super) payload: Bytes,
    pub(super) base_offset: u64,
    pub(super) base_timestamp: i64,
    pub(super) count: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct RecordRef<'a> {
    pub offset: u64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: HeadersRef<'a>,
}

/// A record's headers, either still encoded or already parsed.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeadersRef<'a> {
    encoded: &'a [u8],
    parsed: &'a [Header],
}

impl<'a> From<&'a [Header]> for HeadersRef<'a> {
    fn from(parsed: &'a [Header]) -> Self {
        Self { encoded: &[], parsed }
    }
}

impl<'a> HeadersRef<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        let mut input = Input(self.encoded);
        let parsed = self.parsed.iter().map(|header| (header.key.as_str(), header.value.as_deref()));
        std::iter::from_fn(move || input.header()).chain(parsed)
    }
}

impl<'a> From<&'a Record> for RecordRef<'a> {
    fn from(record: &'a Record) -> Self {
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            headers: record.headers.as_slice().into(),
        }
    }
}

impl RecordRef<'_> {
    /// The bytes that count towards [`crate::limits::RECORD_BYTES`].
    pub fn size(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let header_bytes: usize = self.headers.iter().map(|(key, value)| key.len() + length(value)).sum();
        length(self.key) + length(self.value) + header_bytes
    }
}

impl Decoded {
    pub fn size(&self) -> usize {
        self.payload.len()
    }

    /// Ends after the first error.
    pub fn records(&self) -> impl Iterator<Item = Result<RecordRef<'_>>> {
        let mut cursor = Some(Cursor::default());
        std::iter::from_fn(move || self.next_at(cursor.as_mut()?).inspect_err(|_| cursor = None).transpose())
    }

    pub(super) fn ends_at(&self, cursor: &Cursor) -> bool {
        cursor.records == self.count && cursor.bytes == self.payload.len()
    }

    /// An error leaves the cursor where it was.
    #[inline]
    pub(super) fn next_at(&self, cursor: &mut Cursor) -> Result<Option<RecordRef<'_>>> {
        let mut input = Input(&self.payload[cursor.bytes..]);
        let failure = match (self.count - cursor.records, input.0.is_empty()) {
            (0, true) => return Ok(None),
            (0, false) => format!("a batch holds more than the {} records that it counts", self.count),
            (_, true) => format!("a batch holds fewer than the {} records that it counts", self.count),
            (_, false) => match self.record(&mut input) {
                Some(record) => {
                    *cursor = Cursor { records: cursor.records + 1, bytes: self.payload.len() - input.0.len() };
                    return Ok(Some(record));
                }
                None => "a record's lengths do not add up, or a header's key is not UTF-8".into(),
            },
        };
        Err(corrupt(failure))
    }

    fn record<'a>(&self, input: &mut Input<'a>) -> Option<RecordRef<'a>> {
        let mut body = Input(input.bytes()??);
        body.0 = body.0.get(1..)?;
        let timestamp = self.base_timestamp.checked_add(body.varint::<64>()?)?;
        let offset = self.base_offset + u64::from(u32::try_from(body.varint::<32>()?).ok()?);
        let (key, value) = (body.bytes()?, body.bytes()?);
        let header_count = u32::try_from(body.varint::<32>()?).ok()?;
        let headers = HeadersRef { encoded: body.0, parsed: &[] };
        for _ in 0..header_count {
            body.header()?;
        }
        body.0.is_empty().then_some(RecordRef { offset, timestamp, key, value, headers })
    }
}

/// How much of a [`Decoded`] has been read.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    records: u32,
    bytes: usize,
}

pub(super) fn to_record(record: &RecordRef, own: impl Fn(&[u8]) -> Bytes) -> Record {
    let RecordRef { offset, timestamp, key, value, headers } = *record;
    let headers = headers.iter().map(|(key, value)| Header { key: key.into(), value: value.map(&own) }).collect();
    Record { offset, timestamp, key: key.map(&own), value: value.map(&own), headers }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    /// Refuses a number wider than its field, as Kafka's consumers would.
    #[inline]
    fn varint<const BITS: u32>(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..BITS).step_by(7) {
            let (byte, rest) = self.0.split_first()?;
            self.0 = rest;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                let fits = u8::BITS - byte.leading_zeros() <= BITS - shift;
                return fits.then_some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    /// The inner `None` is Kafka's null.
    #[inline]
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        let length = self.varint::<32>()?;
        if length == -1 {
            return Some(None);
        }
        let (bytes, rest) = self.0.split_at_checked(usize::try_from(length).ok()?)?;
        self.0 = rest;
        Some(Some(bytes))
    }

    fn header(&mut self) -> Option<(&'a str, Option<&'a [u8]>)> {
        Some((std::str::from_utf8(self.bytes()??).ok()?, self.bytes()?))
    }
}
