//! `nmt-trace completions` and `man-pages`, both made from the options themselves.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Command;

use super::output;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManPages {
    directory: PathBuf,
}

pub fn completions(args: Completions, mut command: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "nmt-trace", &mut script);
    output::print(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man_pages(args: ManPages, command: Command) -> Result<ExitCode> {
    std::fs::create_dir_all(&args.directory)?;
    clap_mangen::generate_to(command, args.directory)?;
    Ok(ExitCode::SUCCESS)
}
