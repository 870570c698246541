//! Which handler answers each request.

use std::io;

use anyhow::{Result, bail};
use futures::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateResponse, SaslHandshakeResponse};
use tokio_util::sync::CancellationToken;

use crate::context::ConnectionContext;
use crate::fetch::Fetches;
use crate::wire::{Request, ResponseFuture, apis};
use crate::{fetch, groups, list_offsets, metadata, produce, topics};

/// Serves one connection, and keeps what its handlers remember between requests.
pub struct Dispatcher {
    context: ConnectionContext,
    /// Cancelled once no more requests will be read.
    pub closing: CancellationToken,
    retries: produce::AwaitedRetries,
    groups: groups::ConnectionCache,
    pub fetches: Fetches,
}

impl Dispatcher {
    pub fn new(context: ConnectionContext, fetches: Fetches, closing: CancellationToken) -> Self {
        Self { context, closing, retries: Default::default(), groups: Default::default(), fetches }
    }

    /// Writes start at once, so that a pipeline of them shares a request. Anything else waits for its turn.
    pub fn dispatch(&self, request: Request) -> Result<ResponseFuture<'_>> {
        if request.key == ApiKey::Produce {
            return produce::produce(&self.context, &self.retries, request);
        }
        Ok(async move { self.respond(&request).await.map(Some) }.boxed())
    }

    async fn respond(&self, request: &Request) -> Result<Vec<u8>> {
        let (context, version) = (&self.context, request.version);
        let (upstream, client) = (&*context.upstream, &context.upstream.client);
        let bad_state = ResponseError::IllegalSaslState.code();
        match request.key {
            ApiKey::ApiVersions => apis::advertise(request.responder()),
            ApiKey::Metadata => request.reply(metadata::metadata(context, request.body()?, version).await?),
            ApiKey::FindCoordinator => request.reply(metadata::find_coordinator(context, request.body()?)),
            ApiKey::InitProducerId => request.reply(produce::init_producer_id(client, request.body()?)),
            ApiKey::Fetch => {
                request.reply(self.while_open(fetch::fetch(client, &self.fetches, request.body()?)).await?)
            }
            ApiKey::ListOffsets => request.reply(list_offsets::list_offsets(client, request.body()?).await),
            ApiKey::CreateTopics => request.reply(topics::create(upstream, request.body()?).await),
            ApiKey::CreatePartitions => request.reply(topics::grow(upstream, request.body()?).await),
            ApiKey::DeleteTopics => request.reply(topics::delete(client, request.body()?).await),
            ApiKey::DeleteRecords => request.reply(topics::delete_records(client, request.body()?).await),
            ApiKey::DescribeConfigs => request.reply(topics::describe_configs(upstream, request.body()?).await),
            ApiKey::AlterConfigs => request.reply(topics::replace_configs(upstream, request.body()?).await),
            ApiKey::IncrementalAlterConfigs => request.reply(topics::alter_configs(upstream, request.body()?).await),
            ApiKey::JoinGroup => {
                request.reply(self.while_open(groups::join(context, &self.groups, request, request.body()?)).await?)
            }
            ApiKey::SyncGroup => request.reply(self.while_open(groups::sync(client, request.body()?)).await?),
            ApiKey::Heartbeat => request.reply(groups::heartbeat(client, &self.groups, request.body()?).await),
            ApiKey::LeaveGroup => request.reply(groups::leave(client, request.body()?, version).await),
            // Repeated for a client that has gone, it could undo that client's next commit.
            ApiKey::OffsetCommit => {
                request.reply(self.while_open(groups::commit_offsets(client, request.body()?)).await?)
            }
            ApiKey::OffsetFetch => request.reply(groups::fetch_offsets(client, request.body()?, version).await),
            ApiKey::ListGroups => request.reply(groups::list(client, request.body()?).await),
            ApiKey::DescribeGroups => request.reply(groups::describe(client, request.body()?).await),
            ApiKey::DeleteGroups => request.reply(groups::delete(client, request.body()?).await),
            ApiKey::SaslHandshake => request.reply(SaslHandshakeResponse::default().with_error_code(bad_state)),
            ApiKey::SaslAuthenticate => request.reply(SaslAuthenticateResponse::default().with_error_code(bad_state)),
            other => bail!("{other:?} is not supported"),
        }
    }

    /// Gives up a long wait once the client has gone or the gateway is stopping.
    async fn while_open<T>(&self, wait: impl Future<Output = T>) -> io::Result<T> {
        self.closing.run_until_cancelled(wait).await.ok_or(io::ErrorKind::ConnectionAborted.into())
    }
}
