//! The control socket's file: one daemon at a time, root only, and no litter after a crash.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// Removes the socket when dropped. The kernel releases the lock however the daemon ends.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // The next daemon removes a socket that stays behind.
        let _ = fs::remove_file(&self.path);
    }
}

pub fn claim(path: &Path) -> Result<(Claim, UnixListener)> {
    bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}

fn bind(path: &Path) -> Result<(Claim, UnixListener)> {
    if let Some(parent) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
    }
    let lock = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path.with_added_extension("lock"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another daemon is already running there"),
        other => other?,
    }
    if let Ok(metadata) = fs::symlink_metadata(path) {
        ensure!(metadata.file_type().is_socket(), "it exists and is not a socket");
        ensure!(UnixStream::connect(path).is_err(), "another program is already listening there");
        fs::remove_file(path)?;
    }
    // Whoever connects before the mode is set is still refused by user id.
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok((Claim { path: path.to_owned(), _lock: lock }, listener))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_claim_is_refused_and_leaves_the_first_working() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("run/control.sock");
        let _first = claim(&path).unwrap();
        let error = claim(&path).err().unwrap();
        assert!(format!("{error:#}").contains("another daemon"), "{error:#}");
        UnixStream::connect(&path).unwrap();
    }

    #[test]
    fn a_file_that_is_no_socket_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("notes");
        fs::write(&path, "mine").unwrap();
        assert!(claim(&path).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
    }
}
