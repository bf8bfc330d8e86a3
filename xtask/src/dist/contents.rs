//! The files that the Debian package and the RPM both install.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nmt_trace_tests::workspace_root;

use crate::shell;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From the checkout, to the package. A directory stands for its files.
const FILES: &[(&str, &str)] = &[
    ("packaging/daemon.toml", "etc/nmt-trace/daemon.toml"),
    ("packaging/nmt-trace.service", "usr/lib/systemd/system/nmt-trace.service"),
    ("packaging/alerts.yml", "usr/share/nmt-trace/alerts.yml"),
    ("packaging/grafana.json", "usr/share/nmt-trace/grafana.json"),
    ("README.md", "usr/share/doc/nmt-trace/README.md"),
    ("docs", "usr/share/doc/nmt-trace/docs"),
];

const COMPLETIONS: &[(&str, &str)] = &[
    ("bash", "usr/share/bash-completion/completions/nmt-trace"),
    ("zsh", "usr/share/zsh/vendor-completions/_nmt-trace"),
    ("fish", "usr/share/fish/vendor_completions.d/nmt-trace.fish"),
];

/// Lays them out under `root`, where Debian has them.
pub fn stage(tracer: &Path, root: &Path) -> Result<()> {
    let place = |path: &str| -> Result<PathBuf> {
        let path = root.join(path);
        fs::create_dir_all(path.parent().context("a path inside the package")?)?;
        Ok(path)
    };
    fs::copy(tracer, place("usr/bin/nmt-trace")?)?;
    for (from, to) in FILES {
        shell::run(Command::new("cp").arg("-r").arg(workspace_root().join(from)).arg(place(to)?))?;
    }
    fs::write(place("usr/share/doc/nmt-trace/copyright")?, licences()?)?;
    for (name, path) in COMPLETIONS {
        fs::write(place(path)?, shell::read(Command::new(tracer).args(["completions", name]))?)?;
    }
    let manuals = place("usr/share/man/man1")?;
    shell::run(Command::new(tracer).arg("man-pages").arg(&manuals))?;
    shell::run(Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(manuals))?;
    make_readable(root)
}

/// Whatever the builder's umask is.
pub fn make_readable(root: &Path) -> Result<()> {
    shell::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root))
}

pub fn licences() -> Result<String> {
    let mut paths: Vec<_> =
        fs::read_dir(workspace_root())?.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("LICENSE"))
    });
    paths.sort();
    Ok(paths.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?.join("\n"))
}
