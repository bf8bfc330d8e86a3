//! Builds with cargo, and finds what was built.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nmt_trace_tests::{cargo, target_dir, workspace_root};
use serde_json::Value;

use crate::shell;

#[derive(Default)]
pub struct Built {
    programs: BTreeMap<String, PathBuf>,
    /// The test binaries of `tests/suite`, by name.
    pub suites: BTreeMap<String, PathBuf>,
}

/// The debug build of the tracer and of these suites; of every test, if none is named.
pub fn tests<'a>(suites: impl IntoIterator<Item = &'a str>) -> Result<Built> {
    let mut targets = Vec::from_iter(suites.into_iter().flat_map(|suite| ["--test", suite]));
    if targets.is_empty() {
        targets.push("--tests");
    }
    build(&[&["--workspace", "--all-features", "--bin", "nmt-trace"], &targets[..]].concat())
}

/// A suite that runs an installed tracer, and so needs no build of one.
pub fn suite_alone(name: &str) -> Result<Built> {
    build(&["--package", "nmt-trace-tests", "--all-features", "--test", name])
}

/// The release build of the tracer, and of what else `targets` selects.
pub fn release(targets: &[&str]) -> Result<Built> {
    build(&[&["--release", "--package", "nmt-trace", "--bin", "nmt-trace"], targets].concat())
}

fn build(selection: &[&str]) -> Result<Built> {
    let options = ["build", "--locked", "--message-format=json-render-diagnostics"];
    let mut built = Built::default();
    for line in shell::read(cargo().args(options).args(selection))?.lines() {
        let message: Value = serde_json::from_str(line).context("cannot read cargo's output")?;
        let target = &message["target"];
        let (Some(path), Some(name), Some(source)) =
            (message["executable"].as_str(), target["name"].as_str(), target["src_path"].as_str())
        else {
            continue;
        };
        if Path::new(source).starts_with(workspace_root().join("tests/suite")) {
            built.suites.insert(name.into(), path.into());
        } else if message["profile"]["test"] == false {
            built.programs.insert(name.into(), path.into());
        }
    }
    Ok(built)
}

impl Built {
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        self.programs.get(name).cloned().with_context(|| format!("cargo built no {name}"))
    }

    pub fn suite(&self, name: &str) -> Result<&Path> {
        self.suites.get(name).map(PathBuf::as_path).with_context(|| format!("{name} is no suite"))
    }

    /// A command that runs `program` as root, where the test helpers find this build's tracer.
    pub fn as_root(&self, program: &Path) -> Result<Command> {
        let mut search = env::var_os("PATH").unwrap_or_default();
        search.push(":/usr/sbin:/sbin");
        let rustup = env::var_os("RUSTUP_HOME").map(PathBuf::from);
        let rustup = rustup.or_else(|| Some(env::home_dir()?.join(".rustup"))).unwrap_or_default();
        let (tracer, target) = (self.program("nmt-trace")?, target_dir());
        let is_for_tests = |name: &str| name.starts_with("NMT_TRACE_TEST_");
        let settings = env::vars_os().filter_map(|(name, it)| Some((name.into_string().ok()?, it)));
        let settings = Vec::from_iter(settings.filter(|(name, _)| is_for_tests(name)));
        let mut variables = vec![
            ("NMT_TRACE", tracer.as_os_str()),
            ("CARGO_TARGET_DIR", target.as_os_str()),
            ("PATH", &search),
            // Some subjects are written in Rust.
            ("RUSTUP_HOME", rustup.as_os_str()),
        ];
        variables.extend(settings.iter().map(|(name, value)| (name.as_str(), value.as_os_str())));
        let mut command = shell::as_root(program, &variables);
        command.current_dir(workspace_root().join("tests"));
        Ok(command)
    }
}

/// Gives the subjects that root compiled back to the user, so that `cargo clean` can remove them.
pub fn reclaim_subjects() -> Result<()> {
    let subjects = target_dir().join("subjects");
    if shell::is_root() || !subjects.exists() {
        return Ok(());
    }
    shell::run(
        shell::as_root("chown", &[]).args(["-R", "--reference"]).args([target_dir(), subjects]),
    )
}
