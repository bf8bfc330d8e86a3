//! The RPM.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use nmt_trace_tests::workspace_root;

use super::contents::{self, VERSION};
use crate::shell;

/// `tracer` is the static binary, since RHEL's glibc is older than the one that we link with.
pub fn build(tracer: &Path, out: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let staged = work.path().join("staged");
    contents::stage(tracer, &staged)?;
    let name = format!("nmt-trace-{VERSION}-1.x86_64.rpm");
    let macros = [
        format!("package_version {VERSION}"),
        format!("staged {}", staged.display()),
        format!("_topdir {}", work.path().display()),
        format!("_dbpath {}/database", work.path().display()),
        format!("_rpmdir {}", out.display()),
        format!("_rpmfilename {name}"),
    ];
    let mut rpmbuild = Command::new("rpmbuild");
    rpmbuild.args(["-bb", "--quiet", "--target=x86_64"]);
    rpmbuild.args(macros.iter().flat_map(|definition| ["--define", definition]));
    shell::read(rpmbuild.arg(workspace_root().join("packaging/nmt-trace.spec")))?;
    Ok(out.join(name))
}
