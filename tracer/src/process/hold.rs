//! Holds a launched command for a moment, with ptrace, wherever it could outrun the probes.
//!
//! The kernel lets every task go when the tracer dies. Signals are plain numbers here, since a
//! real-time one must be passed on too.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::sync::mpsc::Sender;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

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

const OUR_TRACEES: i32 = libc::__WALL | libc::__WNOTHREAD;

struct Task {
    pid: i32,
    exiting: bool,
}

pub(super) struct Tracees<H> {
    holder: H,
    command: i32,
    follow_forks: bool,
    /// By thread id.
    tasks: HashMap<i32, Task>,
    /// New processes that stopped before their parent told of them, with their wait status.
    unannounced: HashMap<i32, i32>,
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
        let tasks = HashMap::from([(command, Task { pid: command, exiting: false })]);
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
    pub fn serve(mut self, first_exec: Sender<Result<()>>, status: &OnceLock<ExitStatus>) {
        let mut first_exec = Some(first_exec);
        while let Some((tid, wait_status)) = next_event() {
            if !libc::WIFSTOPPED(wait_status) {
                self.forget(tid);
                if tid == self.command {
                    let _ = status.set(ExitStatus::from_raw(wait_status));
                }
                continue;
            }
            let Some(pid) = self.process_of(tid, wait_status) else { continue };
            match wait_status >> 16 {
                0 => {
                    let signal = libc::WSTOPSIG(wait_status);
                    let ours =
                        may_be_ours(tid, signal) && self.holder.at_signal(pid as u32, signal);
                    request(libc::PTRACE_CONT, tid, if ours { 0 } else { signal });
                    continue;
                }
                libc::PTRACE_EVENT_EXEC => self.exec(pid, first_exec.take()),
                libc::PTRACE_EVENT_EXIT if first_exec.is_none() => self.exit(pid, tid),
                event @ (libc::PTRACE_EVENT_FORK
                | libc::PTRACE_EVENT_VFORK
                | libc::PTRACE_EVENT_CLONE) => {
                    self.birth(pid, tid, event);
                }
                _ => {}
            }
            resume(tid, wait_status);
        }
    }

    /// The process of a stopped task; none for a new process, which must wait for its parent.
    fn process_of(&mut self, tid: i32, wait_status: i32) -> Option<i32> {
        if let Some(task) = self.tasks.get(&tid) {
            return Some(task.pid);
        }
        let pid = ids(tid).map_or(tid, |ids| ids.process);
        if pid == tid {
            self.unannounced.insert(tid, wait_status);
            self.release_orphans();
            return None;
        }
        self.tasks.insert(tid, Task { pid, exiting: false });
        Some(pid)
    }

