//! The table, in redb.
//!
//! Reads run on the caller's thread: they come from redb's cache and wait for the writer only while it opens the
//! file again after a failure.

mod file;
#[cfg(test)]
mod full_disk;
mod stored;
mod writer;

use std::fs::{self, File};
use std::ops::Bound;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use async_trait::async_trait;
use redb::{AccessGuard, Database, ReadOnlyTable, ReadableDatabase, ReadableTable, StorageError};
use tokio::sync::oneshot;
use wadi_core::store::rules::{self, PAGE_BYTES_MAX};
use wadi_core::store::{Action, Condition, Consistency, Item, Key, Page, Query, Table, TableError, Update};

use self::file::TableFile;
use self::stored::{EXPIRIES, ITEMS, StoredKey, failed};
use self::writer::{Outcome, QueuedWrite, Write};
use crate::directory::{self, OpenError, TABLE};
use crate::health::Health;

const CACHE_BYTES: usize = 64 << 20;

pub struct RedbTable {
    // Dropped in this order: the closed queue ends the writer, and the lock outlives the database.
    queue: mpsc::Sender<QueuedWrite>,
    _writer: Joined,
    file: Arc<TableFile>,
    _lock: File,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _already_reported = self.0.take().map(JoinHandle::join);
    }
}

impl RedbTable {
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        let dir = dir.as_ref();
        let lock = directory::claim(dir, "table")?;
        let path = dir.join(TABLE);
        if !path.try_exists().map_err(OpenError::at(&path))? {
            create(dir).map_err(OpenError::at(&path))?;
        }
        let absolute = std::path::absolute(&path).map_err(OpenError::at(&path))?;
        let health = Health::new(absolute.with_extension("probe"));
        let open = move || {
            // After a failed sync, Linux can keep pages that never reached the disk. The check must not see those.
            #[cfg(target_os = "linux")]
            if let Ok(file) = File::open(&absolute) {
                let _only_advice = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
            }
            Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(&absolute)
        };
        let file = TableFile::open(Box::new(open), health).map_err(OpenError::at(&path))?;
        Self::start(file, lock).map_err(OpenError::at(&path))
    }

    fn start(file: TableFile, lock: File) -> std::io::Result<Self> {
        let (file, (queue, jobs)) = (Arc::new(file), mpsc::channel());
        let shared = file.clone();
        let writer = thread::Builder::new().name("wadi-table".into()).spawn(move || writer::run(&shared, &jobs))?;
        Ok(Self { queue, _writer: Joined(Some(writer)), file, _lock: lock })
    }

    async fn write(&self, write: Write) -> Outcome {
        rules::check_actions(write.actions())?;
        let stopped = || TableError::Unknown("its writer has stopped: restart the process".into());
        let (reply, outcome) = oneshot::channel();
        self.queue.send((write, reply)).map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }

    async fn read<T>(&self, read: impl FnOnce(&Snapshot) -> Result<T, TableError>) -> Result<T, TableError> {
        // A caller that only reads would otherwise never let another task run.
        tokio::task::coop::consume_budget().await;
        let database = self.file.database()?;
        read(&database.begin_read().map_err(failed)?.open_table(ITEMS).map_err(failed)?)
    }
}

type Snapshot = ReadOnlyTable<StoredKey, &'static [u8]>;

/// Builds the file under another name, so that a crash cannot leave half of one.
fn create(dir: &Path) -> Result<(), redb::Error> {
    let draft = dir.join(format!("{TABLE}.tmp"));
    File::create(&draft)?;
    let database = Database::create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(ITEMS)?;
    transaction.open_table(EXPIRIES)?;
    transaction.commit()?;
    database.close()?;
    fs::rename(draft, dir.join(TABLE))?;
    Ok(directory::sync(dir)?)
}

type Entry<'a> = Result<(AccessGuard<'a, StoredKey>, AccessGuard<'a, &'static [u8]>), StorageError>;

fn page<'a>(entries: impl Iterator<Item = Entry<'a>>, limit: Option<usize>) -> Result<Page, TableError> {
    let (mut page, mut bytes) = (Page::default(), 0);
    for entry in entries {
        let (key, value) = entry.map_err(failed)?;
        let (pk, sk) = key.value();
        let key = Key::new(pk, sk);
        let item = stored::decode(&key, value.value())?;
        bytes += item.size(&key);
        page.next = (bytes >= PAGE_BYTES_MAX || limit == Some(page.items.len() + 1)).then(|| key.clone());
        page.items.push((key, item));
        if page.next.is_some() {
            break;
        }
    }
    Ok(page)
}

#[async_trait]
impl Table for RedbTable {
    async fn get(&self, key: &Key, _: Consistency) -> Result<Option<Item>, TableError> {
        rules::check_key(key)?;
        self.read(|items| stored::read(items, key)).await
    }

    async fn put(&self, key: &Key, item: Item, condition: Condition) -> Result<(), TableError> {
        self.write(Write::One(Action::Put(key.clone(), item, condition))).await.map(drop)
    }

    async fn update(&self, key: &Key, update: Update, condition: Condition) -> Result<Item, TableError> {
        self.write(Write::One(Action::Update(key.clone(), update, condition))).await.map(Option::unwrap_or_default)
    }

    async fn delete(&self, key: &Key, condition: Condition) -> Result<(), TableError> {
        self.write(Write::One(Action::Delete(key.clone(), condition))).await.map(drop)
    }

    async fn query(&self, query: &Query) -> Result<Page, TableError> {
        rules::check_query(query)?;
        let Some((start, end)) = rules::remaining(query) else { return Ok(Page::default()) };
        let range = (start.as_ref().map(stored::parts), end.as_ref().map(stored::parts));
        let read = |items: &Snapshot| {
            let entries = items.range(range).map_err(failed)?;
            if query.descending { page(entries.rev(), query.limit) } else { page(entries, query.limit) }
        };
        self.read(read).await
    }

    async fn transact(&self, actions: Vec<Action>) -> Result<(), TableError> {
        self.write(Write::Transaction(actions)).await.map(drop)
    }

    async fn scan(&self, after: Option<Key>) -> Result<Page, TableError> {
        let start = after.as_ref().map_or(Bound::Unbounded, |key| Bound::Excluded(stored::parts(key)));
        self.read(|items| page(items.range((start, Bound::Unbounded)).map_err(failed)?, None)).await
    }

    async fn check_writable(&self) -> Result<(), TableError> {
        self.file.check_writable().await
    }
}
