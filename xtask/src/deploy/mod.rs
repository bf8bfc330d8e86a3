//! `cargo xtask deploy`: the packages and the image at work, in a guest with systemd and Podman.

mod inputs;

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use nmt_trace_tests::{Program, target_dir, workspace_root};

use crate::{build, dist, setup, shell, vm};

const SUITE: &str = "deploy_guest";
const PASSED: &str = "the deployments passed";

#[derive(clap::Args)]
pub struct Args {
    /// The kernel to boot
    #[arg(long, default_value = "6.1", value_parser = vm::series())]
    kernel: String,
    /// Arguments for the suite, such as part of a test's name
    #[arg(last = true)]
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    setup::packages(&["dbus", "python3", "systemd"])?;
    let (made, released) = (dist::build()?, inputs::released_package()?);
    let quote = |path: &Path| shell::quote(&path.to_string_lossy());
    let variables = [
        ("NMT_TRACE_TEST_DEB", made.deb),
        ("NMT_TRACE_TEST_RPM", made.rpm),
        ("NMT_TRACE_TEST_IMAGE", made.image),
        ("NMT_TRACE_TEST_RELEASED_DEB", released),
        // The compiler is slow under emulation.
        ("NMT_TRACE_TEST_SERVICE", Program::new("service.c").build()),
    ];
    let variables = variables.map(|(name, path)| format!("{name}={}", quote(&path))).join(" ");
    let tests = format!(
        "{variables} {} --ignored --test-threads=1 --nocapture --color never {} && echo {PASSED}",
        quote(build::suite_alone(SUITE)?.suite(SUITE)?),
        args.filters.join(" "),
    );
    let start = format!(
        "exec sh {} {} {}",
        quote(&workspace_root().join("xtask/src/deploy/systemd.sh")),
        quote(&inputs::podman()?),
        shell::quote(&tests),
    );
    let log = target_dir().join("vm/deploy.log");
    vm::run_alone(&args.kernel, &start, &log)?;
    let console = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    println!("{console}");
    ensure!(console.contains(PASSED), "the deployments failed on Linux {}", args.kernel);
    Ok(())
}
