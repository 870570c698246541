use std::sync::Arc;

use wadi_aws::S3Store;
use wadi_core::store::{ObjectError, ObjectStore, StoreError};

use crate::{Reply, Service, assert_says, reply};

fn error(status: u16, code: &str) -> Reply {
    reply(status, "", &format!("<Error><Code>{code}</Code><Message>why</Message></Error>"))
}

fn deleted(failures: &[(&str, &str)]) -> Reply {
    let errors = failures.iter().map(|(key, code)| format!("<Error><Key>{key}</Key><Code>{code}</Code></Error>"));
    reply(200, "", &format!("<DeleteResult>{}</DeleteResult>", errors.collect::<String>()))
}

async fn scripted(replies: impl IntoIterator<Item = Reply>) -> (Arc<Service>, S3Store) {
    let service = Service::start(replies).await;
    let store = S3Store::new(&service.config(), "logs");
    (service, store)
}

#[tokio::test]
async fn a_put_is_sent_once_and_carries_a_checksum() {
    let replies =
        [Reply::Silence, Reply::HangUp, error(500, "InternalError"), error(503, "SlowDown"), reply(200, "", "")];
    let (service, store) = scripted(replies).await;
    let put = || store.put("wal/1", "hello".into());
    let (unanswered, ()) = tokio::join!(put(), service.outwait());
    for outcome in [unanswered, put().await, put().await] {
        assert!(matches!(outcome, Err(ObjectError::Failed(_))), "{outcome:?}");
    }
    assert_eq!((put().await, put().await, service.calls()), (Err(ObjectError::Throttled), Ok(()), 5));
    let (head, body) = service.requests.lock()[4].clone();
    assert_says(head, &["put /logs/wal/1", "x-amz-checksum-crc32: nhcmhg=="]);
    assert_eq!(body, "hello");
}

#[tokio::test]
async fn a_download_that_breaks_off_or_fails_its_checksum_can_be_fetched_again() {
    let cut = Reply::Raw("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhel".into());
    let checksum = "x-amz-checksum-crc32: NhCmhg==\r\n";
    let (_service, store) = scripted([cut, reply(200, checksum, "jello"), reply(200, checksum, "hello")]).await;
    for _ in 0..2 {
        assert!(store.get("k", None).await.unwrap_err().is_transient());
    }
    assert_eq!(store.get("k", None).await, Ok("hello".into()));
}

#[tokio::test]
async fn a_whole_object_does_not_pass_for_a_range() {
    let (_service, store) = scripted([reply(200, "", "0123456789")]).await;
    assert_says(store.get("k", Some(2..4)).await.unwrap_err(), &["not the range"]);
}

#[tokio::test]
async fn only_no_such_key_means_not_found() {
    let replies = [error(404, "NoSuchKey"), error(404, "NoSuchBucket"), error(403, "AccessDenied")];
    let (service, store) = scripted(replies.into_iter().chain([reply(404, "", "a proxy's page")])).await;
    assert_eq!(store.get("k", None).await, Err(ObjectError::NotFound));
    assert_says(store.get("k", None).await.unwrap_err(), &["bucket logs", "create it"]);
    assert_says(store.get("k", None).await.unwrap_err(), &["s3:GetObject", "IAM policy", "s3:ListBucket"]);
    assert_eq!(service.calls(), 3);
    assert_says(store.get("k", None).await.unwrap_err(), &["HTTP 404"]);
}

#[tokio::test]
async fn keys_that_fail_inside_a_successful_delete_are_reported() {
    let keys = ["a".to_owned(), "b".to_owned()];
    let replies =
        [deleted(&[("b", "InternalError")]), deleted(&[("a", "NoSuchKey")]), deleted(&[("b", "AccessDenied")])];
    let (service, store) = scripted(replies).await;
    assert!(store.delete(&keys).await.unwrap_err().is_transient());
    assert_eq!((store.delete(&keys).await, service.calls()), (Ok(()), 2));
    assert_says(store.delete(&keys).await.unwrap_err(), &["1 of 2 objects remain", "\"b\"", "IAM policy"]);
}

#[tokio::test]
async fn a_cut_listing_never_looks_complete() {
    let cut = |rest: &str| {
        reply(200, "", &format!("<ListBucketResult><IsTruncated>true</IsTruncated>{rest}</ListBucketResult>"))
    };
    let (service, store) = scripted([
        cut("<NextContinuationToken>t1</NextContinuationToken>"),
        cut(""),
        reply(200, "", "<ListBucketResult>"),
    ])
    .await;
    let page = store.list("wal/", None).await.unwrap();
    assert_eq!((page.objects.len(), page.next.as_deref()), (0, Some("t1")));
    assert_says(store.list("wal/", page.next).await.unwrap_err(), &["cut short"]);
    assert_says(&service.requests.lock()[1].0, &["continuation-token=t1"]);
    assert!(store.list("wal/", None).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_named_endpoint_is_addressed_by_path() {
    let service = Service::start([reply(200, "", "x")]).await;
    let config = service.config().into_builder().endpoint_url(format!("http://localhost:{}", service.port)).build();
    S3Store::new(&config, "logs").get("k", None).await.unwrap();
    assert_says(&service.requests.lock()[0].0, &["get /logs/k", "host: localhost:"]);
}

#[tokio::test]
async fn a_directory_bucket_gets_one_session() {
    let session = "<CreateSessionResult><Credentials><SessionToken>zonal</SessionToken><AccessKeyId>a</AccessKeyId>\
        <SecretAccessKey>s</SecretAccessKey><Expiration>2200-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>";
    let service = Service::start([reply(200, "", session), reply(200, "", ""), reply(200, "", "x")]).await;
    let store = S3Store::new(&service.config(), "logs--use1-az4--x-s3");
    store.put("k", "x".into()).await.unwrap();
    assert_eq!(store.get("k", None).await, Ok("x".into()));
    let requests = service.requests.lock();
    assert_says(&requests[0].0, &["?session"]);
    assert_says(&requests[1].0, &["put ", "x-amz-s3session-token: zonal", "/s3express/aws4_request"]);
    assert_says(&requests[2].0, &["get ", "x-amz-s3session-token: zonal"]);
}

#[tokio::test]
async fn a_denied_session_names_its_permission() {
    let service = Service::start([error(403, "AccessDenied")]).await;
    let store = S3Store::new(&service.config(), "logs--use1-az4--x-s3");
    assert_says(store.put("k", "x".into()).await.unwrap_err(), &["s3express:CreateSession", "IAM policy"]);
}
