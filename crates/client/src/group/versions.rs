//! Commits and resets that a late copy cannot repeat: each names a version of the group that was seen before it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;
use wadi_api::group::Offsets;
use wadi_api::{Code, Error, Result, Written};

use crate::Function::Groups;
use crate::{Call, Client};

const GROUPS_MAX: usize = 1_024;
const TRIES: u32 = 10;

/// The version last seen of each group. It is `None` if the server gives none, and then takes none.
#[derive(Default)]
pub(crate) struct Versions(Mutex<BTreeMap<String, Option<u64>>>);

#[derive(Deserialize)]
struct WithVersion<T> {
    #[serde(flatten)]
    reply: T,
    version: Option<u64>,
}

impl Versions {
    fn note<T>(&self, group: &str, WithVersion { reply, version }: WithVersion<T>) -> (T, Option<u64>) {
        let mut versions = self.0.lock();
        if versions.len() >= GROUPS_MAX && !versions.contains_key(group) {
            versions.pop_first();
        }
        versions.insert(group.into(), version);
        (reply, version)
    }
}

impl Client {
    pub(super) async fn offsets_and_version(&self, group: &str) -> Result<(Offsets, Option<u64>)> {
        Ok(self.versions().note(group, self.call_json(Call::get(Groups, &["groups", group, "offsets"])).await?))
    }

    pub(super) async fn call_if_unchanged<T: DeserializeOwned>(&self, group: &str, call: Call) -> Result<T> {
        let mut cached = self.versions().0.lock().get(group).copied();
        let (mut failures, mut in_doubt) = (0, false);
        let error = loop {
            let version = match cached {
                Some(version) => version,
                None => match self.offsets_and_version(group).await {
                    Ok((_, version)) => version,
                    Err(error) => break error,
                },
            };
            let call = version.into_iter().fold(call.clone(), |call, version| call.query("if_version", version));
            let error = match self.call_json(call).await {
                Ok(reply) => return Ok(self.versions().note(group, reply).0),
                Err(error) => error,
            };
            in_doubt |= error.written == Some(Written::Maybe);
            failures += 1;
            // An older release finds the parameter invalid, and may be running beside the one that gave the version.
            let may_be_older = version.is_some() && error.code == Code::Invalid && error.detail.contains("if_version");
            cached = may_be_older.then_some(None);
            if error.code != Code::OffsetMismatch && !may_be_older {
                break error;
            }
            if failures == TRIES {
                break Error::new(Code::Overloaded, format!("others keep changing these offsets of group {group:?}"));
            }
            if failures > 2 {
                sleep(self.backoff(failures - 2, &error)).await;
            }
        };
        Err(if in_doubt { error.maybe_written() } else { error.not_written() })
    }
}
