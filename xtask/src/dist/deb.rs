//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nmt_trace_tests::workspace_root;

use crate::shell;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From the checkout, to the package. A directory stands for its files.
const FILES: &[(&str, &str)] = &[
    ("packaging/debian", "DEBIAN"),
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

pub fn build(tracer: &Path, out: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let root = work.path().join("root");
    let place = |path: &str| -> Result<PathBuf> {
        let path = root.join(path);
        fs::create_dir_all(path.parent().context("a path inside the package")?)?;
        Ok(path)
    };
    shell::run(
        Command::new("install").arg("--strip").arg(tracer).arg(place("usr/bin/nmt-trace")?),
    )?;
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

    let size = shell::read(Command::new("du").args(["-sk", "--apparent-size"]).arg(&root))?;
    let control = fs::read_to_string(root.join("DEBIAN/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@SIZE@", size.split_whitespace().next().unwrap_or_default())
        .replace("@DEPENDS@", &libraries(tracer, work.path())?);
    fs::write(root.join("DEBIAN/control"), control)?;
    shell::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root))?;

    let package = out.join(format!("nmt-trace_{VERSION}_amd64.deb"));
    shell::read(
        Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).args([&root, &package]),
    )?;
    Ok(package)
}

fn licences() -> Result<String> {
    let mut paths: Vec<_> =
        fs::read_dir(workspace_root())?.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("LICENSE"))
    });
    paths.sort();
    Ok(paths.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// The packages that the binary links against.
fn libraries(tracer: &Path, work: &Path) -> Result<String> {
    // dpkg-shlibdeps runs only beside this file.
    fs::create_dir(work.join("debian"))?;
    fs::write(work.join("debian/control"), "")?;
    let line = shell::read(Command::new("dpkg-shlibdeps").arg("-O").arg(tracer).current_dir(work))?;
    Ok(line.trim().trim_start_matches("shlibs:Depends=").to_owned())
}
