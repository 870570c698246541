//! Stores on local files and redb. Both sync to disk before they acknowledge a write.
//!
//! ```text
//! FORMAT        the layout's version
//! objects/      one file for each object, named by its escaped key
//! objects.tmp/  uploads in progress
//! table.redb    the items
//! table.probe   for a moment, after a failed write
//! *.lock        held by the process that has the store open
//! ```

mod directory;
mod health;
mod objects;
mod table;

pub use directory::OpenError;
pub use objects::FileStore;
pub use table::RedbTable;
