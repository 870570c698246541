//! The table, in DynamoDB. A write is sent once, so its error says exactly what is known of it.

/// The SDK's builders of writes share these setters, but no trait.
macro_rules! conditional {
    ($builder:expr, $table:expr, $condition:expr, $placeholders:expr) => {
        $builder
            .table_name($table)
            .set_return_values_on_condition_check_failure($condition.is_some().then_some(AllOld))
            .set_condition_expression($condition)
            .set_expression_attribute_names($placeholders.names)
            .set_expression_attribute_values($placeholders.values)
    };
}

mod attributes;
mod expression;
mod transaction;

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::{Builder, StalledStreamProtectionConfig};
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::ReturnValue;
use aws_sdk_dynamodb::types::ReturnValuesOnConditionCheckFailure::AllOld;
use aws_sdk_dynamodb::types::error::{ConditionalCheckFailedException, TransactionCanceledException};
use wadi_core::store::{Action, Condition, Consistency, Item, Key, Page, Query, Table, TableError, Update, rules};

use self::attributes::{from_item, from_key, to_item, to_page};
use self::expression::Placeholders;
use crate::failure::{Failure, Kind, within};

const READ_TIMEOUT: Duration = Duration::from_secs(4);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// The table's key is the strings `pk` and `sk`, and its time to live is the attribute `expires`.
#[derive(Clone, Debug)]
pub struct DynamoTable {
    client: Client,
    table: String,
}

/// The table's answer to a write of this many actions, if that is what caused the error.
fn rejection(error: &impl Error, actions: usize) -> Option<TableError> {
    let cause = error.source()?;
    if let Some(cancelled) = cause.downcast_ref::<TransactionCanceledException>() {
        return Some(transaction::cancelled(cancelled.cancellation_reasons(), actions));
    }
    let failed: &ConditionalCheckFailedException = cause.downcast_ref()?;
    Some(to_item(failed.item.clone()).map_or_else(|error| error, TableError::ConditionFailed))
}

impl DynamoTable {
    pub fn new(config: &SdkConfig, table: impl Into<String>) -> Self {
        let config = Builder::from(config)
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        Self { client: Client::from_conf(config.build()), table: table.into() }
    }

    fn error(&self, operation: &str, failure: Failure) -> TableError {
        let message = format!("{operation} on table {}: {}", self.table, failure.message);
        match failure.kind {
            _ if failure.code == "TransactionConflictException" => TableError::Conflict,
            Kind::Throttled => TableError::Throttled,
            Kind::Refused => TableError::Refused(message),
            Kind::Unknown => TableError::Unknown(message),
        }
    }

    async fn write<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        operation: &str,
        actions: usize,
        attempt: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, TableError> {
        let outcome = tokio::time::timeout(WRITE_TIMEOUT, attempt).await;
        let outcome = outcome.map_err(|_| self.error(operation, Failure::timed_out(WRITE_TIMEOUT)))?;
        outcome.map_err(|error| {
            let rejected = error.as_service_error().and_then(|error| rejection(error, actions));
            rejected.unwrap_or_else(|| self.error(operation, error.into()))
        })
    }
}

#[async_trait]
impl Table for DynamoTable {
    async fn get(&self, key: &Key, consistency: Consistency) -> Result<Option<Item>, TableError> {
        rules::check_key(key)?;
        let request = self.client.get_item().table_name(&self.table).set_key(Some(from_key(key)));
        let request = request.consistent_read(consistency == Consistency::Strong);
        let reply = within(READ_TIMEOUT, request.send()).await;
        to_item(reply.map_err(|failure| self.error("GetItem", failure))?.item)
    }

    async fn put(&self, key: &Key, item: Item, condition: Condition) -> Result<(), TableError> {
        let mut placeholders = Placeholders::default();
        let expression = placeholders.condition(&condition);
        let request = self.client.put_item().set_item(Some(from_item(key, &item)));
        rules::check_actions(&[Action::Put(key.clone(), item, condition)])?;
        let attempt = conditional!(request, &self.table, expression, placeholders).send();
        self.write("PutItem", 1, attempt).await.map(drop)
    }

    async fn update(&self, key: &Key, update: Update, condition: Condition) -> Result<Item, TableError> {
        let mut placeholders = Placeholders::default();
        let expression = placeholders.condition(&condition);
        let request = self.client.update_item().set_key(Some(from_key(key))).return_values(ReturnValue::AllNew);
        let request = request.update_expression(placeholders.update(&update));
        rules::check_actions(&[Action::Update(key.clone(), update, condition)])?;
        let attempt = conditional!(request, &self.table, expression, placeholders).send();
        let reply = self.write("UpdateItem", 1, attempt);
        // The write has landed, so an item that cannot be read is no refusal.
        let item = to_item(reply.await?.attributes).map_err(|error| TableError::Unknown(error.to_string()))?;
        Ok(item.unwrap_or_default())
    }

    async fn delete(&self, key: &Key, condition: Condition) -> Result<(), TableError> {
        rules::check_key(key)?;
        let mut placeholders = Placeholders::default();
        let expression = placeholders.condition(&condition);
        let request = self.client.delete_item().set_key(Some(from_key(key)));
        let attempt = conditional!(request, &self.table, expression, placeholders).send();
        self.write("DeleteItem", 1, attempt).await.map(drop)
    }

    async fn query(&self, query: &Query) -> Result<Page, TableError> {
        rules::check_query(query)?;
        // DynamoDB refuses a backward range, and a starting key that leaves nothing of the range.
        if rules::remaining(query).is_none() {
            return Ok(Page::default());
        }
        // It also refuses a starting key ahead of the range, which excludes nothing.
        let after = query.after.as_ref().filter(|after| {
            query.from.as_ref().is_none_or(|from| *from <= after.sk)
                && query.to.as_ref().is_none_or(|to| after.sk <= *to)
        });
        let mut placeholders = Placeholders::default();
        let request = self
            .client
            .query()
            .table_name(&self.table)
            .key_condition_expression(placeholders.range(query))
            .set_expression_attribute_names(placeholders.names)
            .set_expression_attribute_values(placeholders.values)
            .scan_index_forward(!query.descending)
            .consistent_read(query.consistency == Consistency::Strong)
            .set_limit(query.limit.and_then(|limit| limit.try_into().ok()))
            .set_exclusive_start_key(after.map(from_key));
        let reply = within(READ_TIMEOUT, request.send()).await;
        let reply = reply.map_err(|failure| self.error("Query", failure))?;
        to_page(reply.items, reply.last_evaluated_key)
    }

    async fn transact(&self, actions: Vec<Action>) -> Result<(), TableError> {
        rules::check_actions(&actions)?;
        let items = actions.iter().map(|action| transaction::encode(&self.table, action)).collect::<Result<_, _>>();
        let items = items.map_err(|error| TableError::Refused(error.to_string()))?;
        let attempt = self.client.transact_write_items().set_transact_items(Some(items)).send();
        self.write("TransactWriteItems", actions.len(), attempt).await.map(drop)
    }

    async fn scan(&self, after: Option<Key>) -> Result<Page, TableError> {
        let request = self.client.scan().table_name(&self.table).consistent_read(true);
        let request = request.set_exclusive_start_key(after.as_ref().map(from_key));
        let reply = within(READ_TIMEOUT, request.send()).await;
        let reply = reply.map_err(|failure| self.error("Scan", failure))?;
        to_page(reply.items, reply.last_evaluated_key)
    }
}
