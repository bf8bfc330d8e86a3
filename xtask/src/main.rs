//! The project's chores: `cargo xtask --help`.

mod api;
mod bench;
mod build;
mod deploy;
mod dist;
mod ebpf;
#[cfg(test)]
mod imports;
mod setup;
mod shell;
mod test;
mod vm;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Build, test and measure nmt-trace")]
enum Task {
    /// Build nmt-trace and run it, under sudo if you are not root
    #[command(disable_help_flag = true)]
    Run {
        /// Arguments for nmt-trace
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Install what is missing, then run every test, those on the real kernel too
    Test(test::Args),
    /// Run the core kernel tests on Debian's 6.1 and 6.12 kernels, in QEMU
    Vm(vm::Args),
    /// Measure speed and memory, and print the tables as Markdown
    Bench(bench::Args),
    /// Build the Debian package, the RPM, the container image and the static binary
    Dist(dist::Args),
    /// Test the packages under systemd and the image under Podman, in QEMU
    Deploy(deploy::Args),
    /// Rebuild the committed object of the kernel programs
    Ebpf(ebpf::Args),
    /// Check that the library still offers all that was released
    Api(api::Args),
    /// Only install what `test` and `vm` need
    Setup,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Run { .. } => run(),
        Task::Test(args) => test::run(&args),
        Task::Vm(args) => vm::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::Deploy(args) => deploy::run(&args),
        Task::Ebpf(args) => ebpf::run(&args),
        Task::Api(args) => api::run(&args),
        Task::Setup => setup::for_tests().and_then(|()| vm::prepare()),
    }
}

fn run() -> Result<()> {
    let tracer = build::release(&[])?.program("nmt-trace")?;
    // Clap drops a leading `--`, which is what tells nmt-trace to launch a command.
    let arguments = std::env::args_os().skip(2);
    Err(shell::as_root(tracer, &[]).args(arguments).exec()).context("cannot start nmt-trace")
}
