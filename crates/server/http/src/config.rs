//! What a host tells the routers.

use serde::Serialize;

/// Who may call. It is not `Debug`, since it can hold a secret.
#[derive(Clone)]
pub enum Access {
    /// Anyone who gets this far: IAM stands in front.
    Open,
    /// Callers with a key from the table.
    Keys,
    /// The same, and this secret, which may do everything.
    KeysAndAdmin(String),
    /// Programs on this machine, but no web page from elsewhere. The host must listen on loopback only.
    Local,
}

/// The functions' URLs. One that is left out is given as the address that the caller used.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Endpoints {
    pub admin: Option<String>,
    pub produce: Option<String>,
    pub fetch: Option<String>,
    pub groups: Option<String>,
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub access: Access,
    pub endpoints: Endpoints,
    /// Origins whose pages may call, or `*`. Leave it empty where the platform answers CORS itself.
    pub cors_origins: Vec<String>,
    /// Whether the host passes bodies on as they come. A buffered Function URL does not.
    pub streaming: bool,
}

impl Config {
    /// For a host that buffers, with no CORS and every function at one address.
    pub fn new(access: Access) -> Self {
        Self { access, endpoints: Endpoints::default(), cors_origins: Vec::new(), streaming: false }
    }
}

/// A request extension: the host's own id for the request. Without it, a random one is made.
#[derive(Clone, Debug)]
pub struct RequestId(pub String);

/// A request extension: the ARN that IAM authenticated.
#[derive(Clone, Debug)]
pub struct IamCaller(pub String);

impl IamCaller {
    /// The ARN without a role's session name, which can differ between a request and its repeat.
    pub(crate) fn principal(&self) -> &str {
        match self.0.rsplit_once('/') {
            Some((role, _session)) if role.contains(":assumed-role/") => role,
            _ => &self.0,
        }
    }
}
