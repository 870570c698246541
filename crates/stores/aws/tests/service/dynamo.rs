use std::sync::Arc;

use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_credential_types::provider::error::CredentialsError;
use serde_json::{Value, json};
use wadi_aws::DynamoTable;
use wadi_core::store::Condition::Absent;
use wadi_core::store::Consistency::{Eventual, Strong};
use wadi_core::store::{Action, Cancellation, Item, Key, Query, Table, TableError, Update};

use crate::{Reply, Service, assert_says, reply};

fn key() -> Key {
    Key::new("p", "s")
}

fn ok(body: Value) -> Reply {
    reply(200, "", &body.to_string())
}

fn error(status: u16, code: &str) -> Reply {
    reply(
        status,
        "",
        &json!({"__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": "why"}).to_string(),
    )
}

async fn scripted(replies: impl IntoIterator<Item = Reply>) -> (Arc<Service>, DynamoTable) {
    let service = Service::start(replies).await;
    let table = DynamoTable::new(&service.config(), "log");
    (service, table)
}

fn sent(service: &Service, request: usize) -> Value {
    serde_json::from_str(&service.requests.lock()[request].1).unwrap()
}

#[tokio::test]
async fn a_write_is_sent_once_and_its_error_says_what_is_known() {
    let cases = [
        (error(400, "ThrottlingException"), "Throttled"),
        (error(400, "ProvisionedThroughputExceededException"), "Throttled"),
        (error(400, "RequestLimitExceeded"), "Throttled"),
        (error(400, "TransactionConflictException"), "Conflict"),
        (error(400, "ValidationException"), "Refused"),
        (error(400, "AccessDeniedException"), "Refused"),
        (error(400, "ResourceNotFoundException"), "Refused"),
        (error(400, "TransactionInProgressException"), "Unknown"),
        (error(400, "InvalidSignatureException"), "Unknown"),
        (error(400, "NotInventedYet"), "Unknown"),
        (error(500, "InternalServerError"), "Unknown"),
        (reply(503, "", "<html>"), "Unknown"),
        (reply(200, "", "{\"Attrib"), "Unknown"),
        (Reply::HangUp, "Unknown"),
    ];
    let (service, table) = scripted(cases.iter().flat_map(|(reply, _)| vec![reply.clone(); 4])).await;
    for (case, (_, expected)) in cases.iter().enumerate() {
        let outcomes = [
            table.put(&key(), Item::default(), Absent).await,
            table.update(&key(), Update::default().increase("n", 1), Absent).await.map(drop),
            table.delete(&key(), Absent).await,
            table.transact(vec![Action::Check(key(), Absent)]).await,
        ];
        for outcome in outcomes {
            assert!(format!("{outcome:?}").starts_with(&format!("Err({expected}")), "case {case}: {outcome:?}");
        }
        assert_eq!(service.calls(), 4 * (case + 1));
    }
}

#[tokio::test]
async fn an_unanswered_write_is_unknown() {
    let (service, table) = scripted([Reply::Silence]).await;
    let key = key();
    let (outcome, ()) = tokio::join!(table.put(&key, Item::default(), Absent), service.outwait());
    assert!(matches!(&outcome, Err(TableError::Unknown(why)) if why.contains("no reply within 5 s")), "{outcome:?}");
    assert_eq!(service.calls(), 1);
}

#[tokio::test]
async fn a_read_is_sent_once() {
    let (service, table) = scripted([Reply::HangUp, ok(json!({})), error(400, "ThrottlingException")]).await;
    assert!(matches!(table.get(&key(), Strong).await, Err(TableError::Unknown(_))));
    assert_eq!(table.get(&key(), Strong).await, Ok(None));
    assert_eq!(table.query(&Query::all("p").consistency(Eventual)).await, Err(TableError::Throttled));
    assert_eq!([1, 2].map(|call| sent(&service, call)["ConsistentRead"].clone()), [true, false]);
    assert_eq!(service.calls(), 3);
}

