//! What the guest needs besides our packages. Each is made once, and kept in the cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nmt_trace_tests::{cargo, workspace_root};

use crate::{setup, shell};

const RELEASE: &str = "2fb92d5";
const RELEASED_PACKAGE: &str = "target/dist/nmt-trace_0.1.0_amd64.deb";

/// Podman and crun, with the libraries that a bare Debian 12 with systemd lacks.
const PODMAN: &str = r#"
apt-get -qq -o APT::Sandbox::User="$(id -un)" download podman crun conmon libyajl2 libsubid4 \
    golang-github-containers-common golang-github-containers-image libgpgme11 libassuan0
for package in *.deb; do dpkg-deb --fsys-tarfile "$package" > "${package%%_*}.tar"; done
rm ./*.deb"#;

/// The last release's Debian package, as its own `cargo xtask dist` builds it.
pub fn released_package() -> Result<PathBuf> {
    let checkout = setup::cache_dir()?.join(format!("release-{RELEASE}"));
    let package = checkout.join(RELEASED_PACKAGE);
    if !package.exists() {
        eprintln!("xtask: building the package of {RELEASE} in {}", checkout.display());
        fs::create_dir_all(&checkout)?;
        let mut export = Command::new("sh");
        export.args(["-c", r#"git archive "$0" | tar -x -C "$1""#, RELEASE]).arg(&checkout);
        shell::run(export.current_dir(workspace_root()))
            .with_context(|| format!("this needs a clone that has commit {RELEASE}"))?;
        let mut dist = cargo();
        shell::run(
            dist.args(["xtask", "dist"]).current_dir(checkout).env_remove("CARGO_TARGET_DIR"),
        )?;
    }
    Ok(package)
}

/// A directory of tar files for the guest to unpack. Nothing is installed on the host.
pub fn podman() -> Result<PathBuf> {
    let cache = setup::cache_dir()?;
    let directory = cache.join("podman");
    if !directory.exists() {
        eprintln!("xtask: downloading Podman into {}", directory.display());
        setup::update_package_lists()?;
        let partial = tempfile::tempdir_in(cache)?;
        shell::run(Command::new("sh").args(["-ec", PODMAN]).current_dir(&partial))?;
        fs::rename(partial.keep(), &directory)?;
    }
    Ok(directory)
}
