//! The language runtimes in one program: what waits for them, and what they last said.

use std::sync::Arc;
use std::time::Duration;

use tracer_common::event::{Event, Kind};
use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::owner::Owner;

use super::code::Mapped;
use super::repeatable_job::RepeatableJob;
use super::step::{Effect, Step};
use crate::model::regions::Regions;
use crate::process::Target;
use crate::runtimes::{Attachment, Figures, Instance, Runtime, Update};
use crate::tracing::jobs::{Failure, Job, PollRequest, RuntimeAnswer, RuntimeNews, RuntimeTask};
use crate::tracing::module::Module;
use crate::tracing::stack::Stack;

/// News past this much is dropped while a runtime hangs or lags. Its frames then have no names.
const MOST_NEWS: usize = 1 << 16;

#[derive(Default)]
pub struct Runtimes {
    slots: Vec<Slot>,
    pub runs: RepeatableJob,
    last_poll_of_all: u64,
    /// How old the figures may be, if a snapshot waits for them.
    figures_max_age: Option<Duration>,
    unreadable_frames: usize,
}

struct Slot {
    runtime: Arc<dyn Runtime>,
    module: Arc<Module>,
    /// None while a worker has it, and after it has failed.
    instance: Option<Box<dyn Instance>>,
    failure: Option<String>,
    news: Vec<RuntimeNews>,
    is_due: bool,
    polls_again: bool,
    has_new_mappings: bool,
    has_layout: bool,
    figures: Option<Arc<dyn Figures>>,
    notices: Vec<String>,
}

impl Runtimes {
    /// Starts to follow the runtimes in a file, unless that is done already.
    pub fn attach(&mut self, target: Target, mapped: &Mapped) {
        // A launched process waits for this poll, so the new file's calls have their frames.
        let is_starting = |it: &Slot| it.polls_again && !it.has_layout;
        if self.slots.iter().any(is_starting) {
            self.poll_all(None);
        }
        let module = mapped.module;
        if module.runtimes.is_empty() || self.slots.iter().any(|it| Arc::ptr_eq(&it.module, module))
        {
            return;
        }
        let Some(bias) = mapped.load_bias() else { return };
        for runtime in &module.runtimes {
            let kind = runtime.frame_kind();
            // The kernel side has room for one layout of a kind.
            if kind.is_some() && self.slots.iter().any(|it| it.runtime.frame_kind() == kind) {
                continue;
            }
            let attachment =
                Attachment { target, elf: module.elf.clone(), bias, owner: module.owner };
            self.slots.push(Slot {
                runtime: runtime.clone(),
                module: module.clone(),
                instance: Some(runtime.attach(attachment)),
                failure: None,
                news: Vec::new(),
                is_due: true,
                polls_again: false,
                has_new_mappings: false,
                has_layout: false,
                figures: None,
                notices: Vec::new(),
            });
            self.last_poll_of_all = self.runs.want();
        }
    }

    pub fn before_mapping(&mut self, kind: Kind, event: &Event, regions: &mut Regions) {
        for slot in &mut self.slots {
            let file = slot.module.owner;
            slot.has_new_mappings |= slot.runtime.before_mapping(kind, event, file, regions);
        }
    }

    pub fn on_event(&mut self, event: &Event, tail: &[u64]) {
        if let Some(&kind) = FrameKind::ALL.get(event.flags as usize) {
            self.tell(kind, RuntimeNews::Event(*event, tail.into()));
        }
    }

    pub fn on_stack(&mut self, stack: &Arc<Stack>, frames: &[RawFrame]) {
        for kind in FrameKind::ALL.into_iter().filter(|&kind| kind != FrameKind::Native) {
            let own = Vec::from_iter(frames.iter().copied().filter(|it| it.kind == kind));
            let count = own.len();
            if count != 0 && !self.tell(kind, RuntimeNews::Stack(stack.clone(), kind, own)) {
                // Else its site would wait for the names for ever.
                stack.runtime_names[kind as usize].get_or_init(|| vec![None; count]);
                self.unreadable_frames += count;
            }
        }
    }

    /// Whether any is waiting for the next poll of the engine.
    pub fn need_polling(&self) -> bool {
        self.slots.iter().any(|it| it.polls_again || it.has_new_mappings)
    }

    /// Whether each has had the poll that follows its discovery or a change of plan.
    pub fn are_polled(&self) -> bool {
        self.runs.is_over(self.last_poll_of_all)
    }

    pub fn poll_those_that_asked(&mut self) {
        for slot in self.slots.iter_mut().filter(|it| it.polls_again || it.has_new_mappings) {
            slot.is_due = true;
            self.runs.want();
        }
    }

