//! Installs nmt-trace in each way, away from the checkout, and traces a program with it.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use nmt_trace_tests::{Books, MIB, cargo, workspace_root};
use serde_json::Value;

use crate::shell;

pub fn all(package: &Path, portable: &Path) -> Result<()> {
    let home = tempfile::tempdir()?;
    debian(package, &home.path().join("deb"))?;

    let copy = home.path().join("nmt-trace");
    fs::copy(portable, &copy)?;
    // Nothing else is in this root, so it starts only if it needs no library.
    shell::read(
        shell::as_root("/usr/sbin/chroot", &[]).arg(home.path()).args(["/nmt-trace", "--version"]),
    )?;
    traces("the static binary", &copy)?;

    let url = format!("file://{}", workspace_root().display());
    let mut install = cargo();
    install.current_dir(&home).args(["install", "--locked", "--git", &url, "nmt-trace"]);
    // In the checkout's target directory, cargo would take the checkout's build for this one.
    shell::run(install.arg("--root").arg(home.path()).env_remove("CARGO_TARGET_DIR"))?;
    traces("cargo install --git", &home.path().join("bin/nmt-trace"))
}

fn debian(package: &Path, root: &Path) -> Result<()> {
    fs::create_dir_all(root.join("var/lib/dpkg"))?;
    let dpkg = |arguments: [OsString; 2]| {
        let mut command =
            shell::as_root("dpkg", &[("PATH", "/usr/sbin:/usr/bin:/sbin:/bin".as_ref())]);
        command.arg(format!("--root={}", root.display())).arg("--log=/dev/null");
        // This root has no libc; the host's serves.
        shell::read(command.arg("--force-depends,script-chrootless").args(arguments))
    };
    dpkg(["--install".into(), package.into()])?;
    let manual = shell::read(
        Command::new("zcat").arg(root.join("usr/share/man/man1/nmt-trace-daemon.1.gz")),
    )?;
    ensure!(manual.contains("investigate"), "the daemon's manual page lacks its options");
    let complete = r#"source "$0"; COMP_WORDS=(nmt-trace fle); COMP_CWORD=1
                      _nmt__trace nmt-trace fle nmt-trace; echo "${COMPREPLY[@]}""#;
    let script = root.join("usr/share/bash-completion/completions/nmt-trace");
    let completed = shell::read(Command::new("bash").args(["-c", complete]).arg(script))?;
    ensure!(completed == "fleet\n", "bash completes `fle` to {completed:?}");
    traces("the Debian package", &root.join("usr/bin/nmt-trace"))?;
    dpkg(["--purge".into(), "nmt-trace".into()])?;
    ensure!(!root.join("etc/nmt-trace").exists(), "purging leaves the configuration behind");
    shell::run(shell::as_root("rm", &[]).arg("-r").arg(root))
}

fn traces(how: &str, tracer: &Path) -> Result<()> {
    let mut command = shell::as_root(tracer, &[]);
    command.current_dir("/").args([
        "--level",
        "detail",
        "--format",
        "json",
        "-o",
        "/dev/stdout",
        "--",
    ]);
    command.args(["dd", "if=/dev/zero", "of=/dev/null", "bs=7M", "count=1", "status=none"]);
    let snapshot: Value = serde_json::from_str(&shell::read(command.stdin(Stdio::null()))?)?;
    let buffer = Books(snapshot["processes"][0].clone()).of("dd", "malloc.peak_bytes");
    ensure!(buffer / MIB == 7, "{how} sees {buffer} bytes where dd has a buffer of 7 MiB");
    println!("{how} works");
    Ok(())
}
