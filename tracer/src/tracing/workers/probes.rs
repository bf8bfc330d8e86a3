//! The jobs that place uprobes.

use std::sync::{Arc, Once};

use anyhow::{Result, anyhow, ensure};

use crate::bpf::{Links, Scope};
use crate::elf::Hook;
use crate::process::{Target, View};
use crate::tracing::attach;
use crate::tracing::jobs::Placement;
use crate::tracing::module::Module;
use crate::tracing::settings::RiskyReturnProbes;
use crate::tracing::shared::Shared;

const SECCOMP_RISK: &str = "on this kernel a return probe will kill a traced process that installs a seccomp filter; `nmt-trace why` and --level maps are safe";
const SIGNAL_STACK_RISK: &str = "a return probe will kill a traced process whose signal handler calls malloc on an alternate stack, unless only one is traced, on Linux 6.13 or later; `nmt-trace why` and --level maps are safe";

pub fn place(
    shared: &Shared,
    target: Target,
    view: View,
    module: &Module,
    scope: Option<Scope>,
) -> Result<Placement> {
    let (kernel, survey, file) = (&shared.kernel, &module.survey, module.elf.file());
    let scope = scope.unwrap_or(Scope { pid: target.pid, thread: view.thread });
    let probes = match shared.settings.risky_return_probes {
        _ if !has_returns(module) => &survey.probes,
        RiskyReturnProbes::Avoid => survey.probes_without_returns.as_ref().map_err(|why| {
            anyhow!("a return probe could kill it, and {why}; `nmt-trace --pid` takes that risk")
        })?,
        RiskyReturnProbes::Warn => {
            warn_of_return_probes(shared, target, scope)?;
            &survey.probes
        }
    };
    attach::load_programs(kernel, probes, scope)?;
    let mut links = Links::default();
    for (program, points) in module.runtimes.iter().filter_map(|it| it.heap_probes()) {
        links.extend(kernel.uprobes.attach(program, file, &points, scope)?);
    }
    Ok(Placement { links: attach::heap_probes(kernel, file, probes, scope, links)?, scope })
}

fn has_returns(module: &Module) -> bool {
    module.survey.probes.iter().any(|probe| probe.hook == Hook::EntryAndReturn)
}

/// Each risk is told once. Fails if the process is sure to be killed.
fn warn_of_return_probes(shared: &Shared, target: Target, scope: Scope) -> Result<()> {
    static WARNINGS: [Once; 2] = [const { Once::new() }; 2];
    if shared.calibration()?.kills_under_seccomp {
        ensure!(
            !target.is_under_seccomp(),
            "on this kernel a return probe would kill process {}, which runs under seccomp: use `nmt-trace why` or --level maps, or update the kernel",
            target.pid
        );
        WARNINGS[0].call_once(|| log::warn!("{SECCOMP_RISK}"));
    }
    let is_only_one = *shared.first_with_return_probes.get_or_init(|| scope.pid) == scope.pid;
    if !is_only_one || !shared.kernel.uprobes.has_sessions(scope) {
        WARNINGS[1].call_once(|| log::warn!("{SIGNAL_STACK_RISK}"));
    }
    Ok(())
}

/// When a probe is removed, the kernel clears its place in every process that no other probe is for.
/// So one more is placed at each point, and removed.
pub fn clear_children(
    shared: &Shared,
    children: &[u32],
    modules: &[Arc<Module>],
    scope: Scope,
) -> Result<()> {
    let kernel = &shared.kernel;
    let avoids_returns = shared.settings.risky_return_probes == RiskyReturnProbes::Avoid;
    let have_breakpoints = scope.thread == scope.pid && kernel.uprobes.outlast_a_fork();
    if !have_breakpoints || !children.iter().any(|&thread| View { thread }.is_alive()) {
        return Ok(());
    }
    for module in modules {
        let survey = &module.survey;
        let without_returns = survey.probes_without_returns.as_ref().ok();
        let probes = without_returns
            .filter(|_| avoids_returns && has_returns(module))
            .unwrap_or(&survey.probes);
        let mut points = attach::points(probes, |_| true);
        let of_runtimes = module.runtimes.iter().filter_map(|it| it.heap_probes());
        points.extend(of_runtimes.flat_map(|(_, points)| points));
        drop(kernel.uprobes.attach("on_nothing", module.elf.file(), &points, scope)?);
    }
    Ok(())
}
