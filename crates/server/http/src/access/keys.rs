//! API keys.
//!
//! A key reads `wadi_NAME_SECRET`. The item `keys` / NAME holds its grants and its SHA-256. The secret is 256 random
//! bits, so a slow hash would add nothing.

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use wadi_api::key::{ApiKey, NewKey};
use wadi_api::topic::check_name;
use wadi_api::{Code, Error, Result, limits};
use wadi_core::env::Env;
use wadi_core::format::{Stored, keys};
use wadi_core::store::{Action, Condition, Key, Query};

use super::grant::Grant;

/// A revoked key starts no request on any instance after this long.
pub const REVOCATION_MS: i64 = 10_000;
const CACHE_BYTES: usize = 2 << 20;
/// What a cached key takes besides its grants, if its name is the longest.
const KEY_BYTES: usize = 1024;
/// With an operation's 25 s, this leaves time to answer within a function's 30 s.
const LOOKUP_MS: i64 = 3_000;
const CHANGE_MS: i64 = 20_000;

const PREFIX: &str = "wadi_";
const SECRET_BYTES: usize = 32;

#[derive(Serialize, Deserialize)]
struct StoredKey {
    hash: [u8; 32],
    allow: Vec<String>,
    created_ms: i64,
    expires_ms: Option<i64>,
}

impl Stored for StoredKey {}

impl StoredKey {
    fn shown(self, name: &str, key: Option<String>) -> ApiKey {
        ApiKey::new(name, self.allow, self.created_ms, self.expires_ms, key)
    }
}

/// A key that was in the table at `read_ms` or later.
pub(super) struct ValidKey {
    pub name: String,
    pub grants: Vec<Grant>,
    pub expires_ms: Option<i64>,
    pub hash: [u8; 32],
    read_ms: i64,
    bytes: usize,
}

pub(super) fn hash(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

fn item_key(name: &str) -> Result<Key> {
    check_name("key", name).map(|()| keys::api_key(name))
}

/// The keys in a deployment's table. Whoever can write to the table can make the first one with this.
pub struct KeyStore {
    pub(super) env: Env,
    cache: Mutex<LruCache<String, Arc<ValidKey>>>,
}

impl KeyStore {
    /// Uses the table, clock and randomness, and never the object store.
    pub fn new(env: Env) -> Self {
        Self { env, cache: Mutex::new(LruCache::unbounded()) }
    }

    pub async fn create(&self, new: &NewKey) -> Result<ApiKey> {
        let (env, key) = (&self.env, item_key(&new.name)?);
        Grant::parse_all(&new.allow)?;
        let created_ms = env.now_ms();
        if new.expires_ms.is_some_and(|expires_ms| expires_ms <= created_ms || expires_ms > limits::TIMESTAMP_MAX) {
            return Err(Error::invalid("expires_ms must be a time to come, in milliseconds since the epoch"));
        }
        let secret = format!("{PREFIX}{}_{}", new.name, hex::encode(env.random_bytes::<SECRET_BYTES>()));
        let stored =
            StoredKey { hash: hash(&secret), allow: new.allow.clone(), created_ms, expires_ms: new.expires_ms };
        let put = [Action::Put(key, stored.to_item(), Condition::Absent)];
        let put = async { env.compare_and_set(&put).await.map_err(|error| Error::from(error).maybe_written()) };
        if !self.within(CHANGE_MS, put).await? {
            let detail = format!("key {:?} exists; revoke it first, or choose another name", new.name);
            return Err(Error::new(Code::AlreadyExists, detail));
        }
        Ok(stored.shown(&new.name, Some(secret)))
    }

    /// By name, expired ones too.
    pub async fn list(&self) -> Result<Vec<ApiKey>> {
        let items =
            self.within(CHANGE_MS, async { Ok(self.env.query_items(Query::all(keys::API_KEYS)).await?) }).await?;
        items.iter().map(|(key, item)| Ok(StoredKey::from_item(key, item)?.shown(&key.sk, None))).collect()
    }

    pub async fn revoke(&self, name: &str) -> Result<()> {
        let (env, key) = (&self.env, item_key(name)?);
        let revoke = async {
            if env.get_item(&key).await?.is_none() {
                return Err(Error::new(Code::NotFound, format!("there is no key {name:?}")));
            }
            env.delete_item(&key).await.map_err(|error| Error::from(error).maybe_written())
        };
        let revoked = self.within(CHANGE_MS, revoke).await;
        self.cache.lock().pop(name);
        revoked
    }

    pub(super) async fn verify(&self, secret: &str) -> Result<Arc<ValidKey>> {
        let parts = secret.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('_'));
        let name = parts.filter(|(_, random)| random.len() == 2 * SECRET_BYTES).map_or("", |(name, _)| name);
        let presented = hash(secret);
        self.find(name, |hash| hash[..].ct_eq(&presented).into()).await
    }

    /// The key of this name, if it is current and its hash `fits` what the caller presented.
    pub(super) async fn find(&self, name: &str, fits: impl Fn(&[u8; 32]) -> bool) -> Result<Arc<ValidKey>> {
        let unknown = || Error::new(Code::Unauthenticated, "the key is unknown or revoked");
        let key = item_key(name).map_err(|_| unknown())?;
        let matches = |valid: &Arc<ValidKey>| fits(&valid.hash);
        // Wall-clock age, since an instance's other clocks may stop while it is frozen.
        let cached = self.cache.lock().get(name).filter(|valid| self.env.within(valid.read_ms, REVOCATION_MS)).cloned();
        let valid = match cached.filter(matches) {
            Some(valid) => valid,
            None => self.within(LOOKUP_MS, self.load(&key)).await?.filter(matches).ok_or_else(unknown)?,
        };
        if valid.expires_ms.is_some_and(|expires_ms| expires_ms <= self.env.now_ms()) {
            return Err(Error::new(Code::Unauthenticated, "the key has expired"));
        }
        Ok(valid)
    }

    async fn load(&self, key: &Key) -> Result<Option<Arc<ValidKey>>> {
        let read_ms = self.env.now_ms();
        // The caller is not yet known, so it does not get the table's own words.
        let unreadable = |error| Error::new(Error::from(error).code, "the key cannot be checked just now");
        let Some(item) = self.env.get_item(key).await.map_err(unreadable)? else { return Ok(None) };
        let StoredKey { hash, allow, expires_ms, .. } = StoredKey::from_item(key, &item)?;
        // An action from a later release grants nothing in this one.
        let grants = allow.iter().filter_map(|grant| Grant::parse(grant).ok()).collect();
        let bytes = KEY_BYTES + allow.iter().map(|grant| size_of::<Grant>() + grant.len()).sum::<usize>();
        let valid = Arc::new(ValidKey { name: key.sk.clone(), grants, expires_ms, hash, read_ms, bytes });
        let mut cache = self.cache.lock();
        cache.put(key.sk.clone(), valid.clone());
        let mut held: usize = cache.iter().map(|(_, valid)| valid.bytes).sum();
        while held > CACHE_BYTES
            && let Some((_, evicted)) = cache.pop_lru()
        {
            held -= evicted.bytes;
        }
        Ok(Some(valid))
    }

    async fn within<T>(&self, ms: i64, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = self.env.until(self.env.now_ms() + ms, work).await;
        done.unwrap_or_else(|| Err(Error::unavailable("the table did not answer in time")))
    }
}
