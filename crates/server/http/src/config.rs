//! What a host tells the routers.

use std::sync::Arc;

use serde::Serialize;
use wadi_groups::trigger::AllowedTargets;
use wadi_intake::Intake;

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
    /// Takes async writes. Without it they are ordinary ones.
    pub intake: Option<Arc<dyn Intake>>,
    /// About how much memory the bodies of requests and replies may take together. Past it, the answer is 429.
    pub body_memory: Option<usize>,
    /// Where new triggers may deliver. The default is nowhere.
    pub trigger_targets: AllowedTargets,
}

impl Config {
    /// For a host that buffers, with no CORS and every function at one address.
    pub fn new(access: Access) -> Self {
        let (endpoints, cors_origins, trigger_targets) = Default::default();
        Self { access, endpoints, cors_origins, streaming: false, intake: None, body_memory: None, trigger_targets }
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
