//! Builds the kernel programs. Their object is committed, so that users need only stable Rust.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nmt_trace_tests::{cargo, target_dir, workspace_root};

use crate::{setup, shell};

const OBJECT: &str = "tracer/src/bpf/tracer.bpf.o";
const TARGET: &str = "bpfel-unknown-none";

#[derive(clap::Args)]
pub struct Args {
    /// Only run rustfmt and clippy on the programs
    #[arg(long)]
    lint: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.lint {
        return lint();
    }
    fs::write(workspace_root().join(OBJECT), build()?)
        .with_context(|| format!("cannot write {OBJECT}"))
}

pub fn check_fresh() -> Result<()> {
    let committed = fs::read(workspace_root().join(OBJECT)).unwrap_or_default();
    ensure!(committed == build()?, "{OBJECT} is stale: run `cargo xtask ebpf` and commit it");
    Ok(())
}

fn lint() -> Result<()> {
    shell::run(cargo().current_dir(package()).args(["fmt", "--check"]))?;
    shell::run(cargo_for_bpf("clippy")?.args(["--", "-D", "warnings"]))
}

fn package() -> PathBuf {
    workspace_root().join("tracer-ebpf")
}

fn build() -> Result<Vec<u8>> {
    shell::run(&mut cargo_for_bpf("build")?)?;
    let linked = target_dir().join("ebpf").join(TARGET).join("release/tracer-ebpf");
    let stripped = linked.with_extension("o");
    let toolchain = setup::bpf_toolchain()?;
    let llvm = |program: &str, options: &[&str]| {
        shell::read(Command::new(program).envs(toolchain.clone()).args(options).arg(&linked))
    };
    // Mangled names hold a hash of the checkout's path.
    let mangled = llvm("llvm-nm", &["--just-symbol-name", "--no-sort"])?;
    let plain = llvm("llvm-nm", &["--just-symbol-name", "--no-sort", "--demangle"])?;
    let renames = mangled.lines().zip(plain.lines()).filter(|(from, to)| from != to);
    let mut strip = Command::new("llvm-objcopy");
    strip.args(renames.map(|(from, to)| format!("--redefine-sym={from}={to}")));
    shell::run(strip.envs(toolchain).arg("--strip-debug").args([&linked, &stripped]))?;
    Ok(fs::read(stripped)?)
}

fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    let toolchain = setup::bpf_toolchain()?;
    let core = toolchain.iter().find(|it| it.0 == "__CARGO_TESTS_ONLY_SRC_ROOT");
    let core = Path::new(&core.context("the source of `core` is missing")?.1);
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    // Each registry unpacks its crates into a directory named after it.
    let registries = fs::read_dir(cargo_home.context("HOME is not set")?.join("registry/src"))?;

    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"",
        "-Ctarget-cpu=v3",
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
        // With that expansion, even a small `memset` or `memmove` is a call that loops over bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
    ];
    // The object names its source files, and must not depend on where they were.
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    let mut flags = flags.map(String::from).to_vec();
    flags.push(remap(workspace_root(), ""));
    flags.extend(registries.flatten().map(|it| remap(&it.path(), "crates")));
    flags.push(remap(core, "library"));

    let mut command = cargo();
    command
        .current_dir(package())
        // An incremental build gives other code.
        .env("CARGO_INCREMENTAL", "0")
        .args([
            subcommand,
            "--quiet",
            "--locked",
            "--release",
            "-Zbuild-std=core",
            "--target",
            TARGET,
        ])
        .env("CARGO_TARGET_DIR", target_dir().join("ebpf"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_BOOTSTRAP", "1")
        .envs(toolchain);
    Ok(command)
}
