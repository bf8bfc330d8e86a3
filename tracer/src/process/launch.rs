//! Starts a command so that it can be traced from its first instruction.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::sync::{Arc, mpsc};
use std::{env, ptr, thread};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult, Gid, Pid, Uid, User};

use super::command_state::CommandState;
use super::hold::{Holder, Tracees};
use super::inherited;
use crate::model::words::printable;

/// A forked child that waits to exec its command. Dropping it ends the child.
pub struct Launch {
    pid: Pid,
    program: String,
    /// Closing it lets the child go on, so a killed tracer does not strand it.
    gate: Option<PipeWriter>,
    /// Holds the errno of a failed exec, once the child has ended.
    failure: PipeReader,
}

/// A launched command. It runs on if the tracer ends first.
pub struct Running {
    pid: u32,
    state: Arc<CommandState>,
}

impl Launch {
    /// Call this before opening anything that the child should not hold while it waits.
    pub fn prepare(command: &[OsString]) -> Result<Self> {
        let program = command.first().context("there is no command to launch")?;
        let program = printable(&program.to_string_lossy());
        let mut variables = BTreeMap::from_iter(env::vars_os());
        let identity = Identity::of_sudo_caller(&mut variables)?;
        let assignments = variables.iter().map(|(name, value)| [name, OsStr::new("="), value]);
        let environment = Strings::new(assignments.map(OsString::from_iter))?;
        let arguments = Strings::new(command.iter().cloned())?;
        let ((waiting, gate), (failure, complaint)) = (io::pipe()?, io::pipe()?);

        // SAFETY: the child allocates nothing and takes no lock before it execs or exits.
        match unsafe { unistd::fork() }.context("cannot fork")? {
            ForkResult::Parent { child } => {
                Ok(Self { pid: child, program, gate: Some(gate), failure })
            }
            ForkResult::Child => {
                drop(gate);
                let errno = become_command(identity.as_ref(), waiting, &arguments, &environment);
                // SAFETY: the buffer is as long as we say, and _exit runs nothing of the parent's.
                unsafe {
                    libc::write(complaint.as_raw_fd(), (&raw const errno).cast(), size_of::<i32>());
                    libc::_exit(127)
                }
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Lets the child exec, and returns once `holder` has seen that and let it run.
    pub fn start(
        mut self,
        follow_forks: bool,
        holder: impl Holder + Send + 'static,
    ) -> Result<Running> {
        let running = Running { pid: self.pid(), state: Arc::default() };
        let (pid, state) = (self.pid, running.state());
        let (report, reports) = mpsc::channel();
        // Only the thread that seized a task may act on it.
        thread::Builder::new().name("hold".into()).spawn(move || {
            match Tracees::seize(pid, follow_forks, holder) {
                Ok(tracees) => {
                    let _ = report.send(Ok(()));
                    tracees.serve(report, &state);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        reports.recv()?.with_context(|| format!("cannot hold {} at its start", self.program))?;
        self.gate = None;
        match reports.recv() {
            Ok(Ok(())) => Ok(running),
            Ok(Err(refusal)) => {
                running.wait();
                Err(refusal)
            }
            Err(_ended) => {
                let mut errno = [0; size_of::<i32>()];
                let cause = match self.failure.read_exact(&mut errno) {
                    Ok(()) => anyhow!(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
                    Err(_) => anyhow!("it ended before its exec, with {}", running.wait()),
                };
                Err(cause.context(format!("cannot run {}", self.program)))
            }
        }
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if self.gate.is_some() && kill(self.pid, Signal::SIGKILL).is_ok() {
            let _ = waitpid(self.pid, None);
        }
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// How the command ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.state.status.get().copied()
    }

    pub fn wait(&self) -> ExitStatus {
        *self.state.status.wait()
    }

    pub(crate) fn state(&self) -> Arc<CommandState> {
        Arc::clone(&self.state)
    }
}

/// The child's side. Returns only on failure, with its errno.
fn become_command(
    identity: Option<&Identity>,
    mut gate: PipeReader,
    arguments: &Strings,
    environment: &Strings,
) -> i32 {
    inherited::restore();
    if let Some(Err(errno)) = identity.map(Identity::assume) {
        return errno as i32;
    }
    let _closed = gate.read_exact(&mut [0]);
    let (arguments, environment) = (&arguments.pointers, &environment.pointers);
    // SAFETY: both lists end in a null pointer, and their strings are alive.
    unsafe { libc::execvpe(arguments[0], arguments.as_ptr(), environment.as_ptr()) };
    nix::errno::Errno::last_raw()
}

/// A list for exec, made before the fork because the child must not allocate.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn new(strings: impl Iterator<Item = OsString>) -> Result<Self> {
        let owned =
            strings.map(|text| CString::new(text.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }
}

struct Identity {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Identity {
    /// The user who called sudo, if any. Also gives `variables` that user's name and home.
    fn of_sudo_caller(variables: &mut BTreeMap<OsString, OsString>) -> Result<Option<Self>> {
        if !Uid::effective().is_root() || !variables.contains_key(OsStr::new("SUDO_UID")) {
            return Ok(None);
        }
        let id = |name: &str| {
            let id = variables.get(OsStr::new(name)).and_then(|id| id.to_str()?.parse().ok());
            id.with_context(|| format!("{name} is not a number; unset SUDO_UID to launch as root"))
        };
        let (uid, gid) = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
        let mut groups = vec![gid];
        if let Some(user) =
            User::from_uid(uid).context("cannot look up the user who called sudo")?
        {
            groups = unistd::getgrouplist(&CString::new(user.name.as_str())?, gid)?;
            variables.insert("HOME".into(), user.dir.into());
            variables.extend(["USER", "LOGNAME"].map(|name| (name.into(), (&user.name).into())));
        }
        Ok(Some(Self { uid, gid, groups }))
    }

    fn assume(&self) -> nix::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setresgid(self.gid, self.gid, self.gid)?;
        unistd::setresuid(self.uid, self.uid, self.uid)
    }
}
