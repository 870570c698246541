//! The open database. After one I/O error redb refuses everything, reads too, until it is opened again.

use std::time::{Duration, Instant};

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use redb::{Database, DatabaseError};
use wadi_core::store::TableError;

use crate::health::Health;

/// Opening reads the whole file and holds up readers, so after a failure writes are refused for a while.
pub const REST: Duration = Duration::from_millis(500);
const RESTS_PER_OPENING: u32 = 4;

type Open = Box<dyn Fn() -> Result<Database, DatabaseError> + Send + Sync>;

pub struct TableFile {
    open: Open,
    /// Or why it is closed.
    database: RwLock<Result<Database, String>>,
    /// Until when writes are refused, and why.
    resting: Mutex<Option<(Instant, String)>>,
    health: Health,
}

impl TableFile {
    pub fn open(open: Open, health: Health) -> Result<Self, DatabaseError> {
        Ok(Self { database: RwLock::new(Ok(open()?)), open, resting: Mutex::default(), health })
    }

    pub fn database(&self) -> Result<MappedRwLockReadGuard<'_, Database>, TableError> {
        RwLockReadGuard::try_map_or_err(self.database.read(), |database| database.as_ref().map_err(Clone::clone))
            .map_err(|(_, cause)| TableError::Unknown(cause))
    }

    /// For the one writer. Any failure of `work` is taken for one of the file.
    pub fn write<T>(&self, work: impl FnOnce(&Database) -> Result<T, TableError>) -> Result<T, TableError> {
        self.recover()?;
        let done = work(&*self.database()?);
        if let Err(TableError::Unknown(cause)) = &done {
            tracing::warn!(cause, "the table cannot write");
            self.health.note_failure(cause);
            self.reopen(cause);
        }
        done
    }

    /// For the one writer. Opens a closed file, once the rest after a failure is over.
    pub fn recover(&self) -> Result<(), TableError> {
        self.check_rested()?;
        let closed = self.database.read().as_ref().err().cloned();
        if let Some(cause) = closed {
            self.reopen(&cause);
            self.resting.lock().take_if(|_| self.database.read().is_ok());
        }
        self.database().map(drop)
    }

    pub async fn check_writable(&self) -> Result<(), TableError> {
        self.check_rested()?;
        self.database().map(drop)?;
        self.health.check().await.map_err(TableError::Unknown)
    }

    fn check_rested(&self) -> Result<(), TableError> {
        match &*self.resting.lock() {
            Some((until, cause)) if Instant::now() < *until => Err(TableError::Unknown(cause.clone())),
            _ => Ok(()),
        }
    }

    fn reopen(&self, cause: &str) {
        let (mut database, started) = (self.database.write(), Instant::now());
        // The old one must let go of the file first.
        *database = Err(cause.into());
        *database = (self.open)().map_err(|error| format!("cannot open its file again: {error}"));
        drop(database);
        let rest = REST.max(started.elapsed() * RESTS_PER_OPENING);
        *self.resting.lock() = Some((Instant::now() + rest, cause.into()));
    }
}
