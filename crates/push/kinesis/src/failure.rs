//! What an SDK error means, in the codes of `wadi_fanout::stream`.

use std::iter::successors;

use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use wadi_api::{Code, Error};

use crate::Kinesis;

const NO_REGION: [&str; 3] = ["Missing Region", "A region must be set", "missing signing region"];

impl Kinesis {
    pub(crate) fn failed<E, R>(&self, action: &str, error: &SdkError<E, R>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        R: std::fmt::Debug + 'static,
    {
        if let Some(code) = error.code() {
            return self.refused(action, code, error.message().unwrap_or_default());
        }
        let causes = successors(Some(error as &dyn std::error::Error), |error| error.source());
        let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        // The SDK has no types for these two.
        let (code, why) = if NO_REGION.iter().any(|words| text.contains(words)) {
            (Code::Invalid, "no AWS Region is configured: set AWS_REGION".into())
        } else if text.contains("no providers in chain") || text.contains("no credentials found in chain") {
            (Code::Unauthenticated, "no AWS credentials were found".into())
        } else if matches!(error, SdkError::ConstructionFailure(_)) || text.contains("Invalid ARN") {
            (Code::Invalid, text)
        } else {
            // An exception inside an event stream can come with its name in the text alone.
            let named =
                ["ResourceInUseException", "ResourceNotFoundException"].into_iter().find(|name| text.contains(name));
            (named.map_or(Code::Unavailable, meaning), text)
        };
        Error::new(code, format!("{action} on Kinesis stream {:?} failed: {why}", self.name))
    }

    pub(crate) fn refused(&self, action: &str, code: &str, message: &str) -> Error {
        Error::new(meaning(code), format!("{action} on Kinesis stream {:?} failed: {code}: {message}", self.name))
    }
}

fn meaning(code: &str) -> Code {
    match code {
        "ProvisionedThroughputExceededException"
        | "LimitExceededException"
        | "ThrottlingException"
        | "KMSThrottlingException" => Code::Overloaded,
        "ResourceInUseException" => Code::Conflict,
        "ResourceNotFoundException" => Code::NotFound,
        "AccessDeniedException" | "AccessDenied" => Code::Forbidden,
        "UnrecognizedClientException" | "MissingAuthenticationTokenException" => Code::Unauthenticated,
        "InvalidArgumentException" | "ValidationException" => Code::Invalid,
        _ if code.starts_with("KMS") => Code::Forbidden,
        // Expired credentials, signatures and page tokens are here too: the next attempt has new ones.
        _ => Code::Unavailable,
    }
}
