//! This crate has no code. Cargo compiles a dependency again whenever a command wants other
//! features of it, and the AWS SDK takes minutes. Every crate has this one as a dev-dependency,
//! so `cargo run`, `cargo test` and `cargo test -p X` all want the same features. A Lambda
//! function's build has no dev-dependencies, and stays small.
