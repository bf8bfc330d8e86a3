//! What users install: a Debian package, an RPM, a container image and a static binary.

mod check;
mod contents;
mod deb;
mod image;
mod rpm;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nmt_trace_tests::{cargo, target_dir};

use crate::{build, setup, shell};

#[derive(clap::Args)]
pub struct Args {
    /// Also trace with the Debian package, the static binary and a `cargo install --git` of HEAD
    #[arg(long)]
    check: bool,
}

pub struct Products {
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub image: PathBuf,
    portable: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let made = build()?;
    for path in [&made.deb, &made.rpm, &made.image, &made.portable] {
        println!("{}", path.display());
    }
    if args.check { check::all(&made.deb, &made.portable) } else { Ok(()) }
}

pub fn build() -> Result<Products> {
    setup::packages(&["dpkg-dev", "rpm", "umoci"])?;
    let out = target_dir().join("dist");
    fs::create_dir_all(&out)?;
    let deb = deb::build(&build::release(&[])?.program("nmt-trace")?, &out)?;
    let portable = out.join("nmt-trace-static");
    link_statically(&portable)?;
    let (rpm, image) = (rpm::build(&portable, &out)?, image::build(&portable, &out)?);
    Ok(Products { deb, rpm, image, portable })
}

/// Only the last crate needs the flag, so the release build's libraries serve as they are.
fn link_statically(to: &Path) -> Result<()> {
    let options = "rustc --locked --release --package nmt-trace --bin nmt-trace --";
    let flags = ["-Ctarget-feature=+crt-static", "-Cstrip=symbols"];
    shell::run(cargo().args(options.split(' ')).args(flags))?;
    fs::copy(target_dir().join("release/nmt-trace"), to)?;
    Ok(())
}
