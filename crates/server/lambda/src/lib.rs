//! Start-up shared by the Lambda functions.
//!
//! A function's `main` either calls [`serve`] with its routes, or gives an [`Instance`] a handler of events.
//! The same binary serves one request at a time on ordinary Lambda, and many on Managed Instances.

mod config;
mod instance;
mod invocation;
mod logs;
mod metrics;
mod respond;
mod url;

pub use config::{optional, required};
pub use instance::Instance;
pub use lambda_runtime::Error;
pub use url::{serve, serve_with};
