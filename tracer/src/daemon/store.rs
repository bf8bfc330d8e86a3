//! The state directory: saved snapshots and the list of incidents, private and bounded.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::snapshot::Snapshot;

const MAX_FILES: usize = 1000;
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";
const INCIDENTS: &str = "incidents.jsonl";
const PARTIAL_PREFIX: &str = ".nmt-trace-partial-";
/// The usual ways to stop a program. Their snapshots never displace those of a crash.
pub const ROUTINE_CAUSES: [&str; 4] = ["SIGTERM", "SIGINT", "SIGHUP", "SIGPIPE"];

pub struct Store {
    dir: PathBuf,
    max_bytes: u64,
}

/// The directory as listed once, for any number of saves.
pub struct Batch<'a> {
    store: &'a Store,
    /// In the order of eviction.
    files: Vec<SavedFile>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SavedFile {
    important: bool,
    name: String,
    bytes: u64,
}

impl SavedFile {
    /// None for a name that is not `TIME_CAUSE_PID_COMM.json`: such a file is never removed.
    fn new(name: String, bytes: u64) -> Option<Self> {
        let [time, cause, pid, _] = *name.strip_suffix(".json")?.split('_').collect::<Vec<_>>()
        else {
            return None;
        };
        jiff::civil::DateTime::strptime(TIME_FORMAT, time).ok()?;
        pid.parse::<u32>().ok()?;
        Some(Self { important: !ROUTINE_CAUSES.contains(&cause), name, bytes })
    }
}

impl Store {
    pub fn open(dir: &Path, max_bytes: u64) -> Result<Self> {
        let store = Self { dir: std::path::absolute(dir)?, max_bytes };
        store.prepare().with_context(|| format!("cannot keep snapshots in {}", dir.display()))?;
        Ok(store)
    }

    fn create_dir(&self) -> std::io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)
    }

    fn prepare(&self) -> Result<()> {
        self.create_dir()?;
        let metadata = fs::metadata(&self.dir)?;
        ensure!(
            metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o002 == 0,
            "other users can write there; name a directory that does not exist yet"
        );
        let mut shared = false;
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(PARTIAL_PREFIX) {
                fs::remove_file(entry.path())?;
            } else {
                shared |= name != INCIDENTS && SavedFile::new(name, 0).is_none();
            }
        }
        // Closing a directory that has other uses, such as /var/log, would break them.
        if !shared {
            fs::set_permissions(&self.dir, Permissions::from_mode(0o700))?;
        } else if metadata.mode() & 0o077 != 0 {
            log::warn!(
                "{} holds other files, so it stays open: other users can see the names of snapshots",
                self.dir.display()
            );
        }
        Ok(())
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { store: self, files: saved_files(&self.dir).unwrap_or_default() }
    }

    /// Empty if there is no such file yet.
    pub fn read_incidents(&self) -> Result<Vec<u8>> {
        let path = self.dir.join(INCIDENTS);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read.with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Replaces the saved lines by what `update` makes of them. Another daemon may share the file.
    pub fn update_incidents(&self, update: impl FnOnce(&[u8]) -> String) -> Result<()> {
        self.create_dir()?;
        let directory = fs::File::open(&self.dir)?;
        directory.lock()?;
        self.write(INCIDENTS, update(&self.read_incidents()?).as_bytes()).map(drop)
    }

    /// The file appears whole, or not at all.
    fn write(&self, name: &str, contents: &[u8]) -> Result<PathBuf> {
        let path = self.dir.join(name);
        self.create_dir()?;
        let mut partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(&self.dir)?;
        partial.write_all(contents)?;
        partial.as_file().sync_all()?;
        partial.persist(&path)?;
        Ok(path)
    }
}

/// In the order of eviction.
fn saved_files(dir: &Path) -> std::io::Result<Vec<SavedFile>> {
    let saved = |entry: fs::DirEntry| {
        SavedFile::new(entry.file_name().into_string().ok()?, entry.metadata().ok()?.len())
    };
    let mut files = Vec::from_iter(fs::read_dir(dir)?.flatten().filter_map(saved));
    files.sort();
    Ok(files)
}

/// The newest snapshot in a state directory; that of a routine stop only if there is no other.
pub(crate) fn newest_snapshot(dir: &Path) -> Result<PathBuf> {
    let newest =
        saved_files(dir)?.pop().context("the directory holds no snapshot of the daemon's")?;
    Ok(dir.join(newest.name))
}

