//! API keys and tokens, as they travel over HTTP.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewKey {
    pub name: String,
    /// Grants such as `produce:orders-*`.
    pub allow: Vec<String>,
    /// Milliseconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_ms: Option<i64>,
}

impl NewKey {
    pub fn new(name: impl Into<String>, allow: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.into(), allow: allow.into_iter().map(Into::into).collect(), expires_ms: None }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ApiKey {
    pub name: String,
    pub allow: Vec<String>,
    pub created_ms: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_ms: Option<i64>,
    /// The secret, which is given only when the key is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

impl ApiKey {
    #[doc(hidden)]
    pub fn new(name: &str, allow: Vec<String>, created_ms: i64, expires_ms: Option<i64>, key: Option<String>) -> Self {
        Self { name: name.into(), allow, created_ms, expires_ms, key }
    }
}

impl std::fmt::Debug for ApiKey {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("ApiKey").field("name", &self.name).field("allow", &self.allow).finish_non_exhaustive()
    }
}

/// The body of `POST /v1/tokens`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewToken {
    /// `produce:TOPIC`, for that topic's ingest route, or `consume:TOPIC`, for its events.
    pub allow: String,
    pub expires_ms: i64,
}

impl NewToken {
    pub fn new(allow: impl Into<String>, expires_ms: i64) -> Self {
        Self { allow: allow.into(), expires_ms }
    }
}

/// A credential for one route of one topic, which may go in a URL as `?token=`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Token {
    pub token: String,
    pub expires_ms: i64,
}

impl std::fmt::Debug for Token {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Token").field("expires_ms", &self.expires_ms).finish_non_exhaustive()
    }
}
