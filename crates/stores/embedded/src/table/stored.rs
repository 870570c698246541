//! What the redb file holds.
//!
//! An item is its attributes in postcard, then a little-endian CRC-32 of its key and those bytes.

use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use redb::{ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use wadi_core::store::{Item, Key, TableError, Value};

pub type StoredKey = (&'static str, &'static str);
pub type ExpiryKey = (i64, &'static str, &'static str);

pub const ITEMS: TableDefinition<StoredKey, &[u8]> = TableDefinition::new("items");
/// The items that expire, soonest first.
pub const EXPIRIES: TableDefinition<ExpiryKey, ()> = TableDefinition::new("expiries");

/// The order of the variants is part of the format.
#[derive(Serialize, Deserialize)]
enum StoredValue<'a> {
    Number(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub fn failed(error: impl Into<redb::Error>) -> TableError {
    TableError::Unknown(error.into().to_string())
}

pub fn parts(key: &Key) -> (&str, &str) {
    (&key.pk, &key.sk)
}

fn checksum(key: &Key, attributes: &[u8]) -> [u8; 4] {
    let covered = [key.pk.as_bytes(), key.sk.as_bytes(), attributes].concat();
    (crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, &covered) as u32).to_le_bytes()
}

pub fn encode(key: &Key, item: &Item) -> Vec<u8> {
    let attributes = item.0.iter().map(|(name, value)| match value {
        Value::Number(number) => (name, StoredValue::Number(*number)),
        Value::Text(text) => (name, StoredValue::Text(text)),
        Value::Bytes(bytes) => (name, StoredValue::Bytes(bytes)),
    });
    let mut stored = postcard::to_stdvec(&attributes.collect::<Vec<_>>()).expect("a vector takes any attributes");
    stored.extend(checksum(key, &stored));
    stored
}

pub fn decode(key: &Key, stored: &[u8]) -> Result<Item, TableError> {
    let attributes = stored
        .split_last_chunk()
        .filter(|(attributes, sum)| checksum(key, attributes) == **sum)
        .and_then(|(attributes, _)| postcard::from_bytes::<Vec<(String, StoredValue)>>(attributes).ok())
        .ok_or_else(|| TableError::Refused(format!("{key} is damaged on disk")))?;
    let attributes = attributes.into_iter().map(|(name, value)| match value {
        StoredValue::Number(number) => (name, Value::Number(number)),
        StoredValue::Text(text) => (name, Value::Text(text.into())),
        StoredValue::Bytes(bytes) => (name, Value::Bytes(Bytes::copy_from_slice(bytes))),
    });
    Ok(Item(attributes.collect()))
}

pub fn read(items: &impl ReadableTable<StoredKey, &'static [u8]>, key: &Key) -> Result<Option<Item>, TableError> {
    items.get(parts(key)).map_err(failed)?.map(|stored| decode(key, stored.value())).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_another_key_is_reported_as_damage() {
        let (key, item) = (Key::new("p", "s"), Item::default().with("n", 7).with("t", "text"));
        let stored = encode(&key, &item);
        assert_eq!(decode(&key, &stored), Ok(item));
        assert!(decode(&Key::new("p", "t"), &stored).is_err());
        for bit in 0..stored.len() * 8 {
            let mut damaged = stored.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode(&key, &damaged), Err(TableError::Refused("item p s is damaged on disk".into())));
        }
    }
}
