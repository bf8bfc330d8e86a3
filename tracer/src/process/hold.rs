//! Holds a launched command for a moment, with ptrace, wherever it could outrun the probes.
//!
//! The kernel lets every task go when the tracer dies. Signals are plain numbers here, since a
//! real-time one must be passed on too.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::Sender;

use anyhow::Result;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::command_state::{CommandState, Stop};
use super::restart::{Restarted, restart_call};
use super::target::View;
use super::tracee::{
    current_syscall, job_control_signal, may_be_ours, next_event, request, resume, same_memory,
    wait_for,
};

/// What the tracer does while a task stands still. A `pid` is that of a whole process.
pub trait Holder {
    /// Before the new program's first instruction. An error at the first exec ends the launch.
    fn at_exec(&mut self, pid: u32) -> Result<()>;
    /// With both the forking thread and the new process stopped.
    fn at_fork(&mut self, parent: u32, child: u32, shares_memory: bool);
    /// At a SIGURG or SIGWINCH from the kernel. True means that our probe sent it: it is dropped.
    fn at_signal(&mut self, pid: u32, signal: i32) -> bool;
    /// Once a process, while `tid` still keeps its memory in place.
    fn at_exit(&mut self, pid: u32, tid: u32);
}

struct Task {
    pid: i32,
    exiting: bool,
    /// The signal with which job control has stopped it.
    stopped_by: Option<i32>,
    restarted: Option<Restarted>,
}

impl Task {
    fn of(pid: i32) -> Self {
        Self { pid, exiting: false, stopped_by: None, restarted: None }
    }
}

pub(super) struct Tracees<H> {
    holder: H,
    command: i32,
    follow_forks: bool,
    /// By thread id.
    tasks: HashMap<i32, Task>,
    /// New processes that stopped before their parent told of them, with their wait status and that parent.
    unannounced: HashMap<i32, (i32, i32)>,
    /// Processes for which `at_exit` has been called.
    ending: Vec<i32>,
}

impl<H: Holder> Tracees<H> {
    pub fn seize(command: Pid, follow_forks: bool, holder: H) -> Result<Self> {
        let mut options = Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEEXIT;
        options.set(Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK, follow_forks);
        ptrace::seize(command, options)?;
        let command = command.as_raw();
        let tasks = HashMap::from([(command, Task::of(command))]);
        Ok(Self {
            holder,
            command,
            follow_forks,
            tasks,
            unannounced: HashMap::new(),
            ending: Vec::new(),
        })
    }

