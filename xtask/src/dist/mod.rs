//! What users install: a Debian package and a static binary.

mod check;
mod deb;

use std::fs;
use std::path::Path;

use anyhow::Result;
use nmt_trace_tests::{cargo, target_dir};

use crate::{build, setup, shell};

#[derive(clap::Args)]
pub struct Args {
    /// Also install each, and the last commit by `cargo install --git`, and trace with them
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    setup::packages(&["dpkg-dev"])?;
    let out = target_dir().join("dist");
    fs::create_dir_all(&out)?;
    let package = deb::build(&build::release(&[])?.program("nmt-trace")?, &out)?;
    let portable = out.join("nmt-trace-static");
    link_statically(&portable)?;
    println!("{}\n{}", package.display(), portable.display());
    if args.check { check::all(&package, &portable) } else { Ok(()) }
}

/// Only the last crate needs the flag, so the release build's libraries serve as they are.
fn link_statically(to: &Path) -> Result<()> {
    let options = "rustc --locked --release --package nmt-trace --bin nmt-trace --";
    let flags = ["-Ctarget-feature=+crt-static", "-Cstrip=symbols"];
    shell::run(cargo().args(options.split(' ')).args(flags))?;
    fs::copy(target_dir().join("release/nmt-trace"), to)?;
    Ok(())
}
