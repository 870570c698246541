use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use wadi_api::trigger::{EventShape, Target};
use wadi_api::{Header, Record};
use wadi_groups::trigger::{AllowedTargets, Reply};
use wadi_targets::{HttpClient, HttpError, Targets};

use crate::support::{Server, answer, converse, records, send, told, trigger};

fn targets() -> Targets {
    Targets::lazy(&AllowedTargets::any())
}

async fn reply_to(targets: &Targets, answer: String) -> Reply {
    let url = Server::always(answer).await.url() + "/hook?v=1&token=hunter%2B2222";
    send(targets, &trigger(Target::url(url)), &records(5..8)).await
}

#[tokio::test]
async fn a_delivery_has_either_shape_and_is_signed() {
    let (server, targets) = (Server::always(answer(200, &[], "thanks")).await, targets());
    let mut trigger = trigger(Target::url(server.url() + "/hook?a=b"));
    let headers = vec![Header { key: "h".into(), value: Some("é".into()) }];
    let first = Record { offset: 5, timestamp: 9, key: Some("k".into()), value: Some("[1]".into()), headers };
    let records = [first, Record { offset: 7, ..Record::default() }];
    assert_eq!(send(&targets, &trigger, &records).await, Reply::Accepted);
    trigger.config.event = EventShape::Msk;
    assert_eq!(send(&targets, &trigger, &records).await, Reply::Accepted);

    let [wadi, msk] = &server.seen()[..] else { panic!("there should be two requests") };
    let expected = concat!(
        r#"{"trigger":"ship","records":[{"topic":"orders","partition":3,"offset":5,"timestamp":9,"key":"k","value":[1],"#,
        r#""headers":[{"key":"h","value":"é"}]},{"topic":"orders","partition":3,"offset":7,"timestamp":0,"key":null,"#,
        r#""value":null,"headers":[]}]}"#
    );
    assert_eq!((&*wadi.line, str::from_utf8(&wadi.body).unwrap()), ("POST /hook?a=b HTTP/1.1", expected));
    // The signature is from Python's hmac.
    let signed = ["id", "timestamp", "signature"].map(|name| &wadi.headers[&format!("webhook-{name}")]);
    assert_eq!(signed, ["msg_1", "1700000000", "v1,NFNkAbwPFuZ0ZZ6QcZicy2kScUWlpN+IpDIsutMCE+E="]);
    let expected = json!({
        "eventSource": "aws:kafka",
        "eventSourceArn": "arn:aws:kafka:::cluster/wadi/ship",
        "bootstrapServers": "wadi.invalid:9092",
        "records": { "orders-3": [
            { "topic": "orders", "partition": 3, "offset": 5, "timestamp": 9, "timestampType": "CREATE_TIME",
              "key": "aw==", "value": "WzFd", "headers": [{ "h": [-61, -87] }] },
            { "topic": "orders", "partition": 3, "offset": 7, "timestamp": 0, "timestampType": "CREATE_TIME",
              "headers": [] },
        ] },
    });
    assert_eq!(msk.json(), expected);
}

