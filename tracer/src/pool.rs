//! Threads for work that can be slow, hang or panic without holding anything else up.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

/// How many tasks may run at once, not counting those that have run for longer than `SLOW`.
const QUICK_TASKS: usize = 4;
const SLOW: Duration = Duration::from_millis(50);
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// A task has stalled once its threads have not run at all for this long.
const PATIENCE: Duration = Duration::from_secs(3);
/// Placing and removing probes waits for every other process that maps the file.
const PATIENCE_FOR_PROBES: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Tasks with the same key run one at a time, unless one stalls.
    pub key: Option<u64>,
    /// It starts at once, and [`Pool::wait_for_probes`] waits for it.
    pub handles_probes: bool,
}

pub enum Report<T> {
    Done(T),
    Panicked,
    /// One of the others follows if the task ever ends.
    Stalled,
}

#[derive(Clone, Default)]
pub struct Pool(Arc<(Mutex<State>, Condvar)>);

type Work = Box<dyn FnOnce() + Send>;

struct Task {
    options: Options,
    work: Work,
    on_stall: Work,
}

struct Running {
    options: Options,
    began: Instant,
    /// None once it has stalled.
    on_stall: Option<Work>,
    /// A measure of how much its threads had run, and when that last changed.
    progress: (u64, Instant),
}

#[derive(Default)]
struct State {
    queue: VecDeque<Task>,
    /// By the number of the worker.
    running: HashMap<u32, Running>,
    idle: Vec<(u32, mpsc::Sender<Work>)>,
}

impl Pool {
    pub fn submit<T>(
        &self,
        options: Options,
        work: impl FnOnce() -> T + Send + 'static,
        report: impl Fn(Report<T>) + Send + 'static,
    ) {
        // Taking it at the end keeps a stall from being reported after that.
        let last_report = Arc::new(Mutex::new(Some(report)));
        let early_report = last_report.clone();
        let work = Box::new(move || {
            let result = catch_unwind(AssertUnwindSafe(work));
            let report = last_report.lock().unwrap().take();
            report.into_iter().zip([result]).for_each(|(report, result)| {
                report(result.map_or(Report::Panicked, Report::Done));
            });
        });
        let on_stall = Box::new(move || {
            early_report.lock().unwrap().iter().for_each(|it| it(Report::Stalled))
        });
        let mut state = self.state();
        let task = Task { options, work, on_stall };
        match options.handles_probes {
            true => state.queue.push_front(task),
            false => state.queue.push_back(task),
        }
        self.start_queued(&mut state);
    }

    /// Waits for the result. None if the work stalls or panics.
    pub fn call<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, receiver) = mpsc::channel();
        self.submit(Options::default(), work, move |report| drop(sender.send(report)));
        match receiver.recv() {
            Ok(Report::Done(result)) => Some(result),
            _ => None,
        }
    }

    /// Drops something that may hold probes or files.
    pub fn release(&self, value: impl Send + 'static) {
        self.submit(Options { key: None, handles_probes: true }, || drop(value), drop);
    }

    /// Must be called several times a second: it finds stalls, and keeps the queue from waiting for slow tasks.
    pub fn supervise(&self) {
        let mut state = self.state();
        let is_due = |it: &Running| it.on_stall.is_some() && it.progress.1.elapsed() > PATIENCE / 3;
        if state.running.values().any(is_due) {
            let progress = progress_by_thread_name();
            for (&worker, running) in state.running.iter_mut().filter(|(_, it)| is_due(it)) {
                running.check(progress.get(&thread_name(worker)).copied().flatten());
            }
        }
        self.start_queued(&mut state);
    }

    /// A process that exits while it removes probes can leave their breakpoints in the target: the
    /// kernel gives up on the removal when the thread that does it is killed.
    pub fn wait_for_probes(&self) {
        // These are left if no thread could be started for them.
        let is_for_probes = |task: &mut Task| task.options.handles_probes;
        let next = || self.state().queue.pop_front_if(is_for_probes);
        std::iter::from_fn(next).for_each(|task| (task.work)());
        let handles_probes = |state: &mut State| {
            state.running.values().any(|it| it.options.handles_probes && it.on_stall.is_some())
        };
        while self.0.1.wait_timeout_while(self.state(), SLOW, handles_probes).unwrap().1.timed_out()
        {
            self.supervise();
        }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    fn start_queued(&self, state: &mut State) {
        while !state.queue.is_empty() {
            let active = || state.running.values().filter(|it| it.on_stall.is_some());
            let is_full = active().filter(|it| it.began.elapsed() < SLOW).count() >= QUICK_TASKS;
            if is_full && !state.queue[0].options.handles_probes {
                return;
            }
            let is_free = |task: &Task| {
                task.options.key.is_none() || active().all(|it| it.options.key != task.options.key)
            };
            let Some(next) = state.queue.iter().position(is_free) else { return };
            // While the system allows no more threads, the tasks wait.
            let Some((worker, sender)) = state.idle.pop().or_else(|| self.spawn()) else { return };
            let Some(Task { options, work, on_stall }) = state.queue.remove(next) else { return };
            let (began, on_stall) = (Instant::now(), Some(on_stall));
            state
                .running
                .insert(worker, Running { options, began, on_stall, progress: (0, began) });
            sender.send(work).expect("a worker ends only after it has left the idle list");
        }
    }

    fn spawn(&self) -> Option<(u32, mpsc::Sender<Work>)> {
        // Numbered across all pools, since a stall is found by the thread's name.
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let worker = STARTED.fetch_add(1, Ordering::Relaxed);
        let (pool, (sender, receiver)) = (self.clone(), mpsc::channel::<Work>());
        let own_sender = sender.clone();
        let serve = move || {
            loop {
                let Ok(work) = receiver.recv_timeout(IDLE_LIFE) else {
                    let mut state = pool.state();
                    match state.idle.iter().position(|it| it.0 == worker) {
                        Some(index) => return drop(state.idle.remove(index)),
                        None => continue,
                    }
                };
                work();
                let mut state = pool.state();
                state.running.remove(&worker);
                state.idle.push((worker, own_sender.clone()));
                pool.start_queued(&mut state);
                pool.0.1.notify_all();
            }
        };
        std::thread::Builder::new().name(thread_name(worker)).spawn(serve).ok()?;
        Some((worker, sender))
    }
}

