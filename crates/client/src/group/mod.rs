//! Consumer groups.

mod calls;
mod options;
mod session;
mod tracker;
mod unread;
mod versions;

use std::sync::Arc;

use tokio::task::JoinHandle;
use wadi_api::Result;

pub use options::{GroupEvent, GroupOptions};
pub(crate) use session::Session;
pub use tracker::GroupRecord;
pub(crate) use versions::Versions;

use crate::{Client, Transaction};

/// A member of a consumer group. It commits only what is acknowledged, and heartbeats while the application works.
///
/// End it with [`close`](Self::close). If it is only dropped, its partitions wait for its lease to run out.
///
/// ```no_run
/// # async fn example(client: wadi_client::Client) -> wadi_client::Result<()> {
/// let mut consumer = client.group_consumer("billing", ["orders"], Default::default());
/// loop {
///     for order in consumer.poll().await? {
///         println!("{:?}", order.record.value);
///         order.ack();
///     }
/// }
/// # }
/// ```
pub struct GroupConsumer {
    session: Arc<Session>,
    heartbeats: Option<JoinHandle<()>>,
}

impl Client {
    /// Makes no request; the first poll joins.
    pub fn group_consumer(
        &self,
        group: &str,
        topics: impl IntoIterator<Item = impl Into<String>>,
        options: GroupOptions,
    ) -> GroupConsumer {
        let topics = topics.into_iter().map(Into::into).collect();
        GroupConsumer { session: Arc::new(Session::new(self.clone(), group, topics, options)), heartbeats: None }
    }
}

impl GroupConsumer {
    /// Gives the next records, which may be none, and take about 1 MiB of memory at most.
    ///
    /// What is acknowledged is committed with the next fetch, or within a second and a pace.
    ///
    /// It is safe to cancel, and to call again after an error: no record is skipped.
    pub async fn poll(&mut self) -> Result<Vec<GroupRecord>> {
        self.heartbeats.get_or_insert_with(|| tokio::spawn(self.session.clone().keep_alive()));
        self.session.poll().await
    }

    /// Commits what is acknowledged now, and not within the next second.
    pub async fn commit(&self) -> Result<()> {
        self.session.commit(&self.session.client).await
    }

    /// Starts a transaction that also commits every record polled since the last one.
    ///
    /// The consumer must be [transactional](GroupOptions::transactional). If the transaction fails or is dropped, the
    /// next poll goes back to the group's committed offsets, so the output of each record is written exactly once.
    pub fn transaction(&mut self) -> Transaction<'_> {
        Transaction::of_consumer(&self.session)
    }

    /// The name under which the group lists this member.
    pub fn member(&self) -> &str {
        &self.session.member
    }

    /// The topics and partitions that it owns.
    pub fn assignment(&self) -> Vec<(Arc<str>, u32)> {
        self.session.tracker.lock().partitions.keys().cloned().collect()
    }

    /// With [`GroupOptions::stop_at_end`], whether the group has committed all that it set out to read.
    pub fn is_finished(&self) -> bool {
        self.session.tracker.lock().is_finished
    }

    /// Commits what is acknowledged, and hands the partitions to the other members at once.
    pub async fn close(mut self) -> Result<()> {
        let Some(heartbeats) = self.heartbeats.take() else { return Ok(()) };
        heartbeats.abort();
        self.session.leave().await
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        self.heartbeats.iter().for_each(JoinHandle::abort);
    }
}