    fn exec(&mut self, pid: i32, first: Option<Sender<Result<()>>>) {
        // Whichever thread made the call now has the process's id, and the others are gone.
        self.tasks.retain(|_, task| task.pid != pid);
        self.tasks.insert(pid, Task { pid, exiting: false });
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

    fn birth(&mut self, parent: i32, tid: i32, event: i32) {
        let Ok(child) = ptrace::getevent(Pid::from_raw(tid)).map(|child| child as i32) else {
            return;
        };
        let Some(ids) = ids(child) else { return };
        if ids.process != child {
            self.tasks.entry(child).or_insert(Task { pid: parent, exiting: false });
            return;
        }
        let first_stop = self.unannounced.remove(&child).or_else(|| wait_for(child));
        let Some(first_stop) = first_stop.filter(|&status| libc::WIFSTOPPED(status)) else {
            return;
        };
        // A clone with an unusual exit signal is reported even when forks are not followed.
        if !self.follow_forks || first_stop >> 16 == libc::PTRACE_EVENT_EXIT {
            return request(libc::PTRACE_DETACH, child, 0);
        }
        self.tasks.insert(child, Task { pid: child, exiting: false });
        let shared = same_memory(tid, child).unwrap_or(event == libc::PTRACE_EVENT_VFORK);
        self.holder.at_fork(parent as u32, child as u32, shared);
        resume(child, first_stop);
    }

    fn exit(&mut self, pid: i32, tid: i32) {
        self.tasks.insert(tid, Task { pid, exiting: true });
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
        self.release_orphans();
    }

    /// A parent that is killed in the midst of a fork never tells of its child.
    fn release_orphans(&mut self) {
        let us = std::process::id() as i32;
        self.unannounced.retain(|&child, _| {
            let expected = ids(child)
                .is_some_and(|ids| ids.parent == us || self.tasks.contains_key(&ids.parent));
            if !expected {
                request(libc::PTRACE_DETACH, child, 0);
            }
            expected
        });
    }
}

/// The next task that stopped or ended, with its wait status.
fn next_event() -> Option<(i32, i32)> {
    loop {
        // SAFETY: zeroes are a valid siginfo_t, and waitid writes only to it. The fields that are
        // read are those of SIGCHLD, which it fills.
        let (outcome, code, tid, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let outcome = libc::waitid(
                libc::P_ALL,
                0,
                &mut info,
                libc::WEXITED | libc::WNOWAIT | OUR_TRACEES,
            );
            (Errno::result(outcome), info.si_code, info.si_pid(), info.si_status())
        };
        match outcome {
            Err(Errno::EINTR) => {}
            Err(_) => return None,
            // A signal is only peeked at: once collected, it would be lost if we died just then.
            Ok(_) if code == libc::CLD_TRAPPED && status >> 8 == 0 => {
                return Some((tid, libc::W_STOPCODE(status)));
            }
            Ok(_) => {
                let mut status = 0;
                // SAFETY: waitpid writes only to `status`.
                if unsafe { libc::waitpid(tid, &mut status, libc::WNOHANG | OUR_TRACEES) } == tid {
                    return Some((tid, status));
                }
            }
        }
    }
}

fn wait_for(tid: i32) -> Option<i32> {
    let mut status = 0;
    loop {
        // SAFETY: waitpid writes only to `status`.
        match Errno::result(unsafe { libc::waitpid(tid, &mut status, OUR_TRACEES) }) {
            Err(Errno::EINTR) => {}
            outcome => return outcome.ok().map(|_| status),
        }
    }
}

/// Lets a task run on, or, if job control stopped it, stay so until its SIGCONT.
fn resume(tid: i32, wait_status: i32) {
    let by_job_control = wait_status >> 16 == libc::PTRACE_EVENT_STOP
        && libc::WSTOPSIG(wait_status) != libc::SIGTRAP;
    request(if by_job_control { libc::PTRACE_LISTEN } else { libc::PTRACE_CONT }, tid, 0);
}

/// It fails only for a task that was just killed, whose end is the next that we hear of it.
fn request(request: libc::c_uint, tid: i32, signal: i32) {
    // SAFETY: the requests that resume a task read and write no memory of ours.
    unsafe { libc::ptrace(request, tid, 0usize, signal as usize) };
}

fn may_be_ours(tid: i32, signal: i32) -> bool {
    [libc::SIGURG, libc::SIGWINCH].contains(&signal)
        && ptrace::getsiginfo(Pid::from_raw(tid)).is_ok_and(|info| info.si_code == libc::SI_KERNEL)
}

/// None on a kernel without kcmp.
fn same_memory(first: i32, second: i32) -> Option<bool> {
    const KCMP_VM: usize = 1;
    // SAFETY: kcmp takes no pointer for this comparison.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_VM, 0usize, 0usize) };
    (order >= 0).then_some(order == 0)
}

fn current_syscall(tid: i32) -> Option<libc::c_long> {
    std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?.split(' ').next()?.parse().ok()
}

struct Ids {
    process: i32,
    parent: i32,
}

fn ids(tid: i32) -> Option<Ids> {
    // A task's name, on the first line, need not be UTF-8.
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let id = |name| status.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    Some(Ids { process: id("Tgid:")?, parent: id("PPid:")? })
}

#[cfg(test)]
#[path = "hold_tests.rs"]
mod tests;