impl Running {
    /// `progress` is None while one of its threads is running, or waiting for a CPU.
    fn check(&mut self, progress: Option<u64>) {
        let patience = if self.options.handles_probes { PATIENCE_FOR_PROBES } else { PATIENCE };
        if progress != Some(self.progress.0) {
            self.progress = (progress.unwrap_or(0), Instant::now());
        } else if self.progress.1.elapsed() > patience {
            self.on_stall.take().into_iter().for_each(|report| report());
        }
    }
}

/// Threads that a task starts inherit the name, so their work counts as its own.
fn thread_name(worker: u32) -> String {
    format!("nmt-w{worker}")
}

/// For each name, how often its threads have gone to sleep; None if one of them is awake.
fn progress_by_thread_name() -> HashMap<String, Option<u64>> {
    let mut progress = HashMap::new();
    let threads = procfs::process::Process::myself().and_then(|own| own.tasks());
    for status in threads.into_iter().flatten().filter_map(|thread| thread.ok()?.status().ok()) {
        let sleeps = status.voluntary_ctxt_switches.filter(|_| !status.state.starts_with('R'));
        let sum = progress.entry(status.name).or_insert(Some(0));
        *sum = sum.zip(sleeps).map(|(sum, sleeps)| sum + sleeps);
    }
    progress
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe<T: std::fmt::Display>(report: Report<T>) -> String {
        match report {
            Report::Done(value) => value.to_string(),
            Report::Panicked => "panicked".into(),
            Report::Stalled => "stalled".into(),
        }
    }

    #[test]
    fn tasks_that_hang_or_panic_hold_no_other_up() {
        let (pool, (sender, reports)) = (Pool::default(), mpsc::channel());
        let submit = |key, work: Box<dyn FnOnce() -> &'static str + Send>| {
            let sender = sender.clone();
            let report = move |report| sender.send(describe(report)).unwrap();
            pool.submit(Options { key, handles_probes: false }, work, report);
        };
        let next = || {
            loop {
                pool.supervise();
                if let Ok(report) = reports.recv_timeout(SLOW) {
                    return report;
                }
            }
        };
        let gates = Vec::from_iter((0..=QUICK_TASKS as u64).map(|key| {
            let (gate, waiting) = mpsc::channel::<()>();
            submit(Some(key), Box::new(move || waiting.recv().map_or("let go", |()| "sent")));
            gate
        }));
        submit(Some(0), Box::new(|| "same key"));
        submit(None, Box::new(|| panic!("a parser's fault")));
        assert_eq!(next(), "panicked");
        submit(None, Box::new(|| "other"));
        assert_eq!(next(), "other");

        let mut reports = Vec::from_iter((0..gates.len() + 1).map(|_| next()));
        assert_eq!(reports[0], "stalled");
        reports.retain(|it| it != "stalled");
        assert_eq!(reports, ["same key"]);
        drop(gates);
        assert_eq!(next(), "let go");
    }
}
