//! A transaction's actions, and the reasons that it was cancelled.

use aws_sdk_dynamodb::error::BuildError;
use aws_sdk_dynamodb::types::ReturnValuesOnConditionCheckFailure::AllOld;
use aws_sdk_dynamodb::types::{CancellationReason, ConditionCheck, Delete, Put, TransactWriteItem, Update};
use wadi_core::store::{Action, Cancellation, TableError};

use super::attributes::{from_item, from_key, to_item};
use super::expression::Placeholders;

pub fn encode(table: &str, action: &Action) -> Result<TransactWriteItem, BuildError> {
    let mut placeholders = Placeholders::default();
    let condition = match action {
        Action::Check(_, condition) => Some(placeholders.required_condition(condition)),
        _ => placeholders.condition(action.condition()),
    };
    let item = TransactWriteItem::builder();
    let item = match action {
        Action::Put(key, new, _) => {
            let put = Put::builder().set_item(Some(from_item(key, new)));
            item.put(conditional!(put, table, condition, placeholders).build()?)
        }
        Action::Update(key, update, _) => {
            let update = Update::builder().set_key(Some(from_key(key))).update_expression(placeholders.update(update));
            item.update(conditional!(update, table, condition, placeholders).build()?)
        }
        Action::Delete(key, _) => {
            let delete = Delete::builder().set_key(Some(from_key(key)));
            item.delete(conditional!(delete, table, condition, placeholders).build()?)
        }
        Action::Check(key, _) => {
            let check = ConditionCheck::builder().set_key(Some(from_key(key)));
            item.condition_check(conditional!(check, table, condition, placeholders).build()?)
        }
    };
    Ok(item.build())
}

pub fn cancelled(reasons: &[CancellationReason], actions: usize) -> TableError {
    if reasons.len() != actions {
        return TableError::Unknown(format!("{actions} actions were cancelled with {} reasons", reasons.len()));
    }
    let reasons = reasons.iter().map(|reason| match reason.code().unwrap_or("None") {
        "None" => Ok(Cancellation::None),
        "ConditionalCheckFailed" => to_item(reason.item.clone()).map(Cancellation::ConditionFailed),
        "TransactionConflict" => Ok(Cancellation::Conflict),
        "ThrottlingError" | "ProvisionedThroughputExceeded" => Ok(Cancellation::Throttled),
        code => {
            let message = format!("{code}: {}", reason.message().unwrap_or("the transaction was cancelled"));
            Err(if code == "ValidationError" { TableError::Refused(message) } else { TableError::Unknown(message) })
        }
    });
    reasons.collect::<Result<_, _>>().map_or_else(|error| error, TableError::Cancelled)
}
