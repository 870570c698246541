//! Webhooks, signed by the Standard Webhooks scheme.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use http::Request;
use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use percent_encoding::percent_decode_str;
use sha2::Sha256;
use wadi_api::json::to_base64;
use wadi_groups::trigger::{Delivery, Failure, Reply};

use crate::{HttpClient, HttpError, HttpReply, event, reply};

/// A shorter word of a query, such as the `1` of `v=1`, is taken for no secret.
const SECRET_CHARS: usize = 4;

pub async fn send(http: &HttpClient, url: &str, delivery: Delivery<'_>, connect_time: Duration) -> Reply {
    let Delivery { trigger, id, time_ms, .. } = delivery;
    let (body, seconds) = (event::write(delivery, trigger.config.format), time_ms / 1000);
    let mac = Hmac::<Sha256>::new_from_slice(&trigger.secret).expect("HMAC takes a key of any length");
    let signature = mac.chain_update(format!("{id}.{seconds}.")).chain_update(&body).finalize().into_bytes();
    let request = Request::post(url)
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("wadi/", env!("CARGO_PKG_VERSION")))
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", format!("v1,{}", to_base64(&signature)))
        .body(body.into());
    let Ok(request) = request else { return Reply::Unavailable(Failure::new("the webhook's URL is not valid")) };

    let HttpReply { status, headers, body, is_whole } = match http.send(request, connect_time).await {
        Ok(answer) => answer,
        Err(error @ HttpError::NotConnected(_)) => return Reply::Unavailable(Failure::new(error.to_string())),
        Err(error @ HttpError::NoAnswer(_)) => return Reply::Failed(Failure::new(error.to_string())),
    };
    let retry_after_ms = reply::retry_after_ms(headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()), time_ms);
    if status.is_success() {
        return reply::of_success(delivery, &body, is_whole, retry_after_ms);
    }
    let mut reason = format!("the webhook answered {}", status.as_u16());
    if status.is_redirection() {
        reason += ", and redirects are not followed";
    } else if !quotes_a_secret(&body, url, &trigger.secret) {
        reason = reply::with_excerpt(&reason, &body);
    }
    let kind = if reply::is_unavailable(status.as_u16()) { Reply::Unavailable } else { Reply::Failed };
    kind(Failure { reason, retry_after_ms })
}

/// Error pages often quote the request. This goes word by word, since they escape it in many ways.
fn quotes_a_secret(body: &[u8], url: &str, secret: &[u8]) -> bool {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let values: Vec<_> = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value)).collect();
    let values = values.join(" ");
    let secrets = format!("{values} {} {}", percent_decode_str(&values).decode_utf8_lossy(), to_base64(secret));
    let body = String::from_utf8_lossy(body);
    let mut words = secrets.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() >= SECRET_CHARS);
    !query.is_empty() && body.contains(query) || words.any(|word| body.contains(word))
}
