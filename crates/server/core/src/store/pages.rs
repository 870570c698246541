//! Listing objects.

use wadi_api::Result;

use super::{ObjectInfo, ObjectPage, ObjectStore};
use crate::env::Env;

impl Env {
    pub async fn list_objects(
        &self,
        store: &dyn ObjectStore,
        prefix: &str,
        token: Option<String>,
    ) -> Result<ObjectPage> {
        self.retry(|| store.list(prefix, token.clone())).await.map_err(|error| error.about(prefix))
    }
}

/// A listing from its start, a page at a time.
pub struct Pages<'a> {
    env: &'a Env,
    store: &'a dyn ObjectStore,
    prefix: &'a str,
    token: Option<String>,
    has_ended: bool,
}

impl<'a> Pages<'a> {
    pub fn new(env: &'a Env, store: &'a dyn ObjectStore, prefix: &'a str) -> Self {
        Self { env, store, prefix, token: None, has_ended: false }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<ObjectInfo>>> {
        if self.has_ended {
            return Ok(None);
        }
        let page = self.env.list_objects(self.store, self.prefix, self.token.clone()).await?;
        (self.has_ended, self.token) = (page.next.is_none(), page.next);
        Ok(Some(page.objects))
    }
}
