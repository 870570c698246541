//! The table on a disk that fills up.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

use super::*;

/// Takes writes only below `room`.
#[derive(Clone, Debug)]
struct Disk {
    memory: Arc<InMemoryBackend>,
    room: Arc<AtomicU64>,
}

impl Disk {
    fn check(&self, end: u64) -> Result<(), BackendError> {
        let full = || std::io::Error::new(ErrorKind::StorageFull, "no space").into();
        (end <= self.room.load(Ordering::SeqCst)).then_some(()).ok_or_else(full)
    }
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
        self.check(offset + data.len() as u64).and_then(|()| self.memory.write(offset, data))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }
}

async fn until(holds: impl AsyncFn() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("the table never recovered");
}

#[tokio::test]
async fn a_table_works_again_once_there_is_room_and_has_lost_nothing() {
    // A copy-on-write file system cannot even overwrite, and then the file cannot be opened for reading.
    for can_overwrite in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let disk = Disk { memory: Arc::default(), room: Arc::new(u64::MAX.into()) };
        let (backend, probe) = (disk.clone(), dir.path().join("probe"));
        let open = Box::new(move || Database::builder().create_with_backend(backend.clone()));
        let file = TableFile::open(open, Health::new(probe.clone())).unwrap();
        let table = RedbTable::start(file, tempfile::tempfile().unwrap()).unwrap();
        let key = |number: u32| Key::new("p", number.to_string());
        let item = Item::default().with("text", &*"x".repeat(100_000));
        let put = async |number| table.put(&key(number), item.clone(), Condition::Always).await;
        let holds = async |number| table.get(&key(number), Consistency::Strong).await == Ok(Some(item.clone()));

        put(0).await.unwrap();
        disk.room.store(if can_overwrite { disk.len().unwrap() } else { 0 }, Ordering::SeqCst);
        fs::create_dir(&probe).unwrap();
        let mut written = 1;
        while put(written).await.is_ok() {
            written += 1;
        }
        for _ in 0..2 {
            assert!(put(written).await.unwrap_err().to_string().contains("no space"));
            assert!(table.check_writable().await.unwrap_err().to_string().contains("no space"));
            assert_eq!(holds(0).await, can_overwrite);
            tokio::time::sleep(file::REST).await;
        }

        disk.room.store(u64::MAX, Ordering::SeqCst);
        fs::remove_dir(&probe).unwrap();
        until(async || table.check_writable().await.is_ok()).await;
        put(written).await.unwrap();
        for number in 0..=written {
            assert!(holds(number).await);
        }
    }
}