    /// Runs until no task is left. `first_exec` gets the holder's answer to the command's exec.
    pub fn serve(mut self, first_exec: Sender<Result<()>>, state: &CommandState) {
        let mut first_exec = Some(first_exec);
        while let Some((tid, wait_status)) = next_event() {
            if !libc::WIFSTOPPED(wait_status) {
                self.forget(tid);
                self.publish_stop(state);
                if tid == self.command {
                    let _ = state.status.set(ExitStatus::from_raw(wait_status));
                }
                continue;
            }
            let Some(pid) = self.process_of(tid, wait_status) else { continue };
            let stopped_by = job_control_signal(wait_status);
            if let Some(task) = self.tasks.get_mut(&tid).filter(|it| it.stopped_by != stopped_by) {
                task.stopped_by = stopped_by;
                self.publish_stop(state);
            }
            let event = wait_status >> 16;
            // SIGCONT wakes every thread, and all but one of them report the second kind of stop.
            if let (0 | libc::PTRACE_EVENT_STOP, Some(task)) = (event, self.tasks.get_mut(&tid)) {
                restart_call(tid, &mut task.restarted);
            }
            match event {
                0 => {
                    let signal = libc::WSTOPSIG(wait_status);
                    let ours =
                        may_be_ours(tid, signal) && self.holder.at_signal(pid as u32, signal);
                    request(libc::PTRACE_CONT, tid, if ours { 0 } else { signal });
                    continue;
                }
                libc::PTRACE_EVENT_EXEC => self.exec(pid, first_exec.take()),
                libc::PTRACE_EVENT_EXIT if first_exec.is_none() => self.exit(pid, tid),
                libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                    self.new_task(pid, tid, event);
                }
                _ => {}
            }
            resume(tid, wait_status);
        }
    }

    fn publish_stop(&self, state: &CommandState) {
        let live = || self.tasks.values().filter(|task| !task.exiting);
        let mut threads = live().filter(|task| task.pid == self.command).map(|it| it.stopped_by);
        let signal = threads.next().flatten().filter(|_| threads.all(|it| it.is_some()));
        *state.stop.lock().unwrap() = signal
            .map(|signal| Stop { signal, others_run: live().any(|it| it.stopped_by.is_none()) });
    }

    /// The process of a stopped task; none for a new process, which must wait for its parent.
    fn process_of(&mut self, tid: i32, wait_status: i32) -> Option<i32> {
        if let Some(task) = self.tasks.get(&tid) {
            return Some(task.pid);
        }
        let (pid, parent) = status_of(tid).map_or((tid, 0), |it| (it.tgid, it.ppid));
        if pid == tid {
            self.unannounced.insert(tid, (wait_status, parent));
            self.release_orphans(None);
            return None;
        }
        self.tasks.insert(tid, Task::of(pid));
        Some(pid)
    }

    fn exec(&mut self, pid: i32, first: Option<Sender<Result<()>>>) {
        // Whichever thread made the call now has the process's id, and the others are gone.
        self.tasks.retain(|_, task| task.pid != pid);
        self.tasks.insert(pid, Task::of(pid));
        self.release_orphans(Some(pid));
        match (self.holder.at_exec(pid as u32), first) {
            (outcome, Some(first)) => {
                if outcome.is_err() {
                    self.ending.push(pid);
                    let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
                }
                let _ = first.send(outcome);
            }
            (Err(error), None) => {
                log::warn!("process {pid} runs on untraced after its exec: {error:#}")
            }
            (Ok(()), None) => {}
        }
    }

    fn new_task(&mut self, parent: i32, tid: i32, event: i32) {
        let Ok(child) = ptrace::getevent(Pid::from_raw(tid)).map(|child| child as i32) else {
            return;
        };
        let Some(status) = status_of(child) else { return };
        if status.tgid != child {
            self.tasks.entry(child).or_insert(Task::of(parent));
            return;
        }
        let first_stop = self.unannounced.remove(&child).map(|it| it.0).or_else(|| wait_for(child));
        let Some(first_stop) = first_stop.filter(|&status| libc::WIFSTOPPED(status)) else {
            return;
        };
        // A clone with an unusual exit signal is reported even when forks are not followed.
        if !self.follow_forks || first_stop >> 16 == libc::PTRACE_EVENT_EXIT {
            return request(libc::PTRACE_DETACH, child, 0);
        }
        self.tasks.insert(child, Task::of(child));
        let shared = same_memory(tid, child).unwrap_or(event == libc::PTRACE_EVENT_VFORK);
        self.holder.at_fork(parent as u32, child as u32, shared);
        resume(child, first_stop);
    }

    fn exit(&mut self, pid: i32, tid: i32) {
        self.tasks.insert(tid, Task { exiting: true, ..Task::of(pid) });
        if self.ending.contains(&pid) {
            return;
        }
        let killed =
            ptrace::getevent(Pid::from_raw(tid)).is_ok_and(|code| libc::WIFSIGNALED(code as i32));
        let last = self.tasks.values().all(|task| task.pid != pid || task.exiting);
        if killed || last || current_syscall(tid) == Some(libc::SYS_exit_group) {
            self.ending.push(pid);
            self.holder.at_exit(pid as u32, tid as u32);
        }
    }

    fn forget(&mut self, tid: i32) {
        self.tasks.remove(&tid);
        self.unannounced.remove(&tid);
        self.ending.retain(|&pid| pid != tid);
        self.release_orphans(None);
    }

    /// A thread that is killed in the midst of a fork never tells of its child. An exec by another
    /// thread of the process does that too.
    fn release_orphans(&mut self, after_exec_of: Option<i32>) {
        let us = std::process::id() as i32;
        self.unannounced.retain(|&child, &mut (_, parent)| {
            // The command's own clone may be given us for a parent.
            let teller = if parent == us { self.command } else { parent };
            let expected = status_of(child).is_some_and(|it| it.ppid == parent)
                && self.tasks.contains_key(&teller)
                && after_exec_of != Some(teller);
            if !expected {
                request(libc::PTRACE_DETACH, child, 0);
            }
            expected
        });
    }
}

fn status_of(tid: i32) -> Option<procfs::process::Status> {
    View { thread: tid as u32 }.status()
}

#[cfg(test)]
#[path = "hold_tests.rs"]
mod tests;
