//! Whether a store can write: a failed write says no, until a probe says yes.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// The last few blocks of a disk are not room to work in.
const PROBE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Health {
    failure: Arc<Mutex<Option<String>>>,
    /// Locked for the length of a probe.
    probe: Arc<Mutex<PathBuf>>,
}

impl Health {
    pub fn new(probe: PathBuf) -> Self {
        Self { failure: Arc::default(), probe: Arc::new(Mutex::new(probe)) }
    }

    pub fn note_failure(&self, cause: &str) {
        *self.failure.lock() = Some(cause.into());
    }

    /// Touches the disk only after a failure, and gives that failure's cause while the disk takes no probe.
    pub async fn check(&self) -> Result<(), String> {
        if self.failure.lock().is_none() {
            return Ok(());
        }
        let health = self.clone();
        tokio::task::spawn_blocking(move || health.probe()).await.map_err(|error| error.to_string())?
    }

    fn probe(&self) -> Result<(), String> {
        let path = self.probe.lock();
        let Some(cause) = self.failure.lock().clone() else { return Ok(()) };
        let written = File::create(&*path)
            .and_then(|mut file| file.write_all(&vec![0xa5; PROBE_BYTES]).and_then(|()| file.sync_data()));
        let _absent = fs::remove_file(&*path);
        written.map(|()| *self.failure.lock() = None).map_err(|_| cause)
    }
}
