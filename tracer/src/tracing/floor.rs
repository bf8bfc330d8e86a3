//! The least that tracing malloc and free can cost, for the benchmark to compare with.

use anyhow::{Context, Result};

use super::code::CodeMap;
use super::probes::points;
use super::settings::Config;
use super::workshop::Workshop;
use crate::bpf::{Links, Scope};
use crate::elf::Hook;
use crate::process::Target;

/// Probes at the tracer's own points, with programs that do nothing. In place until dropped.
pub struct EmptyProbes {
    _links: Links,
}

impl EmptyProbes {
    pub fn attach(pid: u32) -> Result<Self> {
        let view = Target::open(pid)?.view().context("the process has exited")?;
        let mut workshop =
            Workshop::new(Config { max_blocks: 1, max_sites: 1, ..Config::default() })?;
        let (mut code, mut links) = (CodeMap::default(), Links::default());
        code.scan(&mut workshop, view, &view.mappings()?)?;
        for module in code.iter().map(|placed| &placed.module) {
            let (uprobes, scope) = (&workshop.kernel.uprobes, Scope { pid, thread: view.thread });
            let returns = points(module, |hook| hook == Hook::EntryAndReturn);
            links.extend(uprobes.attach("on_no_return", module.elf.file(), &returns, scope)?);
            links.extend(uprobes.attach(
                "on_nothing",
                module.elf.file(),
                &points(module, |_| true),
                scope,
            )?);
        }
        Ok(Self { _links: links })
    }
}
