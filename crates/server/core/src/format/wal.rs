//! A WAL object: `"WADI" | header length (4 bytes) | sealed header | batches, by journal and partition`.

use serde::{Deserialize, Serialize};
use wadi_api::{Error, Result};

use super::{JournalId, Stored};
use crate::env::Env;
use crate::store::ObjectStore;

const MAGIC: &[u8; 4] = b"WADI";
const PREAMBLE_BYTES: usize = 8;
/// Enough for the header of nearly every object.
const HEADER_GUESS_BYTES: u64 = 4096;

/// Which store holds an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    Standard,
    Express,
}

impl Class {
    /// Where WAL objects of this class are listed.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Standard => "wal/",
            Self::Express => "express/",
        }
    }

    pub fn store(self, env: &Env) -> Result<&dyn ObjectStore> {
        match self {
            Self::Standard => Ok(&*env.objects),
            Self::Express => env.express.as_deref().ok_or_else(|| {
                Error::unavailable("these records are in express buckets, which this deployment no longer names")
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WalId {
    pub class: Class,
    /// A journal gives tickets only for objects whose time is above its upload floor.
    pub time_ms: i64,
    pub random: [u8; 8],
}

impl WalId {
    pub fn key(&self) -> String {
        format!("{}{}-{}", self.class.prefix(), hex::encode(self.random), self.time_ms)
    }

    pub fn from_key(key: &str) -> Option<Self> {
        let class = [Class::Standard, Class::Express].into_iter().find(|class| key.starts_with(class.prefix()))?;
        let (random, time) = key[class.prefix().len()..].split_once('-')?;
        let id = Self { class, time_ms: time.parse().ok()?, random: hex::FromHex::from_hex(random).ok()? };
        (id.key() == key).then_some(id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WalHeader {
    /// The only journals whose entries may name the object.
    pub journals: Vec<JournalId>,
}

impl Stored for WalHeader {}

impl WalHeader {
    /// The start of an object, with room for `batch_bytes` more.
    pub fn start_object(&self, batch_bytes: usize) -> Vec<u8> {
        let sealed = self.seal();
        let mut object = Vec::with_capacity(PREAMBLE_BYTES + sealed.len() + batch_bytes);
        object.extend_from_slice(MAGIC);
        object.extend_from_slice(&(sealed.len() as u32).to_be_bytes());
        object.extend_from_slice(&sealed);
        object
    }

    /// Reads the header from the first bytes of an object.
    pub fn parse(start: &[u8], key: &str) -> Result<Self> {
        let what = format!("object {key}");
        let sealed = Self::end_in(start).and_then(|end| start.get(PREAMBLE_BYTES..end));
        Self::open(sealed.ok_or_else(|| Error::damaged(&what, "it does not start with a WAL header"))?, &what)
    }

    /// `None` if the object is gone.
    pub async fn read(env: &Env, id: WalId) -> Result<Option<Self>> {
        let (store, key) = (id.class.store(env)?, id.key());
        let mut length = HEADER_GUESS_BYTES;
        loop {
            let start = match env.get_object(store, &key, Some(0..length)).await {
                Err(crate::store::ObjectError::NotFound) => return Ok(None),
                start => start.map_err(|error| error.about(&key))?,
            };
            match Self::end_in(&start) {
                Some(end) if end as u64 > length => length = end as u64,
                _ => return Self::parse(&start, &key).map(Some),
            }
        }
    }

    fn end_in(start: &[u8]) -> Option<usize> {
        let length = start.strip_prefix(MAGIC)?.first_chunk()?;
        Some(PREAMBLE_BYTES + u32::from_be_bytes(*length) as usize)
    }
}
