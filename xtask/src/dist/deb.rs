//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use nmt_trace_tests::workspace_root;

use super::contents::{self, VERSION};
use crate::shell;

pub fn build(tracer: &Path, out: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let root = work.path().join("root");
    contents::stage(tracer, &root)?;
    shell::run(Command::new("strip").arg(root.join("usr/bin/nmt-trace")))?;
    let scripts = workspace_root().join("packaging/debian");
    shell::run(Command::new("cp").arg("-r").args([scripts, root.join("DEBIAN")]))?;

    let size = shell::read(Command::new("du").args(["-sk", "--apparent-size"]).arg(&root))?;
    let control = fs::read_to_string(root.join("DEBIAN/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@SIZE@", size.split_whitespace().next().unwrap_or_default())
        .replace("@DEPENDS@", &libraries(tracer, work.path())?);
    fs::write(root.join("DEBIAN/control"), control)?;
    contents::make_readable(&root)?;

    let package = out.join(format!("nmt-trace_{VERSION}_amd64.deb"));
    shell::read(
        Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).args([&root, &package]),
    )?;
    Ok(package)
}

/// The packages that the binary links against.
fn libraries(tracer: &Path, work: &Path) -> Result<String> {
    // dpkg-shlibdeps runs only beside this file.
    fs::create_dir(work.join("debian"))?;
    fs::write(work.join("debian/control"), "")?;
    let line = shell::read(Command::new("dpkg-shlibdeps").arg("-O").arg(tracer).current_dir(work))?;
    Ok(line.trim().trim_start_matches("shlibs:Depends=").to_owned())
}
