//! The jobs that place uprobes.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use crate::bpf::{Kernel, Links, Scope};
use crate::elf::Hook;
use crate::process::{Target, View};
use crate::tracing::attach;
use crate::tracing::jobs::Placement;
use crate::tracing::module::Module;
use crate::tracing::settings::RiskyReturnProbes;
use crate::tracing::shared::Shared;

const SECCOMP_RISK: &str = "on this kernel a return probe will kill it if it installs a seccomp filter; `nmt-trace why` and --level maps are safe";
const SIGNAL_STACK_RISK: &str = "without uprobe sessions (Linux 6.13) a return probe will kill it if a signal handler calls malloc on an alternate stack; `nmt-trace why` and --level maps are safe";

pub fn place(
    shared: &Shared,
    target: Target,
    view: View,
    module: &Module,
    scope: Option<Scope>,
) -> Result<Placement> {
    let (kernel, survey, file) = (&shared.kernel, &module.survey, module.elf.file());
    let scope = scope.unwrap_or(Scope { pid: target.pid, thread: view.thread });
    let has_returns = survey.probes.iter().any(|probe| probe.hook == Hook::EntryAndReturn);
    let kills_under_seccomp = has_returns && shared.calibration()?.kills_under_seccomp;
    let lacks_sessions = has_returns && !kernel.uprobes.has_sessions(scope);
    let risks = [(SECCOMP_RISK, kills_under_seccomp), (SIGNAL_STACK_RISK, lacks_sessions)];
    let mut risks = Vec::from_iter(risks.into_iter().filter(|it| it.1).map(|it| it.0));

    let mut probes = &survey.probes;
    if !risks.is_empty() && shared.settings.risky_return_probes == RiskyReturnProbes::Avoid {
        risks.clear();
        probes = survey.probes_without_returns.as_ref().map_err(|why| {
            anyhow!(
                "a return probe could kill it on this kernel, and nothing else will do for {why}"
            )
        })?;
    } else {
        ensure!(
            !(kills_under_seccomp && target.is_under_seccomp()),
            "on this kernel a return probe would kill process {}, which runs under seccomp: use `nmt-trace why` or --level maps, or update the kernel",
            target.pid
        );
    }
    let mut links = Links::default();
    for (program, points) in module.runtimes.iter().filter_map(|it| it.heap_probes()) {
        links.extend(kernel.uprobes.attach(program, file, &points, scope)?);
    }
    Ok(Placement { links: attach::heap_probes(kernel, file, probes, scope, links)?, scope, risks })
}

/// When a probe is removed, the kernel clears its place in every process that no other probe is for.
/// So one more is placed at each point, and removed.
pub fn clear_children(
    kernel: &Kernel,
    children: &[u32],
    modules: &[Arc<Module>],
    scope: Scope,
) -> Result<()> {
    let have_breakpoints = scope.thread == scope.pid && kernel.uprobes.outlast_a_fork();
    if !have_breakpoints || !children.iter().any(|&thread| View { thread }.is_alive()) {
        return Ok(());
    }
    for module in modules {
        let mut points = attach::points(&module.survey.probes, |_| true);
        let of_runtimes = module.runtimes.iter().filter_map(|it| it.heap_probes());
        points.extend(of_runtimes.flat_map(|(_, points)| points));
        let without_returns = module.survey.probes_without_returns.as_deref().unwrap_or_default();
        points.extend(attach::points(without_returns, |_| !kernel.uprobes.has_sessions(scope)));
        points.sort_by_key(|it| it.file_offset);
        points.dedup_by_key(|it| it.file_offset);
        drop(kernel.uprobes.attach("on_nothing", module.elf.file(), &points, scope)?);
    }
    Ok(())
}
