//! The data directory: its version marker and its locks.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

pub const OBJECTS: &str = "objects";
pub const TABLE: &str = "table.redb";
const MARKER: &str = "FORMAT";
const FORMAT: &str = "wadi-embedded 1";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the data directory {} is in use by another process: stop it, or choose another directory", .0.display())]
    InUse(PathBuf),
    #[error("the data directory {} has format {found:?}, and this release reads {FORMAT:?}: upgrade Wadi", dir.display())]
    UnknownFormat { dir: PathBuf, found: String },
    #[error("{} exists with no {MARKER} file beside it, so it is not Wadi's: choose another directory", .0.display())]
    Foreign(PathBuf),
    #[error("cannot open {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
}

impl OpenError {
    pub(crate) fn at<E: ToString>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Unreadable { path: path.into(), cause: cause.to_string() }
    }
}

/// Makes `dir` a data directory if it is not one, and locks `store` in it for as long as the result lives.
pub fn claim(dir: &Path, store: &str) -> Result<File, OpenError> {
    create_synced(dir).map_err(OpenError::at(dir))?;
    let marked = is_marked(dir)?;
    let lock = File::create(dir.join(format!("{store}.lock"))).map_err(OpenError::at(dir))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse(dir.into()),
        TryLockError::Error(error) => OpenError::at(dir)(error),
    })?;
    if !marked {
        let draft = dir.join(format!("{MARKER}.{store}.tmp"));
        publish(&draft, &dir.join(MARKER), format!("{FORMAT}\n").as_bytes())
            .and_then(|()| sync(dir))
            .map_err(OpenError::at(dir))?;
    }
    Ok(lock)
}

fn is_marked(dir: &Path) -> Result<bool, OpenError> {
    // Looked for first: a rival that is creating the directory writes the marker before any store.
    let store = [OBJECTS, TABLE].into_iter().map(|name| dir.join(name)).find(|path| path.exists());
    let marker = dir.join(MARKER);
    match fs::read(&marker) {
        Ok(found) if found.trim_ascii() == FORMAT.as_bytes() => Ok(true),
        Ok(found) => {
            let found = String::from_utf8_lossy(found.trim_ascii()).chars().take(40).collect();
            Err(OpenError::UnknownFormat { dir: dir.into(), found })
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            store.map_or(Ok(false), |path| Err(OpenError::Foreign(path)))
        }
        Err(error) => Err(OpenError::at(&marker)(error)),
    }
}

/// Like `create_dir_all`, and each new directory survives a power cut.
pub fn create_synced(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|ancestor| !ancestor.is_dir()).count();
    fs::create_dir_all(&dir).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
        _ => error,
    })?;
    dir.ancestors().skip(1).take(missing).try_for_each(sync)
}

/// Gives `path` its whole content or leaves it alone. The name is durable once its directory is synced.
pub fn publish(draft: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    let written = File::create(draft).and_then(|mut file| file.write_all(content).and_then(|()| file.sync_data()));
    written.and_then(|()| fs::rename(draft, path)).inspect_err(|_| {
        // On a full disk, the draft would keep it full.
        let _absent = fs::remove_file(draft);
    })
}

pub fn sync(dir: &Path) -> io::Result<()> {
    // Windows cannot open a directory as a file.
    if cfg!(windows) { Ok(()) } else { File::open(dir)?.sync_all() }
}
