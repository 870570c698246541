//! The one thread that writes. Whatever queues up during a sync shares the next one.

use std::iter::once;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use redb::{Database, ReadableTable};
use tokio::sync::oneshot;
use wadi_core::env::{Clock, SystemClock};
use wadi_core::store::rules::{self, Effect};
use wadi_core::store::{Action, EXPIRES, Item, Key, TableError};

use super::file::{REST, TableFile};
use super::stored::{self, EXPIRIES, ExpiryKey, ITEMS, StoredKey, failed};

const GROUP_WRITES_MAX: usize = 1024;
const SWEEP_ITEMS_MAX: usize = 1000;
const SWEEP_PERIOD: Duration = Duration::from_secs(30);

pub enum Write {
    One(Action),
    Transaction(Vec<Action>),
}

impl Write {
    pub fn actions(&self) -> &[Action] {
        match self {
            Self::One(action) => std::slice::from_ref(action),
            Self::Transaction(actions) => actions,
        }
    }
}

/// On success, the last item stored.
pub type Outcome = Result<Option<Item>, TableError>;
pub type QueuedWrite = (Write, oneshot::Sender<Outcome>);

/// Returns when the queue is closed and empty.
pub fn run(file: &TableFile, queue: &Receiver<QueuedWrite>) {
    let mut next_sweep = Instant::now();
    loop {
        if Instant::now() >= next_sweep {
            let swept = file.write(|database| commit(database, |tables| tables.sweep(SystemClock.now_ms() / 1000)));
            if let Err(error) = &swept {
                tracing::warn!(%error, "cannot delete expired items");
            }
            next_sweep = Instant::now() + if swept == Ok(SWEEP_ITEMS_MAX) { Duration::ZERO } else { SWEEP_PERIOD };
        }
        // Reads and health must come back even if nobody writes.
        let period = if file.recover().is_ok() { SWEEP_PERIOD } else { REST };
        match queue.recv_timeout(next_sweep.saturating_duration_since(Instant::now()).min(period)) {
            Ok(first) => serve(file, once(first).chain(queue.try_iter()).take(GROUP_WRITES_MAX).collect()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Even a failed condition waits for the sync, since it may rest on an earlier write of the group.
fn serve(file: &TableFile, jobs: Vec<QueuedWrite>) {
    let apply = |tables: &mut Tables| jobs.iter().map(|(write, _)| tables.apply(write)).collect();
    let outcomes = file.write(|database| commit(database, apply)).unwrap_or_else(|error| vec![Err(error); jobs.len()]);
    for ((_, reply), outcome) in jobs.into_iter().zip(outcomes) {
        let _unheard = reply.send(outcome);
    }
}

fn commit<T>(database: &Database, work: impl FnOnce(&mut Tables) -> Result<T, TableError>) -> Result<T, TableError> {
    let transaction = database.begin_write().map_err(failed)?;
    let mut tables = Tables {
        items: transaction.open_table(ITEMS).map_err(failed)?,
        expiries: transaction.open_table(EXPIRIES).map_err(failed)?,
        changed: false,
    };
    let done = work(&mut tables)?;
    let changed = tables.changed;
    drop(tables);
    if changed {
        transaction.commit().map_err(failed)?;
    } else {
        transaction.abort().map_err(failed)?;
    }
    Ok(done)
}

struct Tables<'a> {
    items: redb::Table<'a, StoredKey, &'static [u8]>,
    expiries: redb::Table<'a, ExpiryKey, ()>,
    changed: bool,
}

impl Tables<'_> {
    /// The outer error may leave the write half done, so it fails the whole group.
    fn apply(&mut self, write: &Write) -> Result<Outcome, TableError> {
        let changes = match self.decide(write) {
            Ok(changes) => changes,
            Err(error) => return Ok(Err(error)),
        };
        let mut last = None;
        for (action, (expiry, effect)) in write.actions().iter().zip(changes) {
            match effect {
                Effect::Keep => {}
                Effect::Remove => self.replace(action.key(), expiry, None)?,
                Effect::Store(item) => self.replace(action.key(), expiry, Some(last.insert(item)))?,
            }
        }
        Ok(Ok(last))
    }

    /// For each action, when its item expires as it stands, and what becomes of it.
    fn decide(&self, write: &Write) -> Result<Vec<(Option<i64>, Effect)>, TableError> {
        let (mut expiries, mut outcomes) = (Vec::new(), Vec::new());
        for action in write.actions() {
            let old = stored::read(&self.items, action.key())?;
            expiries.push(old.as_ref().and_then(|item| item.number(EXPIRES)));
            outcomes.push(rules::decide(action, old.as_ref()));
        }
        let effects = match write {
            Write::One(_) => outcomes.into_iter().collect::<Result<_, _>>()?,
            Write::Transaction(_) => rules::decide_all(outcomes)?,
        };
        Ok(expiries.into_iter().zip(effects).collect())
    }

    fn replace(&mut self, key: &Key, old_expiry: Option<i64>, item: Option<&Item>) -> Result<(), TableError> {
        let (pk, sk) = stored::parts(key);
        if let Some(at) = old_expiry {
            self.expiries.remove((at, pk, sk)).map_err(failed)?;
        }
        if let Some(at) = item.and_then(|item| item.number(EXPIRES)) {
            self.expiries.insert((at, pk, sk), ()).map_err(failed)?;
        }
        let old = match item {
            Some(item) => self.items.insert((pk, sk), stored::encode(key, item).as_slice()),
            None => self.items.remove((pk, sk)),
        };
        self.changed |= old.map_err(failed)?.is_some() || item.is_some();
        Ok(())
    }

    /// Deletes some of the expired items, and says how many.
    fn sweep(&mut self, now_seconds: i64) -> Result<usize, TableError> {
        let mut expired = Vec::new();
        for entry in self.expiries.range(..(now_seconds, "", "")).map_err(failed)?.take(SWEEP_ITEMS_MAX) {
            let (entry, _) = entry.map_err(failed)?;
            let (at, pk, sk) = entry.value();
            expired.push((at, Key::new(pk, sk)));
        }
        for (at, key) in &expired {
            self.replace(key, Some(*at), None)?;
        }
        Ok(expired.len())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use parking_lot::Mutex;
    use redb::backends::InMemoryBackend;
    use redb::{BackendError, ReadableDatabase, StorageBackend};
    use wadi_core::store::{Condition, Update};

    use super::*;
    use crate::health::Health;

    /// Once it has a channel, each sync sends a means to settle it, and waits.
    #[derive(Clone, Debug, Default)]
    struct Disk {
        memory: Arc<InMemoryBackend>,
        syncs: Arc<Mutex<Option<mpsc::Sender<mpsc::Sender<()>>>>>,
    }

    impl StorageBackend for Disk {
        fn len(&self) -> Result<u64, BackendError> {
            self.memory.len()
        }

        fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
            self.memory.read(offset, out)
        }

        fn set_len(&self, len: u64) -> Result<(), BackendError> {
            self.memory.set_len(len)
        }

        fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
            self.memory.write(offset, data)
        }

        fn sync_data(&self) -> Result<(), BackendError> {
            let Some(syncs) = self.syncs.lock().clone() else { return Ok(()) };
            let (finish, finished) = mpsc::channel();
            drop(syncs.send(finish));
            finished.recv().map_err(|_| std::io::Error::other("the disk is full").into())
        }
    }

    #[test]
    fn queued_writes_share_a_sync_and_are_neither_answered_nor_seen_before_it() {
        let (disk, key) = (Disk::default(), Key::new("p", "s"));
        let watch = disk.syncs.clone();
        let open = Box::new(move || Database::builder().create_with_backend(disk.clone()));
        let file = Arc::new(TableFile::open(open, Health::new("unused".into())).unwrap());
        commit(&file.database().unwrap(), |tables| tables.replace(&key, None, Some(&Item::default()))).unwrap();
        let (sender, syncs) = mpsc::channel();
        *watch.lock() = Some(sender);
        let (queue, jobs) = mpsc::channel();
        let add = || {
            let (reply, outcome) = oneshot::channel();
            let action = Action::Update(key.clone(), Update::default().increase("n", 1), Condition::Always);
            queue.send((Write::One(action), reply)).unwrap();
            outcome
        };
        let count = || {
            let items = file.database().unwrap().begin_read().unwrap().open_table(ITEMS).unwrap();
            stored::read(&items, &key).unwrap().unwrap().number("n")
        };
        let mut outcomes: Vec<_> = (0..50).map(|_| add()).collect();
        let shared = file.clone();
        std::thread::spawn(move || run(&shared, &jobs));

        let sync = syncs.recv().unwrap();
        assert!(outcomes.iter_mut().all(|outcome| outcome.try_recv().is_err()));
        assert_eq!(count(), None);
        sync.send(()).unwrap();
        // Any further sync fails.
        drop(syncs);
        for (number, outcome) in (1..).zip(outcomes) {
            assert_eq!(outcome.blocking_recv().unwrap(), Ok(Some(Item::default().with("n", number))));
        }
        assert_eq!(count(), Some(50));

        let unsynced = add().blocking_recv().unwrap();
        assert!(matches!(&unsynced, Err(TableError::Unknown(why)) if why.contains("disk is full")), "{unsynced:?}");
    }
}
