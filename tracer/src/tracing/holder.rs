//! What the tracer does while a launched process waits for it.

use std::sync::{Mutex, Weak};
use std::time::Duration;

use anyhow::Result;

use super::engine::Engine;
use super::program::Origin;
use super::settings::Plan;
use crate::process::Holder;

pub struct Holding {
    /// Weak, since the command may run on after the tracing has ended.
    engine: Weak<Mutex<Engine>>,
    /// For the command's first exec.
    plan: Option<Plan>,
}

impl Holding {
    pub fn new(engine: Weak<Mutex<Engine>>, plan: Plan) -> Self {
        Self { engine, plan: Some(plan) }
    }

    /// Runs `step` once the events that led to this stop have been applied.
    fn caught_up<T>(&self, step: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        let engine = self.engine.upgrade()?;
        let mut engine = engine.lock().unwrap();
        engine.catch_up();
        Some(step(&mut engine))
    }
}

impl Holder for Holding {
    fn at_exec(&mut self, pid: u32) -> Result<()> {
        let first = self.plan.take();
        let adopt =
            |engine: &mut Engine| first.map(|plan| engine.adopt(pid, plan, Origin::Exec, true));
        self.caught_up(adopt).flatten().unwrap_or(Ok(()))
    }

    fn at_fork(&mut self, parent: u32, child: u32, shares_memory: bool) {
        self.caught_up(|engine| engine.on_fork(parent, child, shares_memory));
    }

    fn at_signal(&mut self, pid: u32, signal: i32) -> bool {
        let take = |engine: &mut Engine| {
            let holds = &mut engine.live.get_mut(&pid)?.seen.holds;
            holds.iter().position(|&sent| sent == signal).map(|index| holds.swap_remove(index))
        };
        self.caught_up(take).flatten().is_some()
    }

    fn at_exit(&mut self, pid: u32, _: u32) {
        self.caught_up(|engine| engine.refresh(pid, Duration::ZERO));
    }
}
