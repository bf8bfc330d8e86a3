//! Installs what is missing, saying so first.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nmt_trace_tests::{cargo, target_dir};

use crate::shell;

const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";
const LLVM_PACKAGES: &[&str] = &["llvm-22-dev", "libpolly-22-dev"];
const BPF_LINKER: &str = "0.13.0";

/// apt-get, under a policy that keeps it from starting the servers that it installs.
const APT_GET: &str = r#"
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm $policy' EXIT; trap 'exit 1' INT TERM HUP
    printf '#!/bin/sh\nexit 101\n' > $policy && chmod +x $policy
fi
apt-get "$@" > /dev/null"#;

/// The Debian packages that the suites run or link, one a line.
#[rustfmt::skip]
const TEST_PACKAGES: &[&str] = &[
    "bpftool",
    "chromium",
    "curl",
    "dwz",
    "g++",
    "gcc-multilib",
    "golang-go",
    "gunicorn",
    "libapr1-dev",
    "libjemalloc-dev",
    "libmimalloc2.0",
    "libpython3.11",
    "libtcmalloc-minimal4",
    "musl-tools",
    "nginx-light",
    "node-typescript",
    "openjdk-17-jdk-headless",
    "poppler-utils",
    "postgresql-15",
    "procps",
    "prometheus",
    "python3",
    "python3-lxml",
    "python3-numpy",
    "python3-pil",
    "redis-server",
    "redis-tools",
    "rpm",
    "sqlite3",
    "sudo",
    "systemd",
    "tmux",
    "umoci",
    "valgrind",
    "xz-utils",
];

pub fn for_tests() -> Result<()> {
    packages(&[LLVM_PACKAGES, TEST_PACKAGES].concat())?;
    other_glibcs()?;
    mimalloc_3()?;
    bpf_toolchain().map(drop)
}

/// The census is tested on these versions of malloc too. The tests find them in `target/glibc`.
fn other_glibcs() -> Result<()> {
    let cache = cache_dir()?.join("glibc");
    for version in ["2.17", "2.28", "2.39"].into_iter().filter(|it| !cache.join(it).exists()) {
        conda_package(&format!("sysroot_linux-64={version}"), &cache.join(version))?;
    }
    link_in_target(&cache, "glibc")
}

/// Debian has version 2. The tests find this one in `target/mimalloc`.
fn mimalloc_3() -> Result<()> {
    let cache = cache_dir()?.join("mimalloc");
    if !cache.exists() {
        conda_package("mimalloc=3.4.1", &cache)?;
    }
    link_in_target(&cache, "mimalloc")
}

fn link_in_target(cache: &Path, name: &str) -> Result<()> {
    let link = target_dir().join(name);
    if !link.is_symlink() {
        std::fs::create_dir_all(target_dir())?;
        std::os::unix::fs::symlink(cache, link)?;
    }
    Ok(())
}

/// Installs one package of conda-forge's, without what it depends on.
fn conda_package(package: &str, prefix: &Path) -> Result<()> {
    eprintln!("xtask: installing {package} with micromamba into {}", prefix.display());
    let options = ["create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge"];
    shell::run(Command::new("micromamba").args(options).args([package, "-p"]).arg(prefix))
}

/// Downloads that outlive `cargo clean`.
pub fn cache_dir() -> Result<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let cache = cache.context("HOME is not set")?.join("nmt-trace");
    std::fs::create_dir_all(&cache)
        .with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

/// Installs those of these Debian packages that are missing.
pub fn packages(names: &[&str]) -> Result<()> {
    let list = ["--show", "--showformat=${db:Status-Status} ${Package}\n"];
    let known = shell::read(Command::new("dpkg-query").args(list))
        .with_context(|| format!("this needs Debian or Ubuntu, to install {}", names.join(" ")))?;
    let installed =
        Vec::from_iter(known.lines().filter_map(|line| line.strip_prefix("installed ")));
    let missing = Vec::from_iter(names.iter().copied().filter(|name| !installed.contains(name)));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing with apt-get, as root: {}", missing.join(" "));
    update_package_lists()?;
    let quiet = [("DEBIAN_FRONTEND", OsStr::new("noninteractive"))];
    let options = ["-qq", "-o", "DPkg::Lock::Timeout=600", "--no-install-recommends", "install"];
    shell::run(
        shell::as_root("sh", &quiet).args(["-c", APT_GET, "sh"]).args(options).args(&missing),
    )
    .context("apt-get failed; if this release has no LLVM 22, add LLVM's own apt repository")
}

/// One unreachable repository fails the update, and need not stop us: the next step will tell.
pub fn update_package_lists() -> Result<()> {
    shell::as_root("apt-get", &[])
        .args(["-qq", "update"])
        .status()
        .context("cannot run apt-get")?;
    Ok(())
}

/// Installs what building the eBPF object needs, and returns the variables to build it with: a
/// `PATH` with bpf-linker and LLVM's tools, and the directory that holds the source of `core`.
pub fn bpf_toolchain() -> Result<Vec<(OsString, OsString)>> {
    packages(LLVM_PACKAGES)?;
    let cache = cache_dir()?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let ours = [cache.join("bin"), LLVM_BIN.into()];
    let search = env::join_paths(ours.into_iter().chain(env::split_paths(&inherited)))?;

    let version = Command::new("bpf-linker").arg("--version").env("PATH", &search).output();
    if !version.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(BPF_LINKER)) {
        eprintln!("xtask: building bpf-linker {BPF_LINKER} into {}", cache.display());
        shell::run(
            cargo()
                .args(["install", "--quiet", "--locked", &format!("bpf-linker@{BPF_LINKER}")])
                .args(["--no-default-features", "--features", "llvm-22", "--root"])
                .arg(&cache)
                .env("PATH", &search),
        )?;
    }
    let library = core_source(&cache)?;
    Ok(vec![("PATH".into(), search), ("__CARGO_TESTS_ONLY_SRC_ROOT".into(), library.into())])
}

/// The standard library's source, from rustup or, where that cannot download, from conda-forge.
fn core_source(cache: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let sysroot = shell::read(Command::new("rustc").args(["--print", "sysroot"]))?;
    let version = shell::read(Command::new("rustc").arg("--version"))?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let prefix = cache.join(format!("rust-src-{version}"));
    let places = [Path::new(sysroot.trim()).join(LIBRARY), prefix.join(LIBRARY)];
    let find = || places.iter().find(|place| place.exists()).cloned();

    if find().is_none() {
        eprintln!("xtask: installing rust-src with rustup");
        if shell::run(Command::new("rustup").args(["component", "add", "rust-src"])).is_err() {
            conda_package(&format!("rust-src={version}"), &prefix)
                .context("neither rustup nor micromamba could install rust-src")?;
        }
    }
    // Cargo reports resolved paths, and the build must recognise them to strip them.
    Ok(find().context("rust-src is still missing")?.canonicalize()?)
}
