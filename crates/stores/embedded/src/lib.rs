//! Stores on local files and redb. Both sync to disk before they acknowledge a write.
//!
//! ```text
//! FORMAT        the layout's version
//! objects/      one file for each object, named by its escaped key
//! objects.tmp/  uploads in progress
//! table.redb    the items
//! *.lock        held by the process that has the store open
//! ```

mod directory;
mod objects;
mod table;

use std::path::Path;
use std::sync::Arc;

pub use directory::OpenError;
pub use objects::FileStore;
pub use table::RedbTable;

#[derive(Clone)]
pub struct Stores {
    pub objects: Arc<FileStore>,
    pub table: Arc<RedbTable>,
}

/// Opens both stores, creating `dir` if need be. [`FileStore::open`] and [`RedbTable::open`] open one alone.
pub fn open(dir: impl AsRef<Path>) -> Result<Stores, OpenError> {
    Ok(Stores { objects: Arc::new(FileStore::open(&dir)?), table: Arc::new(RedbTable::open(&dir)?) })
}
