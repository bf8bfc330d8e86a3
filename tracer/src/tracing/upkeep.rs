//! Following a traced process: its events, the news in its book, its cost, and /proc.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use tracer_common::book::{Book, Loss};
use tracer_common::event::{Event, Kind};
use tracer_common::ledger::key;
use tracer_common::owner::FileName;

use super::program::Program;
use super::sites::Stack;
use super::traced::Traced;
use super::workshop::Workshop;
use crate::process::View;

/// The share of a core that is worth a warning.
const DEAR: f64 = 0.1;

/// How much of the book's news has been acted on.
#[derive(Default)]
pub struct Seen {
    pub late_thread_exits: u64,
    /// Signals that the kernel side sent to hold a thread, and that have yet to reach the holder.
    pub holds: Vec<i32>,
    /// Children that are not traced, and may have inherited breakpoints.
    pub children: Vec<u32>,
    /// The count of execs that the events have reached.
    execs: u64,
    calls_started: u64,
    /// Calls whose end will never be counted.
    calls_unfinished: u64,
    /// Mapping events that may be missing, but not for a full buffer.
    events_doubted: u64,
    /// Those and the events lost, when the regions were last known to be right.
    events_lost: u64,
    warned_of_cost: bool,
}

impl Seen {
    pub fn is_in_a_call(&self, book: &Book) -> bool {
        book.calls_started.wrapping_sub(book.calls_finished) != self.calls_unfinished
    }
}

impl Traced {
    pub fn on_event(
        &mut self,
        workshop: &mut Workshop,
        kind: Kind,
        event: &Event,
        tail: &[u64],
    ) -> Result<()> {
        let program = &mut self.program;
        if kind == Kind::Exec {
            self.seen.execs = event.argument;
        } else if event.at >= program.memory.space.read_at {
            self.seen.execs = self.seen.execs.max(program.execs);
        }
        match kind {
            Kind::Claim => program.memory.claim(event.address),
            Kind::Stack => {
                let stack = Stack::new(&program.code, tail, event.argument != 0);
                program.stacks.insert(key(0, event.site), Arc::new(stack));
            }
            Kind::Code => return self.on_code(workshop, event, tail),
            Kind::Exec if event.argument > program.execs => return self.after_exec(workshop),
            Kind::Exit => return self.follow_threads(workshop),
            // Of a program that came and went before the tracer could look.
            _ if self.seen.execs < program.execs => {}
            _ => {
                if kind == Kind::Map && event.flags & libc::MAP_ANONYMOUS as u64 != 0 {
                    program
                        .code
                        .forget(&(event.address..event.address.saturating_add(event.length)));
                }
                if let Some(jvm) = &mut program.jvm {
                    jvm.before_mapping(kind, event, &mut program.memory.space.regions);
                }
                program.memory.space.apply(kind, event);
            }
        }
        Ok(())
    }

    /// Counts a loss that may have been of mapping events, so that /proc makes up for it.
    pub fn lose_events(&mut self, reason: &'static str, count: u64) {
        self.program.lose(reason, count);
        self.seen.events_doubted += count;
    }

    fn on_code(&mut self, workshop: &mut Workshop, event: &Event, name: &[u64]) -> Result<()> {
        self.seen.holds.extend((event.argument != 0).then_some(event.argument as i32));
        // Stands if the file is unmapped before it can be read.
        let name: Vec<u8> = FileName(name[..8].try_into()?).bytes().collect();
        self.program
            .names
            .entry(event.owner)
            .or_insert_with(|| String::from_utf8_lossy(&name).into());
        let known =
            self.program.code.at(event.address).is_some_and(|it| it.module.owner == event.owner);
        if !known || self.program.code.generation != self.book.read().code_generation {
            self.follow_code(workshop, event.argument != 0)?;
        }
        let Program { code, memory, .. } = &mut self.program;
        if let Some(placed) = code.at(event.address) {
            placed.label_as_binary(&mut memory.space.regions);
            memory.space.regions.settle();
        }
        Ok(())
    }

