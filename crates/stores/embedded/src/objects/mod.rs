//! Objects as files in one directory, so that a put creates no directory and syncs only one.

mod name;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use wadi_core::store::{ObjectError, ObjectInfo, ObjectPage, ObjectStore};

use crate::directory::{self, OBJECTS, OpenError};
use crate::health::Health;

const PAGE_KEYS_MAX: usize = 1000;

pub struct FileStore {
    files: Arc<Files>,
    health: Health,
    _lock: File,
}

struct Files {
    objects: PathBuf,
    drafts: PathBuf,
    next_draft: AtomicU64,
    /// Lets a listing resume without reading the whole directory again. A key is added after its file and removed
    /// before it, so that a race can leave a key with no file, but never hide a file.
    keys: Mutex<BTreeSet<String>>,
}

impl FileStore {
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        let dir = dir.as_ref();
        let lock = directory::claim(dir, "objects")?;
        let files = Files::open(dir).map_err(OpenError::at(&dir.join(OBJECTS)))?;
        let health = Health::new(files.drafts.join("probe.draft"));
        Ok(Self { files: Arc::new(files), health, _lock: lock })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> Result<T, ObjectError> + Send + 'static,
    ) -> Result<T, ObjectError> {
        let files = self.files.clone();
        tokio::task::spawn_blocking(move || work(&files))
            .await
            .map_err(|error| ObjectError::Failed(error.to_string()))?
    }
}

fn failed(verb: &str, path: &Path, error: io::Error) -> ObjectError {
    ObjectError::Failed(format!("cannot {verb} {}: {error}", path.display()))
}

impl Files {
    fn open(dir: &Path) -> io::Result<Self> {
        let dir = std::path::absolute(dir)?;
        let (objects, drafts) = (dir.join(OBJECTS), dir.join("objects.tmp"));
        directory::create_synced(&objects)?;
        directory::create_synced(&drafts)?;
        for draft in fs::read_dir(&drafts)? {
            let path = draft?.path();
            if path.extension().is_some_and(|extension| extension == "draft") {
                fs::remove_file(path)?;
            }
        }
        let mut keys = BTreeSet::new();
        for file in fs::read_dir(&objects)? {
            keys.extend(file?.file_name().to_str().and_then(name::to_key));
        }
        Ok(Self { objects, drafts, next_draft: AtomicU64::new(0), keys: Mutex::new(keys) })
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        name::from_key(key).map(|name| self.objects.join(name))
    }

    fn sync(&self) -> Result<(), ObjectError> {
        directory::sync(&self.objects).map_err(|error| failed("sync", &self.objects, error))
    }

    fn put(&self, key: String, body: &[u8]) -> Result<(), ObjectError> {
        let path = self.path(&key).ok_or_else(|| {
            ObjectError::Failed(format!("a key takes 1 to {} bytes once escaped: {key:?}", name::NAME_BYTES_MAX))
        })?;
        let draft = self.drafts.join(format!("{}.draft", self.next_draft.fetch_add(1, Ordering::Relaxed)));
        directory::publish(&draft, &path, body).map_err(|error| failed("write", &path, error))?;
        self.keys.lock().insert(key);
        self.sync()
    }

    fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, ObjectError> {
        let path = self.path(key).ok_or(ObjectError::NotFound)?;
        let unreadable = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => ObjectError::NotFound,
            _ => failed("read", &path, error),
        };
        let mut file = File::open(&path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let range = match range.map(|range| range.start..range.end.min(size)) {
            Some(range) if range.is_empty() => return Err(ObjectError::BadRange),
            range => range.unwrap_or(0..size),
        };
        let mut body = vec![0; (range.end - range.start) as usize];
        file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(&mut body)).map_err(unreadable)?;
        Ok(body.into())
    }

    fn delete(&self, keys: Vec<String>) -> Result<(), ObjectError> {
        for key in keys {
            let Some(path) = self.path(&key) else { continue };
            self.keys.lock().remove(&key);
            if let Err(error) = fs::remove_file(&path)
                && error.kind() != ErrorKind::NotFound
            {
                self.keys.lock().insert(key);
                return Err(failed("delete", &path, error));
            }
        }
        self.sync()
    }

    fn list(&self, prefix: &str, token: Option<&str>) -> Result<ObjectPage, ObjectError> {
        let start = token.map_or(Bound::Included(prefix), Bound::Excluded);
        let keys: Vec<String> = {
            let keys = self.keys.lock();
            let matching = keys.range::<str, _>((start, Bound::Unbounded)).take_while(|key| key.starts_with(prefix));
            matching.take(PAGE_KEYS_MAX).cloned().collect()
        };
        let mut page = ObjectPage { objects: Vec::new(), next: keys.get(PAGE_KEYS_MAX - 1).cloned() };
        for key in keys {
            let Some(path) = self.path(&key) else { continue };
            match fs::metadata(&path) {
                Ok(file) => page.objects.push(ObjectInfo { key, size: file.len() }),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(failed("read", &path, error)),
            }
        }
        Ok(page)
    }
}

#[async_trait]
impl ObjectStore for FileStore {
    async fn put(&self, key: &str, body: Bytes) -> Result<(), ObjectError> {
        let (is_valid, key) = (name::from_key(key).is_some(), key.to_owned());
        let written = self.blocking(move |files| files.put(key, &body)).await;
        if let (Err(ObjectError::Failed(cause)), true) = (&written, is_valid) {
            self.health.note_failure(cause);
        }
        written
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, ObjectError> {
        let key = key.to_owned();
        self.blocking(move |files| files.get(&key, range)).await
    }

    async fn delete(&self, keys: &[String]) -> Result<(), ObjectError> {
        if keys.is_empty() {
            return Ok(());
        }
        let keys = keys.to_vec();
        self.blocking(move |files| files.delete(keys)).await
    }

    async fn list(&self, prefix: &str, token: Option<String>) -> Result<ObjectPage, ObjectError> {
        let prefix = prefix.to_owned();
        self.blocking(move |files| files.list(&prefix, token.as_deref())).await
    }

    async fn check_writable(&self) -> Result<(), ObjectError> {
        self.health.check().await.map_err(ObjectError::Failed)
    }
}
