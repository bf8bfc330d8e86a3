//! The uprobes of one process.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;

use super::modules::Module;
use crate::bpf::{Kernel, Links, Point, Scope};
use crate::elf::Hook;

/// In the order of attaching: no call is seen to begin before its end and every release would be.
const PROGRAMS: [(&str, Hook); 5] = [
    ("on_return", Hook::EntryAndReturn),
    ("on_exit", Hook::Exit),
    ("on_release", Hook::Entry),
    ("on_call", Hook::EntryAndReturn),
    ("on_throwing_call", Hook::EntryWithExits),
];

/// They follow the process through an exec, and catch a file again when it is mapped again.
#[derive(Default)]
pub struct Probes {
    pub scope: Option<Scope>,
    placed: Vec<(Arc<Module>, Links)>,
    closing: Option<JoinHandle<()>>,
}

impl Probes {
    /// Probes a file, unless it needs none or has them. Returns whether it did.
    pub fn cover(&mut self, kernel: &Kernel, module: &Arc<Module>, scope: Scope) -> Result<bool> {
        let in_jvm = jvm_points(module);
        if module.survey.probes.is_empty() && in_jvm.is_empty()
            || self.placed.iter().any(|(it, _)| Arc::ptr_eq(it, module))
        {
            return Ok(false);
        }
        // Old and new probes together would see each call twice.
        self.wait_for_removal();
        let scope = *self.scope.get_or_insert(scope);
        let mut links = kernel.uprobes.attach("on_jvm_call", module.elf.file(), &in_jvm, scope)?;
        for (program, hook) in PROGRAMS {
            let points = points(module, |it| it == hook);
            let earlier = std::mem::replace(
                &mut links,
                kernel.uprobes.attach(program, module.elf.file(), &points, scope)?,
            );
            links.extend(earlier);
        }
        self.placed.push((module.clone(), links));
        Ok(true)
    }

    /// Takes all of them out, in the background.
    pub fn remove(&mut self) {
        self.scope = None;
        if !self.placed.is_empty() {
            let placed = std::mem::take(&mut self.placed);
            self.closing = Some(std::thread::spawn(move || drop(placed)));
        }
    }

    pub fn wait_for_removal(&mut self) {
        if let Some(closing) = self.closing.take() {
            closing.join().expect("dropping links does not panic");
        }
    }

    /// Whether they hang on a thread other than the main one, whose end makes no event.
    pub fn hang_on_a_worker(&self) -> bool {
        self.scope.is_some_and(|it| it.thread != it.pid)
    }

    /// Frees forked children of the breakpoints they inherited.
    ///
    /// When a probe is removed, the kernel clears its place in every process that no other probe is for.
    pub fn clear_from_children(&self, kernel: &Kernel) -> Result<()> {
        let Some(scope) =
            self.scope.filter(|it| it.thread == it.pid && kernel.uprobes.outlast_a_fork())
        else {
            return Ok(());
        };
        for (module, _) in &self.placed {
            let links = kernel.uprobes.attach(
                "on_nothing",
                module.elf.file(),
                &[points(module, |_| true), jvm_points(module)].concat(),
                scope,
            )?;
            std::thread::spawn(move || drop(links));
        }
        Ok(())
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.remove();
    }
}

pub fn points(module: &Module, wanted: impl Fn(Hook) -> bool) -> Vec<Point> {
    let probes = module.survey.probes.iter().filter(|probe| wanted(probe.hook));
    probes.map(|&probe| probe.into()).collect()
}

fn jvm_points(module: &Module) -> Vec<Point> {
    module.jvm.iter().flat_map(|library| library.heap_probes()).map(Point::from).collect()
}
