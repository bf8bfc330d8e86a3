//! A process, the kernel side and the workers, all simulated, around one real [`Traced`].
//!
//! A test decides when each event arrives and when each job looks at the process and returns. What
//! must hold at every moment is asserted here, as the effects are carried out.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use tracer_common::book::{Book, ENDED, Loss, flag};
use tracer_common::event::{Event, Kind};
use tracer_common::owner::{FileName, Owner};
use tracer_common::probe::Cookie;

use crate::bpf::{Links, Scope};
use crate::elf::{ElfFile, Hook, Probe, Role, Rules, Survey, survey};
use crate::model::address_space::PAGE;
use crate::model::snapshot::Process;
use crate::process::{Mapping, Target, Vitals};
use crate::tracing::counters::Counters;
use crate::tracing::jobs::{
    Failure, FileSource, Job, JobKind, Liveness, Loaded, Opened, Outcome, Placement, Prepared,
    Reading,
};
use crate::tracing::module::Module;
use crate::tracing::settings::{Calibration, Config, Depth, Plan, RiskyReturnProbes, Settings};
use crate::tracing::state::{Effect, Now, Origin, Step, TraceStart, Traced};

pub const PID: u32 = 7;
/// Every program starts with the first of these mapped. All but the last are allocators.
pub const FILES: [&str; 3] = ["libc.so.6", "libarena.so", "libplain.so"];
const CODE_PAGE: u64 = 1000;

pub struct World {
    pub traced: Traced,
    pub book: Book,
    pub nanos: u64,
    /// The process's pages of data, by number.
    pages: BTreeSet<u64>,
    /// Which of [`FILES`] it has mapped.
    pub mapped: [bool; FILES.len()],
    pub is_alive: bool,
    /// The thread that shows the process's memory.
    pub thread: u32,
    /// It waits at each mapping of code, as under ptrace.
    held: bool,
    pub drops_events: bool,
    pub events: VecDeque<(Kind, Event, Vec<u64>)>,
    /// With the count of execs when each was started.
    pub jobs: Vec<(u64, Job)>,
    pub outcomes: Vec<(u64, Outcome)>,
    /// Jobs of this kind fail in this way.
    pub fault: Option<(JobKind, Failure)>,
    modules: Vec<Arc<Module>>,
    /// Each set of probes in the kernel holds a reference to its file's entry.
    probes: [Arc<()>; FILES.len()],
    pub ledgers: u64,
    pub warnings: Vec<String>,
}

fn module(index: usize) -> Arc<Module> {
    let (name, elf) = (FILES[index], ElfFile::open(File::open("/bin/true").unwrap()).unwrap());
    let probe = Probe { file_offset: 0, cookie: Cookie(0), hook: Hook::Entry };
    let allocator = (index + 1 < FILES.len()).then(|| name.to_owned());
    let survey = Survey {
        role: if allocator.is_some() { Role::Allocator } else { Role::Owner },
        probes: allocator.iter().map(|_| probe).collect(),
        allocator,
        ..survey(&elf, name, &Rules::default())
    };
    Arc::new(Module {
        elf: Arc::new(elf),
        copy: None,
        survey,
        runtimes: Vec::new(),
        owner: Owner::file(&FileName::new(name.as_bytes())),
        identity: index as u64,
        base_name: name.into(),
        path: name.into(),
        names: Default::default(),
        naming_hangs: false.into(),
        rows: Default::default(),
    })
}

fn code_page(file: usize) -> u64 {
    CODE_PAGE * (1 + file as u64)
}

/// For a mapping call on anonymous, readable pages.
fn event_about(pages: Range<u64>) -> Event {
    let (address, length) = (pages.start * PAGE, (pages.end - pages.start) * PAGE);
    let (argument, flags) = (libc::PROT_READ as u64, libc::MAP_ANONYMOUS as u64);
    Event { address, length, argument, flags, ..Event::default() }
}

impl World {
    pub fn new(plan: Plan, origin: Origin) -> Self {
        Self::born(TraceStart::new(plan, origin, origin == Origin::Exec), origin == Origin::Exec)
    }

