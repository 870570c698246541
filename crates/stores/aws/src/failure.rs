//! What an SDK error means, and what to do about it.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::create_session::CreateSessionError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Took no effect, and may succeed later.
    Throttled,
    /// Took no effect, and would fail again.
    Refused,
    /// May have taken effect.
    Unknown,
}

#[derive(Debug)]
pub struct Failure {
    pub kind: Kind,
    /// The service's error code, or empty.
    pub code: String,
    pub message: String,
}

const CREDENTIALS: &str = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
const NETWORK: &str = "check the network, any VPC endpoint and AWS_ENDPOINT_URL";
/// The SDK has no type for this error.
const NO_REGION: [&str; 3] = ["Missing Region", "A region must be set", "missing signing region"];

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, code: String::new(), message: message.into() }
    }

    pub fn timed_out(limit: Duration) -> Self {
        Self::new(Kind::Unknown, format!("no reply within {} s; if this lasts, {NETWORK}", limit.as_secs()))
    }

    pub fn from_service(code: &str, message: &str, status: u16) -> Self {
        let (kind, advice) = match code {
            "SlowDown"
            | "RequestThrottled"
            | "ThrottlingException"
            | "ProvisionedThroughputExceededException"
            | "RequestLimitExceeded" => (Kind::Throttled, ""),
            "NoSuchBucket" | "ResourceNotFoundException" | "AWS.SimpleQueueService.NonExistentQueue" => {
                (Kind::Refused, "create it, or check its name, the account and AWS_REGION")
            }
            "AccessDenied" | "AccessDeniedException" => {
                (Kind::Refused, "allow this in the caller's IAM policy (S3 also needs s3:ListBucket to read)")
            }
            "PermanentRedirect" | "AuthorizationHeaderMalformed" => (Kind::Refused, "set AWS_REGION to its Region"),
            "InvalidAccessKeyId" | "SignatureDoesNotMatch" => (Kind::Refused, "check the AWS credentials"),
            // These can pass: credentials are renewed, and a request signed before a freeze is signed again.
            "ExpiredToken" | "ExpiredTokenException" | "UnrecognizedClientException" => {
                (Kind::Unknown, "check or renew the AWS credentials")
            }
            "RequestTimeTooSkewed" | "InvalidSignatureException" => {
                (Kind::Unknown, "check this machine's clock and the AWS credentials")
            }
            "RequestTimeout" | "BadDigest" | "IncompleteBody" | "OperationAborted" => (Kind::Unknown, ""),
            "ValidationException" | "SerializationException" | "MissingAuthenticationTokenException" => {
                (Kind::Refused, "")
            }
            "NoSuchKey" | "InvalidRange" | "KeyTooLongError" | "InvalidBucketName" => (Kind::Refused, ""),
            // Only a known code proves that a write did not land.
            _ => (Kind::Unknown, ""),
        };
        let name = if code.is_empty() { format!("HTTP {status}") } else { code.into() };
        let parts = [&name, message.trim_end_matches('.'), advice];
        let message = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
        Self { kind, code: code.into(), message }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

/// An error with its causes, on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E, HttpResponse>> for Failure {
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        if let SdkError::ServiceError(service) = &error {
            let (error, status) = (service.err(), service.raw().status().as_u16());
            let code = error.code().unwrap_or_default();
            let message = error.message().map(String::from);
            let unexplained = || if code.is_empty() { describe(error) } else { String::new() };
            return Self::from_service(code, &message.unwrap_or_else(unexplained), status);
        }
        // A directory bucket's session is opened while signing, so its error arrives as a cause.
        if let Some(session) = causes(&error).find_map(|cause| cause.downcast_ref::<CreateSessionError>())
            && let Some(code) = session.code()
        {
            let failure = Self::from_service(code, session.message().unwrap_or_default(), 0);
            return Self { message: format!("s3express:CreateSession: {}", failure.message), ..failure };
        }
        let text = describe(&error);
        match causes(&error).find_map(|cause| cause.downcast_ref()) {
            Some(CredentialsError::CredentialsNotLoaded(_)) => {
                Self::new(Kind::Refused, format!("no AWS credentials were found: {CREDENTIALS}"))
            }
            Some(_) => Self::new(Kind::Unknown, format!("{text}: log in again, or {CREDENTIALS}")),
            None if NO_REGION.iter().any(|phrase| text.contains(phrase)) => {
                Self::new(Kind::Refused, "no AWS Region is configured: set AWS_REGION")
            }
            None if matches!(error, SdkError::ConstructionFailure(_)) => Self::new(Kind::Refused, text),
            None => Self::new(Kind::Unknown, format!("{text}; if this lasts, {NETWORK}")),
        }
    }
}

/// Gives up on one attempt after `limit`, which also closes its connection.
pub async fn within<T, E: Into<Failure>>(
    limit: Duration,
    attempt: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    tokio::time::timeout(limit, attempt).await.map_err(|_| Failure::timed_out(limit))?.map_err(Into::into)
}
