//! Records incidents and saves their snapshots. A failure is logged and counted, and the daemon goes on.

use std::sync::{Arc, Mutex};

use super::incident::{Incident, Incidents};
use super::store::Store;
use super::watch::Watch;
use crate::model::snapshot::Snapshot;

pub struct Entry {
    pub snapshot: Snapshot,
    /// For the file's name.
    pub cause: String,
    pub incident: Incident,
}

#[derive(Clone)]
pub struct Archive {
    store: Arc<Mutex<Store>>,
    watch: Arc<Watch>,
}

impl Archive {
    /// Gives `watch` the incidents of earlier runs.
    pub fn new(store: Store, watch: Arc<Watch>) -> Self {
        match store.read_incidents() {
            Ok(lines) => watch.state().incidents = Incidents::from_lines(&lines),
            Err(error) => log::warn!("earlier incidents are not listed: {error:#}"),
        }
        Self { store: Arc::new(Mutex::new(store)), watch }
    }

    pub fn save(&self, entries: Vec<Entry>) {
        if entries.is_empty() {
            return;
        }
        let store = self.store.lock().expect("no panic holds the store");
        let mut batch = store.batch();
        for Entry { snapshot, cause, incident } in entries {
            let (saved, text) = (batch.save(&snapshot, &cause), incident.text.clone());
            let path = saved.as_ref().ok().cloned().flatten();
            self.watch.state().incidents.add(Incident { snapshot: path, ..incident });
            match saved {
                Ok(Some(path)) => log::info!("{text}; saved {}", path.display()),
                Ok(None) => log::info!("{text}; not saved, to keep more important snapshots"),
                Err(error) => {
                    self.watch.state().events.save_failures += 1;
                    log::warn!("{text}; cannot save its snapshot: {error:#}");
                }
            }
        }
        let mut all = self.watch.state().incidents.clone();
        let merged = |saved: &[u8]| {
            all.merge(Incidents::from_lines(saved));
            all.to_lines()
        };
        if let Err(error) = store.update_incidents(merged) {
            log::warn!("the latest incidents may not outlast a restart: {error:#}");
        }
    }
}