    /// The world of a forked child, which has what this process has now.
    pub fn child(&self, start: TraceStart) -> Self {
        let (pages, mapped, nanos) = (self.pages.clone(), self.mapped, self.nanos);
        Self { pages, mapped, nanos, ..Self::born(start, self.held) }
    }

    fn born(start: TraceStart, held: bool) -> Self {
        thread_local!(static MODULES: Vec<Arc<Module>> = (0..FILES.len()).map(module).collect());
        let (config, risky_return_probes) = (Config::default(), RiskyReturnProbes::Warn);
        let settings = Arc::new(Settings {
            config,
            risky_return_probes,
            budget: None,
            mapping_call_nanos: 0.0,
        });
        let mut world = Self {
            traced: Traced::new(&Step::new(Now::default(), Book::default()), PID, start, settings),
            book: Book::default(),
            nanos: 0,
            pages: BTreeSet::new(),
            mapped: [true, false, false],
            is_alive: true,
            thread: PID,
            held,
            drops_events: false,
            events: VecDeque::new(),
            jobs: Vec::new(),
            outcomes: Vec::new(),
            fault: None,
            modules: MODULES.with(Clone::clone),
            probes: Default::default(),
            ledgers: 0,
            warnings: Vec::new(),
        };
        world.step(|_, _| ());
        world
    }

    pub fn map_page(&mut self, page: u64, is_mapped: bool) {
        match is_mapped {
            true => self.pages.insert(page),
            false => self.pages.remove(&page),
        };
        self.call(if is_mapped { Kind::Map } else { Kind::Unmap }, page, libc::MAP_ANONYMOUS);
    }

    /// Maps these pages in one call, from code that belongs to `owner`.
    pub fn map_pages(&mut self, pages: Range<u64>, owner: Owner) {
        self.begin_call();
        self.pages.extend(pages.clone());
        self.send(Kind::Map, Event { owner, ..event_about(pages) }, Vec::new());
        self.end_call();
    }

    pub fn remap_pages(&mut self, from: Range<u64>, to: Range<u64>) {
        self.begin_call();
        self.send(Kind::RemapBegin, event_about(from.clone()), Vec::new());
        self.pages.retain(|page| !from.contains(page));
        self.pages.extend(to.clone());
        self.send(Kind::RemapEnd, event_about(to), Vec::new());
        self.end_call();
    }

    /// As the system call probes see it: the event comes first, and the pages go after `meanwhile`.
    pub fn unmap_pages_slowly(&mut self, pages: Range<u64>, meanwhile: impl FnOnce(&mut Self)) {
        self.begin_call();
        self.send(Kind::Unmap, event_about(pages.clone()), Vec::new());
        meanwhile(self);
        self.pages.retain(|page| !pages.contains(page));
        self.end_call();
    }

    pub fn map_file(&mut self, file: usize, is_mapped: bool) {
        if std::mem::replace(&mut self.mapped[file], is_mapped) == is_mapped {
            return;
        }
        let (address, argument) =
            (code_page(file) * PAGE, if self.held { libc::SIGURG } else { 0 });
        let event = Event { address, length: PAGE, argument: argument as u64, ..Event::default() };
        self.call(if is_mapped { Kind::Map } else { Kind::Unmap }, code_page(file), 0);
        if is_mapped {
            self.book.code_generation += 1;
            let (name, owner) = (FileName::new(FILES[file].as_bytes()), self.modules[file].owner);
            let tail = name.0.into_iter().chain([0, file as u64]).collect();
            self.send(Kind::Code, Event { owner, flags: self.book.code_generation, ..event }, tail);
        } else if self.book.controls.probed_code.contains(&address) {
            self.send(Kind::ProbedCodeUnmapped, event, Vec::new());
        }
    }

    pub fn exec(&mut self) {
        (self.pages, self.mapped, self.thread) = (BTreeSet::new(), [true, false, false], PID);
        self.book.execs += 1;
        self.send(Kind::Exec, Event { argument: self.book.execs, ..Event::default() }, Vec::new());
    }

    pub fn end_main_thread(&mut self) {
        self.thread = PID + 1;
        self.book.late_thread_exits += 1;
        self.send(Kind::Exit, Event::default(), Vec::new());
    }

