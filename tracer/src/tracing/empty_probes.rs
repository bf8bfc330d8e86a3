//! The least that tracing malloc and free can cost, for the benchmark to compare with.

use anyhow::{Context, Result};

use super::attach::points;
use super::settings::{Config, RiskyReturnProbes};
use super::shared::Shared;
use crate::bpf::{Links, MmapLockProbes, Scope};
use crate::elf::Hook;
use crate::process::Target;

/// Probes at the tracer's own points, with programs that do nothing. In place until dropped.
pub struct EmptyProbes {
    _links: Links,
}

impl EmptyProbes {
    pub fn attach(pid: u32) -> Result<Self> {
        let view = Target::open(pid)?.view().context("the process has exited")?;
        let config = Config { max_blocks: 1, max_sites: 1, ..Config::default() };
        let shared =
            Shared::new(config, RiskyReturnProbes::Warn, MmapLockProbes::WhereCheap, None)?;
        let (uprobes, scope) = (&shared.kernel.uprobes, Scope { pid, thread: view.thread });
        let mut links = Links::default();
        for mapping in view.mappings()?.iter().filter(|it| it.executable && it.is_file()) {
            let rules = &shared.settings.config.rules;
            let Some(module) = shared.modules.of(view, mapping, rules)? else { continue };
            let (file, probes) = (module.elf.file(), &module.survey.probes);
            let returns = points(probes, |hook| hook == Hook::EntryAndReturn);
            links.extend(uprobes.attach("on_no_return", file, &returns, scope)?);
            links.extend(uprobes.attach("on_nothing", file, &points(probes, |_| true), scope)?);
        }
        Ok(Self { _links: links })
    }
}
