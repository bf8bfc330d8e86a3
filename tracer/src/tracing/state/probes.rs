//! The uprobes of one process: which are in place, and which are on their way in or out.

use std::sync::Arc;

use super::step::Step;
use crate::bpf::{Links, Scope};
use crate::elf::Role;
use crate::tracing::jobs::{Job, Placement};
use crate::tracing::module::Module;

/// How long after an exec the loader may take to map the last program's allocator again.
const CARRY_NANOS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct Probes {
    scope: Option<Scope>,
    placed: Vec<(Arc<Module>, Links)>,
    placing: Option<Placing>,
    removals: usize,
    /// Libraries whose probes stay through an exec, so that they are live from their first call,
    /// and until when.
    carried: (Vec<Arc<Module>>, u64),
    /// The placing hangs, and a removal does.
    stalls: (bool, bool),
    /// New children that are not traced, and may have inherited breakpoints.
    pub children: Vec<u32>,
}

struct Placing {
    module: Arc<Module>,
    /// All probes were removed meanwhile, and these must follow.
    is_cancelled: bool,
}

fn has(modules: &[Arc<Module>], module: &Arc<Module>) -> bool {
    modules.iter().any(|it| Arc::ptr_eq(it, module))
}

impl Probes {
    /// Starts the work that leaves probes in the `wanted` files, and in no others.
    pub fn advance(&mut self, step: &mut Step, wanted: &[Arc<Module>]) {
        let (carried, until) = &mut self.carried;
        carried.retain(|module| step.now.nanos < *until && !has(wanted, module));
        let is_unwanted =
            |(module, _): &mut (Arc<Module>, Links)| !has(wanted, module) && !has(carried, module);
        let unwanted = Vec::from_iter(self.placed.extract_if(.., is_unwanted).map(|it| it.1));
        self.remove(step, unwanted);
        // Old and new probes together would see each call twice.
        if self.is_idle()
            && let Some(module) = wanted.iter().find(|it| !self.covers(it))
        {
            self.placing = Some(Placing { module: module.clone(), is_cancelled: false });
            step.start(Job::PlaceProbes { module: module.clone(), scope: self.scope });
        }
    }

    pub fn remove_all(&mut self, step: &mut Step) {
        self.scope = None;
        self.carried.0.clear();
        self.cancel_placing();
        let links = Vec::from_iter(self.placed.drain(..).map(|(_, links)| links));
        self.remove(step, links);
    }

    /// The new program probably has the same libc and allocator; its other files are new.
    pub fn carry_through_exec(&mut self, now: u64) {
        self.cancel_placing();
        let libraries = self.modules().filter(|it| it.survey.role != Role::Owner);
        self.carried = (libraries.cloned().collect(), now + CARRY_NANOS);
    }

    /// Returns the file that has probes from now on.
    pub fn on_placed(&mut self, step: &mut Step, placement: Placement) -> Option<Arc<Module>> {
        self.stalls.0 = false;
        match self.placing.take() {
            Some(Placing { module, is_cancelled: false }) => {
                self.scope = Some(placement.scope);
                self.placed.push((module.clone(), placement.links));
                Some(module)
            }
            _ => {
                self.remove(step, vec![placement.links]);
                None
            }
        }
    }

    /// Returns whether those probes were still wanted.
    pub fn on_not_placed(&mut self) -> bool {
        self.stalls.0 = false;
        self.placing.take().is_some_and(|it| !it.is_cancelled)
    }

    pub fn clear_children(&mut self, step: &mut Step) {
        let children = std::mem::take(&mut self.children);
        if let Some(scope) = self.scope.filter(|_| !children.is_empty()) {
            let modules = self.modules().cloned().collect();
            step.start(Job::ClearChildren { children, modules, scope });
        }
    }

    pub fn on_removed(&mut self) {
        self.removals -= 1;
        self.stalls.1 &= self.removals != 0;
    }

    /// Returns whether those probes were still wanted.
    pub fn on_placing_stalled(&mut self) -> bool {
        self.stalls.0 = true;
        self.placing.as_ref().is_some_and(|it| !it.is_cancelled)
    }

    pub fn on_removal_stalled(&mut self) {
        self.stalls.1 = true;
    }

    pub fn is_stalled(&self) -> bool {
        self.stalls.0 || self.stalls.1
    }

    pub fn is_idle(&self) -> bool {
        self.placing.is_none() && self.removals == 0
    }

    /// Whether no probe of the process is in the kernel.
    pub fn are_all_out(&self) -> bool {
        self.is_idle() && self.placed.is_empty()
    }

    pub fn covers(&self, module: &Arc<Module>) -> bool {
        self.modules().any(|it| Arc::ptr_eq(it, module))
    }

    pub fn modules(&self) -> impl Iterator<Item = &Arc<Module>> {
        self.placed.iter().map(|(module, _)| module)
    }

    pub fn scope(&self) -> Option<Scope> {
        self.scope
    }

    /// Whether they hang on a thread other than the main one, whose end makes no event.
    pub fn hang_on_a_worker(&self) -> bool {
        self.scope.is_some_and(|it| it.thread != it.pid)
    }

    fn cancel_placing(&mut self) {
        self.placing.iter_mut().for_each(|it| it.is_cancelled = true);
    }

    fn remove(&mut self, step: &mut Step, links: Vec<Links>) {
        if !links.is_empty() {
            self.removals += 1;
            step.start(Job::RemoveProbes(links));
        }
    }
}