    pub fn exit(&mut self) {
        (self.is_alive, self.book.end) = (false, ENDED | 3 << 8);
        self.send(Kind::Exit, Event { argument: self.book.end, ..Event::default() }, Vec::new());
    }

    /// Its probes are hit this many times, at a microsecond each, if they are in.
    pub fn allocate(&mut self, hits: u64) {
        self.book.work[0].quick_hits += if self.probed()[0] { hits } else { 0 };
    }

    pub fn committed(&self) -> u64 {
        (self.pages.len() + self.mapped.iter().filter(|&&it| it).count()) as u64 * PAGE
    }

    /// Which files have probes in the kernel.
    pub fn probed(&self) -> [bool; FILES.len()] {
        self.probes.each_ref().map(|it| Arc::strong_count(it) > 1)
    }

    pub fn is_counting(&self) -> bool {
        self.book.controls.flags & flag::HEAP != 0 && self.book.controls.execs == self.book.execs
    }

    pub fn step<R>(&mut self, input: impl FnOnce(&mut Traced, &mut Step) -> R) -> R {
        let mut step = self.new_step();
        let result = input(&mut self.traced, &mut step);
        self.traced.advance(&mut step);
        step.effects.into_iter().for_each(|effect| self.carry_out(effect));
        result
    }

    pub fn deliver_events(&mut self) {
        while let Some((kind, event, tail)) = self.events.pop_front() {
            self.step(|traced, step| traced.on_event(step, kind, &event, &tail));
        }
    }

    pub fn poll(&mut self) {
        let earlier = self.book;
        self.nanos += 100_000_000;
        self.deliver_events();
        if self.traced.needs_poll(&earlier) {
            self.step(|traced, step| traced.on_poll(step, &earlier));
        }
    }

    /// A worker does a job, on the process as it is now. Its outcome has yet to arrive.
    pub fn do_job(&mut self, index: usize) {
        let (execs, job) = self.jobs.remove(index);
        let kind = job.kind();
        let outcome = match self.fault.clone().filter(|(faulty, _)| *faulty == kind) {
            Some((_, failure)) => Err(failure),
            None => self.outcome_of(job),
        };
        self.outcomes.push((execs, outcome.unwrap_or_else(|it| Outcome::Failed(kind, it))));
    }

    /// The pool reports that a job hangs. It may still be done later.
    pub fn stall(&mut self, index: usize) {
        let (execs, kind) = (self.jobs[index].0, self.jobs[index].1.kind());
        self.step(|it, step| it.on_outcome(step, execs, Outcome::Failed(kind, Failure::Stalled)));
    }

    /// As in the engine, all events that came before an outcome are applied first.
    pub fn deliver_outcome(&mut self, index: usize) {
        self.deliver_events();
        let (execs, outcome) = self.outcomes.remove(index);
        self.step(|traced, step| traced.on_outcome(step, execs, outcome));
    }

    /// Does all the work that there is, without a poll.
    pub fn work(&mut self) {
        self.deliver_events();
        for _ in 0..1000 {
            match (self.outcomes.is_empty(), self.jobs.is_empty()) {
                (false, _) => self.deliver_outcome(0),
                (true, false) => self.do_job(0),
                (true, true) => return,
            }
        }
        panic!("the work never ends");
    }

    /// Lets enough time pass for everything to be noticed.
    pub fn rest(&mut self) {
        for _ in 0..25 {
            self.poll();
            self.work();
        }
    }

    pub fn report(&mut self) -> Process {
        let step = self.new_step();
        self.traced.draft(&step, &Counters::default(), Depth::FULL).process
    }

    fn new_step(&mut self) -> Step {
        self.nanos += 1000;
        Step::new(Now { nanos: self.nanos, ..Now::default() }, self.book)
    }

    fn call(&mut self, kind: Kind, page: u64, flags: i32) {
        self.begin_call();
        self.send(kind, Event { flags: flags as u64, ..event_about(page..page + 1) }, Vec::new());
        self.end_call();
    }

    pub fn begin_call(&mut self) {
        self.book.calls_started += 1;
    }

    fn end_call(&mut self) {
        self.book.calls_finished += 1;
    }