    fn follow_code(&mut self, workshop: &mut Workshop, waiting: bool) -> Result<()> {
        self.rescan_code(workshop)?;
        self.follow_jvm(workshop)?;
        self.publish(workshop)?;
        if self.traces_heap() && self.cover_code(workshop)? && !waiting {
            self.program.lose("start_of_allocator", 1);
        }
        Ok(())
    }

    /// Moves the probes to another thread if the one that they hang on has ended.
    pub fn follow_threads(&mut self, workshop: &Workshop) -> Result<()> {
        let Some(scope) = self.probes.scope else { return Ok(()) };
        let book = self.book.read();
        // An exec has other threads end too, and sees to the probes itself.
        if book.execs != self.program.execs || book.end != 0 {
            return Ok(());
        }
        if !(View { thread: scope.thread }).is_alive() && self.target.view().is_some() {
            self.book.control(|it| it.flags &= !tracer_common::book::flag::HEAP);
            self.program.lose("probed_thread_ended", 1);
            self.probes.remove();
            self.cover_code(workshop)?;
            self.book.control(|it| it.flags |= tracer_common::book::flag::HEAP);
        }
        Ok(())
    }

    /// Acts on what `book`, read before the last events were, says and they did not.
    pub fn on_beat(&mut self, workshop: &mut Workshop, book: &Book) -> Result<()> {
        self.program.code.drop_superseded();
        if book.execs > self.program.execs {
            return self.after_exec(workshop);
        }
        if book.code_generation > self.program.code.generation {
            self.follow_code(workshop, false)?;
        }
        if book.late_thread_exits != 0 || self.probes.hang_on_a_worker() {
            self.follow_threads(workshop)?;
        }
        if std::mem::take(&mut self.seen.children)
            .into_iter()
            .any(|thread| View { thread }.is_alive())
        {
            self.probes.clear_from_children(&workshop.kernel)?;
        }
        if self.program.jvm.is_some() {
            self.follow_jvm(workshop)?;
        }
        if self.traces_heap() {
            self.check_cost(workshop, book);
        }
        Ok(())
    }

    fn check_cost(&mut self, workshop: &Workshop, book: &Book) {
        let share = self.meter.recent_share(book);
        if let Some(limit) = self.plan.max_overhead.filter(|&limit| share > limit) {
            let limit = limit * 100.0;
            self.freeze(
                workshop,
                format!(
                    "Tracing overhead passed {limit}% of a core, so the level dropped to maps."
                ),
            );
        } else if share > DEAR && !std::mem::replace(&mut self.seen.warned_of_cost, true) {
            log::warn!(
                "process {}: the probes cost over {:.0}% of a core; --level maps places none, and --max-overhead 5% steps down to it when needed",
                self.target.pid,
                DEAR * 100.0
            );
        }
    }

    /// Reads resident figures, and squares the regions with /proc if no mapping call got in between.
    ///
    /// `before` is the book as it was before the last events were applied. Returns whether it was quiet.
    pub fn refresh(&mut self, before: &Book) -> Result<bool> {
        let (view, began) = (self.view()?, Instant::now());
        let mappings = view.mappings_with_resident()?;
        let (after, seen) = (self.book.read(), &mut self.seen);
        if after.execs != self.program.execs {
            return Ok(false);
        }
        let unfinished = before.calls_started.wrapping_sub(before.calls_finished);
        let stalled =
            std::mem::replace(&mut seen.calls_started, after.calls_started) == after.calls_started;
        let quiet =
            after.calls_started == before.calls_started && (!seen.is_in_a_call(before) || stalled);
        let lost = before.lost[Loss::Events as usize] + seen.events_doubted;
        let Program { memory, code, .. } = &mut self.program;
        if quiet {
            (seen.calls_unfinished, seen.events_lost) = (unfinished, lost);
        }
        if quiet || lost != seen.events_lost {
            memory.square(self.target, view, code, &mappings);
        }
        memory.note_resident(view, &mappings, began)?;
        Ok(quiet)
    }

    /// False for an idle process at `maps`, of which there may be thousands.
    pub fn needs_beat(&self) -> bool {
        let (book, program) = (self.book.read(), &self.program);
        let news = (book.end, book.execs, book.code_generation)
            != (0, program.execs, program.code.generation);
        news || self.traces_heap() || program.jvm.is_some() || program.code.has_superseded()
    }
}
