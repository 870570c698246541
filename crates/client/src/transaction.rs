//! Writing to several topics, and committing a consumer's offsets, all or none.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use wadi_api::group::Commit;
use wadi_api::json::JsonRecord;
use wadi_api::produce::ProduceReply;
use wadi_api::transaction::Upload;
use wadi_api::{Error, NewRecord, Result, limits};

use crate::Function::Groups;
use crate::group::Session;
use crate::{Call, Client};

/// Leaves room in the commit's body for uploads and offsets.
const BUFFER_BYTES: usize = limits::REQUEST_BYTES * 3 / 4;

/// Records that become visible together when it commits. Dropping it writes nothing.
///
/// A small one is a single request. A large one uploads its records as it goes.
#[must_use]
pub struct Transaction<'a> {
    client: Client,
    id: String,
    buffer: Vec<Box<RawValue>>,
    buffered_bytes: usize,
    uploads: Vec<String>,
    consumer: Option<&'a Session>,
}

impl Client {
    /// The transaction's id is `name`, a dot and a random suffix. An API key needs `group` on the name.
    pub fn transaction(&self, name: &str) -> Transaction<'static> {
        // The suffix must fit, however long the name.
        let name = &name[..name.floor_char_boundary(limits::NAME_BYTES - 33)];
        let (client, id) = (self.clone(), format!("{name}.{}", self.random_id()));
        Transaction { client, id, buffer: Vec::new(), buffered_bytes: 0, uploads: Vec::new(), consumer: None }
    }
}

impl<'a> Transaction<'a> {
    pub(crate) fn of_consumer(session: &'a Session) -> Self {
        let mut transaction: Self = session.client.transaction(&session.group);
        transaction.consumer = Some(session);
        transaction
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Adds a record. After an error the transaction is as it was before.
    pub async fn send(&mut self, topic: &str, record: NewRecord) -> Result<()> {
        let record =
            record.check_limits().and_then(|()| JsonRecord::new(topic, &record)).map_err(Error::not_written)?;
        let json = to_raw_value(&record).expect("its keys are strings");
        // With its comma.
        let bytes = json.get().len() + 1;
        if self.buffered_bytes + bytes > BUFFER_BYTES || self.buffer.len() == limits::REQUEST_RECORDS {
            // An upload is never visible, so it is safe to repeat, and its failure leaves nothing in doubt.
            let call = self.call("stage", ()).read_only();
            let staged: Upload = self.client.call_json(call).await.map_err(Error::not_written)?;
            self.uploads.push(staged.upload);
            (self.buffer, self.buffered_bytes) = (Vec::new(), 0);
        }
        self.buffer.push(json);
        self.buffered_bytes += bytes;
        Ok(())
    }

    /// Commits once, however many attempts that takes. An error says whether it may have.
    pub async fn commit(self) -> Result<ProduceReply> {
        match self.consumer {
            Some(session) => session.commit_delivered(|commit| self.finish(Some(&session.group), commit)).await,
            None if self.buffer.is_empty() && self.uploads.is_empty() => Ok(ProduceReply::default()),
            None => self.finish(None, Commit::default()).await,
        }
    }

    /// For a transaction of [`Client::transaction`]: also commits offsets, as [`Client::commit_offsets`] would.
    pub async fn commit_with_offsets(self, group: &str, commit: Commit) -> Result<ProduceReply> {
        if self.consumer.is_some() {
            return Err(Error::invalid("a consumer's transaction commits the consumer's own offsets").not_written());
        }
        self.finish(Some(group), commit).await
    }

    async fn finish(&self, group: Option<&str>, commit: Commit) -> Result<ProduceReply> {
        #[derive(Serialize)]
        struct Fields<'a> {
            uploads: &'a [String],
            group: Option<&'a str>,
            #[serde(flatten)]
            commit: Commit,
        }
        self.client.call_json(self.call("commit", Fields { uploads: &self.uploads, group, commit }).idempotent()).await
    }

    /// A request with `fields` and the buffered records.
    fn call(&self, step: &str, fields: impl Serialize) -> Call {
        #[derive(Serialize)]
        struct Body<'a, F> {
            #[serde(flatten)]
            fields: F,
            records: &'a [Box<RawValue>],
        }
        Call::post(Groups, &["transactions", &self.id, step]).json(&Body { fields, records: &self.buffer })
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // After a commit the consumer has nothing to go back over.
        self.consumer.into_iter().for_each(Session::rewind);
    }
}
