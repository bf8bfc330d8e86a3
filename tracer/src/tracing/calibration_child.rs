//! A child of our own, to try probes on before any target meets them. x86-64.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{ForkResult, Pid, fork};

const ROUNDS: usize = 7;
const CALLS: u64 = 40;
const MOST_BATCHES: u64 = 10_000;
/// The system calls that the kernel's uprobe trampolines make.
const TRAMPOLINE_CALLS: [u32; 2] = [335, 336];

/// Opens with an instruction that the kernel emulates, and returns its argument as if it were a block.
// SAFETY: the body keeps to the C ABI: it returns with the stack and the saved registers as they were.
#[unsafe(naked)]
pub extern "C" fn allocate(_: u64) -> u64 {
    std::arch::naked_asm!("push rbx", "mov rax, rdi", "pop rbx", "ret")
}

// SAFETY: the body keeps to the C ABI: it returns with the stack and the saved registers as they were.
#[unsafe(naked)]
pub extern "C" fn release(_: u64) {
    std::arch::naked_asm!("push rbp", "pop rbp", "ret")
}

/// Opens with an instruction that the kernel must single-step.
// SAFETY: the body keeps to the C ABI: it returns with the stack and the saved registers as they were.
#[unsafe(naked)]
pub extern "C" fn stepped(_: u64) {
    std::arch::naked_asm!("test rdi, rdi", "ret")
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Exercise {
    MappingCall,
    Pair,
    Stepped,
    /// A pair, under a filter that kills at the trampolines' system calls. Nothing can follow it.
    PairUnderSeccomp,
}

pub struct CalibrationChild {
    pid: Pid,
    orders: PipeWriter,
    results: PipeReader,
}

impl CalibrationChild {
    pub fn fork() -> Result<Self> {
        let ((order_reader, orders), (results, result_writer)) =
            (std::io::pipe()?, std::io::pipe()?);
        // SAFETY: the child allocates nothing and takes no lock.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self { pid: child, orders, results }),
            ForkResult::Child => serve(order_reader, result_writer),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// CPU nanoseconds for one go. Fails if the child has died.
    pub fn time(&mut self, exercise: Exercise) -> Result<f64> {
        let mut nanos = [0; 8];
        self.orders.write_all(&[exercise as u8])?;
        self.results.read_exact(&mut nanos)?;
        Ok(u64::from_ne_bytes(nanos) as f64 / CALLS as f64)
    }
}

impl Drop for CalibrationChild {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
    }
}

fn serve(mut orders: PipeReader, mut results: PipeWriter) -> ! {
    // SAFETY: the child uses no descriptor but these two. Copies of the others would keep probes in
    // place, and its own pipe open, after the tracer was killed.
    unsafe {
        let (low, high) = (
            orders.as_raw_fd().min(results.as_raw_fd()),
            orders.as_raw_fd().max(results.as_raw_fd()),
        );
        for (first, last) in [(0, low - 1), (low + 1, high - 1), (high + 1, i32::MAX)] {
            libc::syscall(libc::SYS_close_range, first, last.max(0), 0);
        }
        libc::setsid();
    }
    let mut order = [0];
    while orders.read_exact(&mut order).is_ok() {
        if order[0] == Exercise::PairUnderSeccomp as u8 {
            forbid_trampoline_calls();
        }
        let mut rounds = [0; ROUNDS].map(|_| time_calls(order[0]));
        rounds.sort_unstable();
        if results.write_all(&rounds[ROUNDS / 2].to_ne_bytes()).is_err() {
            break;
        }
    }
    // SAFETY: ends the child without the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

fn time_calls(order: u8) -> u64 {
    let now =
        || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from);
    let began = now();
    // Without a usable TSC the clock moves only at each tick, and one batch would seem free.
    for batches in 1..=MOST_BATCHES {
        for block in 1..=CALLS {
            if order == Exercise::MappingCall as u8 {
                // SAFETY: a break of 0 changes nothing.
                unsafe { libc::syscall(libc::SYS_brk, 0) };
            } else if order == Exercise::Stepped as u8 {
                stepped(block);
            } else {
                release(allocate(block));
            }
        }
        let nanos = now().saturating_sub(began).as_nanos() as u64;
        if nanos > 0 {
            return nanos / batches;
        }
    }
    0
}

fn forbid_trampoline_calls() {
    let instruction = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let equals = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(equals, TRAMPOLINE_CALLS[0], 2),
        instruction(equals, TRAMPOLINE_CALLS[1], 1),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the filter outlives the call. The first call keeps a death from leaving a core file.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program);
    }
}