#[tokio::test]
async fn a_success_can_list_failures_and_accepts_nothing_that_it_might_have_listed() {
    let listing = |identifier: &str| format!(r#"{{"batchItemFailures": [{{"itemIdentifier": {identifier}}}]}}"#);
    let (targets, padding) = (targets(), "x".repeat(2 << 20));
    for (body, expected) in [
        (String::new(), "accepted"),
        (r#"{"batchItemFailures": []}"#.into(), "accepted"),
        (r#"{"batchItemFailures": null}"#.into(), "accepted"),
        (r#"{"echo": "batchItemFailures"}"#.into(), "accepted"),
        (format!("<p>{padding}"), "accepted"),
        (listing("6"), "[6]"),
        (format!("\u{feff} {}", listing(r#""6""#)), "[6]"),
        (listing(r#"{"partition": "orders-3", "offset": 7}"#), "[7]"),
        (listing(r#"{"partition": "orders-4", "offset": 7}"#), "failed"),
        (listing("8"), "failed"),
        (listing("-1"), "failed"),
        (listing("null"), "failed"),
        (listing(r#""six""#), "failed"),
        (listing("6")[..30].into(), "failed"),
        (json!(listing("6")).to_string(), "failed"),
        (r#"{"batchItemFailures": [6]}"#.into(), "failed"),
        (format!(r#"{{"a": "{padding}", {}"#, &listing("6")[1..]), "failed"),
    ] {
        assert_eq!(told(&reply_to(&targets, answer(200, &[], &body)).await).0, expected, "{body:.80}");
    }
}

#[tokio::test]
async fn a_status_says_whether_a_record_may_be_to_blame() {
    let (targets, elsewhere) = (targets(), Server::always(answer(200, &[], "")).await);
    let location = format!("location: {}", elsewhere.url());
    for status in [301, 307, 401, 403, 404, 405, 429, 503] {
        assert_eq!(told(&reply_to(&targets, answer(status, &[&location], "")).await).0, "unavailable", "{status}");
    }
    assert!(elsewhere.seen().is_empty());
    for status in [400, 413, 422, 500, 502] {
        let reply = reply_to(&targets, answer(status, &[], "no\n  good")).await;
        assert_eq!(told(&reply), ("failed".into(), &*format!("the webhook answered {status}: no good")));
    }
}

#[tokio::test]
async fn retry_after_is_seconds_or_a_date() {
    let targets = targets();
    for (header, expected) in [
        ("7", 7_000),
        ("Tue, 14 Nov 2023 22:14:20 GMT", 60_000),
        ("Tue, 14 Nov 2023 22:00:00 GMT", 0),
        ("18446744073709551615", u64::MAX),
        ("soon", 0),
    ] {
        let reply = reply_to(&targets, answer(429, &[&format!("retry-after: {header}")], "")).await;
        assert!(matches!(&reply, Reply::Unavailable(failure) if failure.retry_after_ms == expected), "{reply:?}");
    }
}

#[tokio::test]
async fn an_error_page_that_quotes_a_secret_is_left_out() {
    let targets = targets();
    for page in ["Cannot POST /hook?v=1&amp;token=hunter%2B2222", "bad token hunter+2222", "MDEyMzQ1Njc4OWFiY2RlZg=="] {
        assert_eq!(told(&reply_to(&targets, answer(500, &[], page)).await).1, "the webhook answered 500");
    }
}

#[tokio::test]
async fn no_record_is_blamed_for_a_connection_that_cannot_be_made() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (silent, targets) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), targets());
    for address in [closed.local_addr().unwrap(), silent.local_addr().unwrap()] {
        let mut trigger = trigger(Target::url(format!("https://{address}/?token=hunter")));
        trigger.config.timeout_ms = 100;
        let reply = send(&targets, &trigger, &records(0..1)).await;
        let (kind, reason) = told(&reply);
        assert!(
            kind == "unavailable" && reason.starts_with("cannot connect") && !reason.contains("hunter"),
            "{reason}"
        );
    }
}

#[tokio::test]
async fn a_closed_kept_alive_connection_costs_no_attempt_but_a_crash_does() {
    let (targets, records) = (targets(), records(0..1));
    let server = Server::start(|_, earlier| if earlier == 0 { answer(200, &[], "") } else { String::new() }).await;
    for _ in 0..4 {
        assert_eq!(send(&targets, &trigger(Target::url(server.url())), &records).await, Reply::Accepted);
    }
    assert!(server.seen().len() > 4, "no connection was used again");
    assert_eq!(told(&reply_to(&targets, String::new()).await).0, "failed");
}

#[tokio::test]
async fn a_private_address_is_not_reached_by_name_or_by_number() {
    let (server, guarded) = (Server::always(answer(200, &[], "")).await, Targets::lazy(&AllowedTargets::default()));
    let at = |host: &str| trigger(Target::url(format!("http://{host}:{}", server.port)));
    for host in ["localhost", "127.0.0.1", "2130706433"] {
        let reply = send(&guarded, &at(host), &records(0..1)).await;
        assert!(matches!(&reply, Reply::Unavailable(it) if it.reason.contains("no public address")), "{reply:?}");
    }
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (certificate, key) = (made.cert.der().clone(), made.signing_key.serialize_der().try_into().unwrap());
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            if let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
                converse(stream, |seen, _| answer(200, &[], &seen.line)).await;
            }
        }
    });
    let put = async |roots| {
        let request = http::Request::put(&url).body("1".into()).unwrap();
        HttpClient::trusting(roots, true).send(request, Duration::from_secs(60)).await
    };
    let mut roots = RootCertStore::empty();
    assert!(matches!(put(roots.clone()).await, Err(HttpError::NotConnected(cause)) if cause.contains("certificate")));
    roots.add(certificate).unwrap();
    assert_eq!(put(roots).await.unwrap().body, b"PUT / HTTP/1.1");
}

#[tokio::test]
async fn bytes_that_look_like_json_are_not_embedded() {
    let server = Server::always(answer(200, &[], "")).await;
    let headers = vec![Header { key: "content-type".into(), value: Some("application/octet-stream".into()) }];
    let record = Record { value: Some("1.0".into()), headers, ..Record::default() };
    send(&targets(), &trigger(Target::url(server.url())), &[record]).await;
    assert_eq!(server.seen()[0].json()["records"][0]["value_base64"], "MS4w");
}
