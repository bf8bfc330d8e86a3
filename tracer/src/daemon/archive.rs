//! Saving a snapshot and logging why. A failure is logged and counted, and the daemon goes on.

use std::sync::{Arc, Mutex};

use super::store::Store;
use super::watch::Watch;
use crate::model::snapshot::Snapshot;
use crate::model::words::printable;

#[derive(Clone)]
pub struct Archive {
    store: Arc<Mutex<Store>>,
    watch: Arc<Watch>,
}

impl Archive {
    pub fn new(store: Store, watch: Arc<Watch>) -> Self {
        Self { store: Arc::new(Mutex::new(store)), watch }
    }

    /// Each entry is a snapshot, the cause for its file name, and the news for the log.
    pub fn save(&self, entries: Vec<(Snapshot, String, String)>) {
        if entries.is_empty() {
            return;
        }
        let store = self.store.lock().expect("no panic holds the store");
        let mut batch = store.batch();
        for (snapshot, cause, news) in entries {
            let news = printable(&news);
            match batch.save(&snapshot, &cause) {
                Ok(Some(path)) => log::info!("{news}; saved {}", path.display()),
                Ok(None) => log::info!("{news}; not saved, to keep more important snapshots"),
                Err(error) => {
                    self.watch.state().events.save_failures += 1;
                    log::warn!("{news}; cannot save its snapshot: {error:#}");
                }
            }
        }
    }
}