#[tokio::test]
async fn every_kind_of_write_gives_the_item_that_failed_its_condition() {
    let item = json!({"pk": {"S": "p"}, "sk": {"S": "s"}, "n": {"N": "7"}});
    let body = json!({"__type": "ConditionalCheckFailedException", "Item": item}).to_string();
    let (_service, table) = scripted([(); 3].map(|()| reply(400, "", &body))).await;
    let failed = TableError::ConditionFailed(Some(Item::default().with("n", 7)));
    assert_eq!(table.put(&key(), Item::default(), Absent).await.unwrap_err(), failed);
    assert_eq!(table.update(&key(), Update::default().increase("n", 1), Absent).await.unwrap_err(), failed);
    assert_eq!(table.delete(&key(), Absent).await.unwrap_err(), failed);
}

#[tokio::test]
async fn a_cancelled_transaction_gives_each_reason() {
    let cancelled = |reasons: Value| {
        reply(400, "", &json!({"__type": "TransactionCanceledException", "CancellationReasons": reasons}).to_string())
    };
    let (_service, table) = scripted([
        cancelled(json!([{"Code": "None"}, {"Code": "TransactionConflict"}])),
        cancelled(json!([{"Code": "ThrottlingError"}, {"Code": "ProvisionedThroughputExceeded"}])),
        cancelled(json!([{"Code": "None"}, {"Code": "ValidationError", "Message": "too large"}])),
        cancelled(json!([])),
    ])
    .await;
    let transact = async || {
        table.transact(["a", "b"].map(|sk| Action::Check(Key::new("p", sk), Absent)).into()).await.unwrap_err()
    };
    assert_eq!(transact().await, TableError::Cancelled(vec![Cancellation::None, Cancellation::Conflict]));
    assert_eq!(transact().await, TableError::Cancelled(vec![Cancellation::Throttled; 2]));
    assert_eq!(transact().await, TableError::Refused("ValidationError: too large".into()));
    assert!(matches!(transact().await, TableError::Unknown(_)));
}

#[tokio::test]
async fn an_empty_page_continues_and_a_spent_range_is_not_asked_for() {
    let last = json!({"pk": {"S": "p"}, "sk": {"S": "s"}});
    let (service, table) = scripted([ok(json!({"Items": [], "LastEvaluatedKey": last}))]).await;
    let query = Query::all("p").from("s").descending();
    let after = table.query(&query).await.unwrap().next;
    assert_eq!(after, Some(key()));
    assert_eq!((table.query(&Query { after, ..query }).await, service.calls()), (Ok(Default::default()), 1));
}

#[tokio::test]
async fn an_item_edited_by_hand_is_named() {
    let item = json!({"pk": {"S": "p"}, "sk": {"S": "s"}, "n": {"N": "1.5"}});
    let (_service, table) = scripted([ok(json!({"Item": item})), ok(json!({"Attributes": item}))]).await;
    assert_says(table.get(&key(), Strong).await.unwrap_err(), &["\"n\" of item p s is not a 64-bit integer"]);
    let landed = table.update(&key(), Update::default().increase("n", 1), Absent).await;
    assert!(matches!(landed, Err(TableError::Unknown(_))), "{landed:?}");
}

#[tokio::test]
async fn errors_of_setup_say_what_to_fix() {
    let (service, table) = scripted([error(400, "AccessDeniedException")]).await;
    assert_says(table.get(&key(), Strong).await.unwrap_err(), &["GetItem on table log", "IAM policy"]);

    let nobody = provide_credentials_fn(|| async { Err(CredentialsError::not_loaded("none here")) });
    let config = service.config().into_builder().credentials_provider(SharedCredentialsProvider::new(nobody)).build();
    let error = DynamoTable::new(&config, "log").get(&key(), Strong).await.unwrap_err();
    assert_says(error, &["refused", "no AWS credentials", "AWS_PROFILE"]);

    let config = service.config().into_builder().region(None).build();
    assert_says(DynamoTable::new(&config, "log").get(&key(), Strong).await.unwrap_err(), &["set AWS_REGION"]);
    assert_eq!(service.calls(), 1);
}
