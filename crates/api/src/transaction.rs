//! Transactions, as they travel over HTTP.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::group::Commit;
use crate::produce::Append;
use crate::{Error, Result, json};

/// The reply of `POST /v1/transactions/{id}/stage`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Upload {
    /// Good only for this transaction, and for the caller who staged it.
    pub upload: String,
    /// It can be committed at least until then.
    pub expires_ms: i64,
}

/// The body of `POST /v1/transactions/{id}/commit`, which answers as produce does.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub uploads: Vec<String>,
    /// Records that follow the uploads' own.
    pub append: Option<Append>,
    /// A group, and the offsets to commit in it.
    pub commit: Option<(String, Commit)>,
}

impl Transaction {
    pub fn parse(body: &Bytes) -> Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Body<'a> {
            uploads: Vec<String>,
            #[serde(borrow)]
            records: Option<&'a RawValue>,
            group: Option<String>,
            cursor: Option<String>,
            generation: Option<i32>,
            offsets: Option<Vec<crate::group::Offset>>,
        }
        #[derive(Deserialize)]
        struct RecordsOnly<'a> {
            #[serde(borrow)]
            records: Option<&'a RawValue>,
        }
        let RecordsOnly { records } = json::parse(body)?;
        json::check_size(body, records.map_or("", RawValue::get).as_bytes())?;
        let Body { uploads, records, group, cursor, generation, offsets } = json::parse_strictly(body)?;
        let commit = Commit { cursor, generation, offsets, ..Commit::default() };
        if group.is_none() && commit != Commit::default() {
            return Err(Error::invalid("cursor, generation and offsets need a group"));
        }
        let read = |records: &RawValue| json::parse_records(&format!(r#"{{"records":{records}}}"#).into(), None);
        let append = records.map(read).transpose()?.filter(|append| !append.topics().is_empty());
        Ok(Self { uploads, append, commit: group.map(|group| (group, commit)) })
    }
}
