//! Tokens: one grant of a key, until a time, in a form that may go in a URL.
//!
//! ```text
//! wadi1. base64url( "KEY GRANT EXPIRY" ) . base64url( HMAC-SHA-256 of all before that dot )
//! ```
//!
//! The key's stored hash signs it. So nothing is stored for a token, and it ends when its key does.

use base64_simd::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use http::request::Parts;
use sha2::Sha256;
use wadi_api::key::{NewKey, NewToken, Token};
use wadi_api::{Code, Error, Result, limits};

use super::grant::{Action, Grant};
use super::{Caller, KeyStore};

/// The query parameter. Only a route that lists it takes a token.
pub(crate) const TOKEN: &str = "token";
const PREFIX: &str = "wadi1.";

fn mac(signer: &[u8; 32], signed: &str) -> Hmac<Sha256> {
    Hmac::<Sha256>::new_from_slice(signer).expect("HMAC takes a key of any length").chain_update(signed)
}

impl Caller {
    pub fn make_token(&self, new: &NewToken, now_ms: i64) -> Result<Token> {
        let grant = Grant::parse(&new.allow).ok();
        if !grant.is_some_and(|it| matches!(it.action, Action::Produce | Action::Consume) && !it.pattern.contains('*'))
        {
            return Err(Error::invalid("a token's allow must be produce:TOPIC or consume:TOPIC, for just one topic"));
        }
        let mut as_key = NewKey::new("", [&new.allow]);
        as_key.expires_ms = Some(new.expires_ms);
        self.require_to_grant(&as_key)?;
        if !(now_ms + 1..=limits::TIMESTAMP_MAX).contains(&new.expires_ms) {
            return Err(Error::invalid("expires_ms must be a time to come, in milliseconds since the epoch"));
        }
        let signer = self.signer.ok_or_else(|| {
            let detail = "a token stands for an API key, and this deployment checks none; `wadi dev` does with \
                          --admin-key, and a stack with AccessMode=keys";
            Error::new(Code::Conflict, detail)
        })?;
        let claims = format!("{} {} {}", self.key_name().unwrap_or(""), new.allow, new.expires_ms);
        let signed = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode_to_string(claims));
        let signature = URL_SAFE_NO_PAD.encode_to_string(mac(&signer, &signed).finalize().into_bytes());
        let mut token = Token::default();
        (token.token, token.expires_ms) = (format!("{signed}.{signature}"), new.expires_ms);
        Ok(token)
    }
}

pub(super) fn presented(head: &Parts) -> Option<String> {
    form_urlencoded::parse(head.uri.query()?.as_bytes()).find(|(name, _)| name == TOKEN).map(|(_, token)| token.into())
}

struct Claims<'a> {
    /// Empty for the host's admin key.
    key: String,
    grant: Grant,
    expires_ms: i64,
    signed: &'a str,
    signature: Vec<u8>,
}

fn parse(token: &str) -> Option<Claims<'_>> {
    let (signed, signature) = token.rsplit_once('.')?;
    let claims = String::from_utf8(URL_SAFE_NO_PAD.decode_to_vec(signed.strip_prefix(PREFIX)?).ok()?).ok()?;
    let [key, grant, expires_ms] = claims.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
    let (grant, signature) = (Grant::parse(grant).ok()?, URL_SAFE_NO_PAD.decode_to_vec(signature).ok()?);
    Some(Claims { key: key.into(), grant, expires_ms: expires_ms.parse().ok()?, signed, signature })
}

pub(super) async fn verify(keys: &KeyStore, admin: Option<[u8; 32]>, token: &str) -> Result<Caller> {
    let refuse = |detail: &str| Error::new(Code::Unauthenticated, detail);
    let claims =
        parse(token).ok_or_else(|| refuse("token must come from `wadi key token`; a key never goes in a URL"))?;
    if claims.expires_ms <= keys.env.now_ms() {
        return Err(refuse("the token has expired"));
    }
    let fits = |signer: &[u8; 32]| mac(signer, claims.signed).verify_slice(&claims.signature).is_ok();
    let caller = match admin.filter(|admin| claims.key.is_empty() && fits(admin)) {
        Some(admin) => Caller::admin(admin),
        None => Caller::with_key(keys.find(&claims.key, fits).await?),
    };
    Ok(caller.limited_to(claims.grant))
}