    /// Asks for a poll of all, with figures if `figures_max_age` is given. Returns the run to wait for.
    pub fn poll_all(&mut self, figures_max_age: Option<Duration>) -> u64 {
        if self.slots.is_empty() {
            return 0;
        }
        self.slots.iter_mut().for_each(|it| it.is_due = true);
        self.figures_max_age = [self.figures_max_age, figures_max_age].into_iter().flatten().min();
        self.last_poll_of_all = self.runs.want();
        self.last_poll_of_all
    }

    /// Hands the work that has gathered to a worker. `request` has what is the same for all.
    pub fn advance(&mut self, step: &mut Step, request: PollRequest) {
        if !self.runs.start() {
            return;
        }
        let figures_max_age = self.figures_max_age.take();
        let task = |(index, slot): (usize, &mut Slot)| {
            let instance = slot.instance.take()?;
            let poll = std::mem::take(&mut slot.is_due).then(|| PollRequest {
                has_new_mappings: std::mem::take(&mut slot.has_new_mappings),
                figures_max_age,
                ..request
            });
            Some(RuntimeTask { index, instance, news: std::mem::take(&mut slot.news), poll })
        };
        step.start(Job::AskRuntimes(self.slots.iter_mut().enumerate().filter_map(task).collect()));
    }

    /// Returns the names of categories that the runtimes gave.
    pub fn on_answers(
        &mut self,
        step: &mut Step,
        answers: Vec<RuntimeAnswer>,
        regions: &mut Regions,
    ) -> Vec<(Owner, String)> {
        self.runs.finish();
        let mut names = Vec::new();
        for RuntimeAnswer { index, result, unreadable_frames } in answers {
            let slot = &mut self.slots[index];
            self.unreadable_frames += unreadable_frames;
            match result {
                Ok((instance, update)) => {
                    slot.instance = Some(instance);
                    names.extend(update.into_iter().flat_map(|it| slot.update(step, it, regions)));
                }
                Err(error) => slot.fail(error),
            }
        }
        names
    }

    pub fn on_no_answer(&mut self, failure: &Failure) {
        if *failure == Failure::Stalled {
            return self.runs.stall();
        }
        self.runs.finish();
        let lost = self.slots.iter_mut().filter(|it| it.instance.is_none() && it.failure.is_none());
        lost.for_each(|slot| slot.fail(failure.to_string()));
    }

    /// Their bits of the kernel side's flags.
    pub fn flags(&self, wants_frames: bool) -> u64 {
        self.slots.iter().fold(0, |flags, slot| {
            let walked = slot.runtime.frame_kind().filter(|_| wants_frames && slot.has_layout);
            flags | slot.runtime.flags() | walked.map_or(0, FrameKind::flag)
        })
    }

    pub fn figures(&self) -> impl Iterator<Item = &dyn Figures> {
        self.slots.iter().filter_map(|slot| slot.figures.as_deref())
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        let unreadable = (self.unreadable_frames != 0).then(|| {
            let count = self.unreadable_frames;
            format!("{count} frames of interpreted code failed their checks, and have no names.")
        });
        let own = self.slots.iter().flat_map(|slot| slot.notices.iter().chain(&slot.failure));
        own.cloned().chain(unreadable)
    }

    /// Returns whether the runtime will get it.
    fn tell(&mut self, kind: FrameKind, news: RuntimeNews) -> bool {
        let slot = self.slots.iter_mut().find(|it| it.runtime.frame_kind() == Some(kind));
        let Some(slot) = slot.filter(|it| it.failure.is_none() && it.news.len() < MOST_NEWS) else {
            return false;
        };
        slot.news.push(news);
        self.runs.want();
        true
    }
}

impl Slot {
    fn update(
        &mut self,
        step: &mut Step,
        update: Update,
        regions: &mut Regions,
    ) -> Vec<(Owner, String)> {
        let Update { names, claims, layout, figures, notices, poll_again } = update;
        claims.into_iter().for_each(|claim| claim(regions));
        regions.settle();
        if let Some((kind, words)) = self.runtime.frame_kind().zip(layout) {
            step.effects.push(Effect::PublishRuntime(kind, words.into()));
            self.has_layout = true;
        }
        self.figures = figures.or(self.figures.take());
        self.notices = notices.unwrap_or_else(|| std::mem::take(&mut self.notices));
        self.polls_again = poll_again;
        names
    }

    fn fail(&mut self, error: String) {
        let name = &self.module.survey.category;
        self.failure = Some(format!("The runtime in {name} is no longer read: {error}."));
        (self.has_layout, self.polls_again, self.has_new_mappings) = (false, false, false);
        self.news.clear();
    }
}
