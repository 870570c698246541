//! What was released keeps working. The records are in `tests/released`.

use crate::harness::Dev;

#[path = "../../../../tests/released/surface/mod.rs"]
mod surface;

/// Included as text, so that neither rustfmt nor a newer lint asks for an edit.
#[allow(deprecated, clippy::all, reason = "the program is never edited")]
mod program_44bbe66 {
    use axum::http;

    include!("../../../../tests/released/44bbe66/program.rs");
}

#[tokio::test]
async fn a_program_written_against_44bbe66_runs() {
    let key = "the-administrators-key";
    let dev = Dev::with(&["--admin-key", key]);
    program_44bbe66::spawn(dev.url.clone(), key.into()).await.unwrap().unwrap();
}