    fn send(&mut self, kind: Kind, event: Event, tail: Vec<u64>) {
        self.nanos += 1;
        match self.drops_events {
            true => self.book.lost[Loss::Events as usize] += 1,
            false => self.events.push_back((kind, Event { at: self.nanos, ..event }, tail)),
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Switch(switches) => {
                let was_counting = self.is_counting();
                let controls = &mut self.book.controls;
                (controls.flags, controls.execs) = (switches.flags, switches.execs);
                (controls.probed_code, controls.burst) = (switches.probed_code, switches.burst);
                let begins = self.is_counting() && !was_counting;
                assert!(
                    !begins || !self.is_alive || self.probed()[0],
                    "counting began without libc's probes"
                );
            }
            Effect::NewLedger => {
                assert!(!self.is_counting(), "the counters were cleared while in use");
                let follows_exec = self.book.controls.execs != self.book.execs;
                assert!(
                    follows_exec || !self.probed().contains(&true),
                    "a probe may still be running"
                );
                self.ledgers += 1;
            }
            Effect::Start(job) => self.jobs.push((self.traced.execs(), job)),
            Effect::Warn(warning) => self.warnings.push(warning),
            _ => {}
        }
    }

    fn mappings(&self) -> Vec<Mapping> {
        let at = |page: u64| Mapping {
            range: page * PAGE..(page + 1) * PAGE,
            accessible: true,
            ..Mapping::default()
        };
        let files = (0..FILES.len()).filter(|&file| self.mapped[file]).map(|file| Mapping {
            executable: true,
            inode: 1 + file as u64,
            name: format!("/lib/{}", FILES[file]).into_bytes().into(),
            ..at(code_page(file))
        });
        self.pages.iter().map(|&page| at(page)).chain(files).collect()
    }

    fn outcome_of(&mut self, job: Job) -> Result<Outcome, Failure> {
        let vitals = Vitals { comm: format!("program {}", self.book.execs), ..Vitals::default() };
        Ok(match job {
            Job::RemoveProbes(_) => Outcome::Removed,
            Job::ReadVitals { probed_thread, .. } => Outcome::Vitals(Liveness {
                vitals: self.is_alive.then_some(vitals),
                has_ended: !self.is_alive,
                anonymous: None,
                ended_thread: probed_thread.filter(|&it| self.is_alive && it != self.thread),
            }),
            Job::AskRuntimes(_) => Outcome::Runtimes(Vec::new()),
            _ if !self.is_alive => return Err(Failure::Gone),
            Job::Open { .. } => Outcome::Opened(Opened {
                target: Target::imaginary(PID),
                started_at: Default::default(),
                vitals,
                shares_memory: false,
            }),
            Job::ReadMappings(_) => {
                Outcome::Mappings(Reading { mappings: self.mappings(), ..Reading::default() })
            }
            Job::SplitResident { .. } => Outcome::Resident(Default::default()),
            Job::LoadFile { id, source, .. } => {
                let module = match source {
                    FileSource::Read(module) => module,
                    FileSource::Mapped(mapping) => {
                        let file = (mapping.range.start / PAGE / CODE_PAGE - 1) as usize;
                        self.mapped[file]
                            .then(|| self.modules[file].clone())
                            .ok_or(Failure::Gone)?
                    }
                };
                Outcome::File(id, Some(Loaded { module, rows: None, rows_error: None }))
            }
            Job::Prepare { for_probes } => {
                let calibration = Calibration { quick_nanos: 1000.0, ..Calibration::default() };
                Outcome::Prepared(Prepared {
                    root: None,
                    calibration: for_probes.then_some(calibration),
                })
            }
            Job::PlaceProbes { module, scope } => {
                let file = module.identity as usize;
                assert!(!self.probed()[file], "{} would count each call twice", module.base_name);
                let scope = scope.unwrap_or(Scope { pid: PID, thread: self.thread });
                let links = Links::standing_for(self.probes[file].clone());
                Outcome::Placed(Placement { links, scope })
            }
            Job::ReadBlocks { .. } => Outcome::Blocks { blocks: Vec::new(), runs: Vec::new() },
            Job::WatchFaults => Outcome::WatchingFaults(Links::default()),
            Job::ClearChildren { .. } => Outcome::ChildrenCleared,
        })
    }
}
