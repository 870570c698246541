//! The one place that builds the stores and the [`Log`], whatever process hosts them.

use std::sync::Arc;

use wadi_api::Result;
use wadi_aws::{DynamoTable, S3Store, SdkConfig};
use wadi_core::env::{Env, Metrics, SystemClock};
use wadi_core::store::{Hedged, ObjectStore, Quorum, Table};
use wadi_core::{Deployment, Log, Options};

#[derive(Clone, Copy)]
pub enum Store<'a> {
    /// An S3 bucket or a DynamoDB table, by name.
    Aws(&'a SdkConfig, &'a str),
    /// Made if it is missing, and locked against other processes.
    #[cfg(feature = "embedded")]
    Directory(&'a std::path::Path),
}

pub struct Host<'a> {
    pub objects: Store<'a>,
    pub table: Store<'a>,
    /// None, or a bucket in each of several zones.
    pub express: Vec<Store<'a>>,
    pub metrics: Arc<dyn Metrics>,
}

impl Store<'_> {
    fn objects(self) -> Result<Arc<dyn ObjectStore>> {
        Ok(match self {
            Self::Aws(aws, bucket) => Arc::new(S3Store::new(aws, bucket)),
            #[cfg(feature = "embedded")]
            Self::Directory(path) => Arc::new(wadi_embedded::FileStore::open(path).map_err(cannot_open)?),
        })
    }

    fn table(self) -> Result<Arc<dyn Table>> {
        Ok(match self {
            Self::Aws(aws, table) => Arc::new(DynamoTable::new(aws, table)),
            #[cfg(feature = "embedded")]
            Self::Directory(path) => Arc::new(wadi_embedded::RedbTable::open(path).map_err(cannot_open)?),
        })
    }

    fn is_aws(self) -> bool {
        matches!(self, Self::Aws(..))
    }
}

#[cfg(feature = "embedded")]
fn cannot_open(error: wadi_embedded::OpenError) -> wadi_api::Error {
    wadi_api::Error::new(wadi_api::Code::Internal, error.to_string())
}

impl Host<'_> {
    /// Calls no service. Until [`Log::deployment`] has answered, nothing says that `options` suit the stores.
    pub fn open(&self, options: Options) -> Result<Log> {
        let mut objects = self.objects.objects()?;
        if self.objects.is_aws() {
            objects = Arc::new(Hedged::new(objects, Arc::new(SystemClock)));
        }
        let mut env = Env { metrics: self.metrics.clone(), ..Env::system(objects, self.table.table()?) };
        if !self.express.is_empty() {
            let zones = self.express.iter().map(|zone| zone.objects()).collect::<Result<_>>()?;
            env.express = Some(Arc::new(Quorum::new(zones, env.clock.clone())));
        } else if !self.table.is_aws() {
            // A local deployment has no zones, so its express tier is a folder of the one store.
            env.express = Some(env.objects.clone());
        }
        Ok(Log::new(env, options))
    }

    /// Takes the grace period that the stores have, and that of `options` only if they have none.
    pub async fn join(&self, options: Options) -> Result<Log> {
        let env = self.open(options)?.env().clone();
        let grace_ms = Deployment::read(&env).await?.grace_ms.unwrap_or(options.grace_ms);
        Ok(Log::new(env, Options { grace_ms, ..options }))
    }

    /// For a process that will write and maintain. It chooses the grace period only for a table that it has locked.
    ///
    /// Others may be using a DynamoDB table, and if that has no grace period stored, they go by the default.
    pub async fn start(&self, options: Options) -> Result<Log> {
        let log = if self.table.is_aws() {
            self.join(Options { grace_ms: Options::default().grace_ms, ..options }).await?
        } else {
            let log = self.open(options)?;
            Deployment::read(log.env()).await?;
            Deployment::replace_grace(log.env(), options.grace_ms).await?;
            log
        };
        log.confirm_pairing().await.map(|()| log)
    }
}