impl Batch<'_> {
    /// Saves the snapshot of one process. Older files go only once the new one is safely written.
    /// None if it is of a routine stop, and more important ones leave no room.
    pub fn save(&mut self, snapshot: &Snapshot, cause: &str) -> Result<Option<PathBuf>> {
        let Store { dir, max_bytes } = self.store;
        let json = serde_json::to_vec(snapshot)?;
        let file = SavedFile::new(file_name(snapshot, cause)?, json.len() as u64)
            .context("the cause does not fit in a file name")?;

        let mut bytes = file.bytes + self.files.iter().map(|file| file.bytes).sum::<u64>();
        let mut evicted = 0;
        while bytes > *max_bytes || self.files.len() - evicted >= MAX_FILES {
            let oldest = self.files.get(evicted).context("there is no room within --state-size")?;
            if oldest.important && !file.important {
                return Ok(None);
            }
            bytes -= oldest.bytes;
            evicted += 1;
        }

        let path = self.store.write(&file.name, &json)?;

        for old in self.files.drain(..evicted) {
            match fs::remove_file(dir.join(&old.name)) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    log::warn!("cannot remove {}: {error}", old.name);
                }
                _ => {}
            }
        }
        self.files.insert(self.files.partition_point(|other| *other < file), file);
        Ok(Some(path))
    }
}

fn file_name(snapshot: &Snapshot, cause: &str) -> Result<String> {
    let process = snapshot.processes.first().context("the snapshot is empty")?;
    let comm = process.comm.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    Ok(format!("{}_{cause}_{}_{comm}.json", snapshot.taken_at.strftime(TIME_FORMAT), process.pid))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Process;

    fn snapshot(second: i64) -> Snapshot {
        Snapshot {
            taken_at: jiff::Timestamp::from_second(second).unwrap(),
            processes: vec![Process { pid: 7, comm: "../a_\n".into(), ..Process::default() }],
            ..Snapshot::default()
        }
    }

    fn names(dir: &Path) -> Vec<String> {
        let entries = fs::read_dir(dir).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn files_are_private_and_read_back() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(format!("{PARTIAL_PREFIX}left")), "{").unwrap();
        let store = Store::open(dir.path(), 1 << 20).unwrap();
        let path = store.batch().save(&snapshot(1), "oom").unwrap().unwrap();
        assert_eq!(names(dir.path()), ["19700101T000001.000Z_oom_7_---a--.json"]);
        assert_eq!(fs::metadata(dir.path()).unwrap().mode() & 0o777, 0o700);
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        let read: Snapshot = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        assert_eq!(read, snapshot(1));
    }

    #[test]
    fn routine_stops_go_first_and_foreign_files_never() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a_b_1_notes.json"), "mine").unwrap();
        let size = serde_json::to_vec(&snapshot(0)).unwrap().len() as u64;
        let store = Store::open(dir.path(), 2 * size).unwrap();
        for (second, cause) in [(1, "oom"), (2, "SIGTERM"), (3, "SIGTERM"), (4, "SIGSEGV")] {
            store.batch().save(&snapshot(second), cause).unwrap();
        }
        assert!(names(dir.path())[0].contains("01.000Z_oom"));
        assert_eq!(store.batch().save(&snapshot(5), "SIGTERM").unwrap(), None);
        store.batch().save(&snapshot(6), "oom").unwrap();
        let expected = [
            "19700101T000004.000Z_SIGSEGV_7_---a--.json",
            "19700101T000006.000Z_oom_7_---a--.json",
            "a_b_1_notes.json",
        ];
        assert_eq!(names(dir.path()), expected);
    }

    #[test]
    fn an_oversized_snapshot_displaces_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), 2000).unwrap();
        store.batch().save(&snapshot(1), "oom").unwrap();
        let large = Snapshot { host: "h".repeat(2000), ..snapshot(2) };
        assert!(store.batch().save(&large, "oom").is_err());
        assert_eq!(names(dir.path()).len(), 1);
    }

    #[test]
    fn a_public_directory_is_refused_and_left_as_it_is() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o1777)).unwrap();
        assert!(Store::open(dir.path(), 1).is_err());
        assert_eq!(fs::metadata(dir.path()).unwrap().mode() & 0o7777, 0o1777);
    }
}
