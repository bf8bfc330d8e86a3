//! What the tracer does while a launched process waits for it.

use anyhow::Result;

use super::engine::{Engine, Mailbox};
use super::settings::{Depth, Plan};
use super::state::Origin;
use crate::process::Holder;

/// The command may run on after the tracing has ended. Then nothing answers, and nothing waits.
pub struct LaunchHooks {
    pub engine: Mailbox<Engine>,
    /// For the command's first exec.
    pub plan: Option<Plan>,
}

impl LaunchHooks {
    fn wait_until_settled(&self, pid: u32) {
        let settled =
            self.engine.ask(move |engine, reply| engine.processes.reply_when_settled(pid, reply));
        if let Some(Err(error)) = settled {
            log::warn!("process {pid}: {}", crate::model::printable(&format!("{error:#}")));
        }
    }
}

impl Holder for LaunchHooks {
    fn at_exec(&mut self, pid: u32) -> Result<()> {
        let Some(plan) = self.plan.take() else {
            self.engine.send(move |engine| engine.processes.check_for_exec(pid));
            self.wait_until_settled(pid);
            return Ok(());
        };
        let attach = move |engine: &mut Engine, reply| {
            engine.processes.attach(pid, plan, Origin::Exec, reply);
        };
        self.engine.ask(attach).unwrap_or(Ok(()))
    }

    fn at_fork(&mut self, parent: u32, child: u32, shares_memory: bool) {
        self.engine.send(move |engine| engine.processes.on_fork(parent, child, shares_memory));
        self.wait_until_settled(child);
    }

    fn at_signal(&mut self, pid: u32, signal: i32) -> bool {
        let is_ours = self.engine.call(move |Engine { processes, .. }| {
            processes.step(processes.id_of(pid)?, |traced, _| traced.take_hold(signal))
        });
        let is_ours = is_ours.flatten().unwrap_or(false);
        if is_ours {
            self.wait_until_settled(pid);
        }
        is_ours
    }

    fn at_exit(&mut self, pid: u32, _: u32) {
        // Its last resident figures, and the names that only its memory has, are read for this snapshot.
        let depth = Depth { sites: false, history: false, ..Depth::FULL };
        self.engine.ask(move |engine, reply| engine.snapshot(Some(vec![pid]), depth, reply));
    }
}
