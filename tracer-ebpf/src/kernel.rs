//! Reading the kernel's and the target's memory, and the helpers that need no more than a safe name.

use core::ffi::c_void;
use core::hint::black_box;

use aya_ebpf::{Global, helpers};
use tracer_common::kernel::{Offsets, Setup};
use tracer_common::limits::PID_NAMESPACE_DEPTH;

// SAFETY: nothing else in the object has this name, and any bits make a `Setup`.
#[unsafe(no_mangle)]
static SETUP: Global<Setup> = Global::new(unsafe { core::mem::zeroed() });

/// One field of the load-time settings. Reading them whole would not fit the stack.
#[inline(always)]
fn setting<T: Copy>(field: impl FnOnce(&Setup) -> &T) -> T {
    // SAFETY: `Global` is a transparent wrapper of a value that is always initialised.
    unsafe { core::ptr::read_volatile(field(&*core::ptr::from_ref(&SETUP).cast())) }
}

#[inline(always)]
pub fn offset(field: impl FnOnce(&Offsets) -> &u32) -> u32 {
    setting(|setup| field(&setup.offsets))
}

/// A word of kernel memory; 0 if it cannot be read.
#[inline(always)]
pub fn read(base: u64, offset: u32) -> u64 {
    // SAFETY: the helper checks the address.
    unsafe { helpers::bpf_probe_read_kernel(base.wrapping_add(offset.into()) as *const u64) }
        .unwrap_or(0)
}

/// Fills `words` from kernel memory, or with zeros.
#[inline(always)]
pub fn read_into<const N: usize>(words: &mut [u64; N], address: u64) {
    let (to, size) = (words.as_mut_ptr().cast(), size_of::<[u64; N]>() as u32);
    // SAFETY: the helper checks the address, and writes no more than `words` holds.
    unsafe { helpers::generated::bpf_probe_read_kernel(to, size, address as *const c_void) };
}

/// The word that begins at a field of a kernel struct.
#[inline(always)]
pub fn field(base: u64, which: impl FnOnce(&Offsets) -> &u32) -> u64 {
    read(base, offset(which))
}

#[inline(always)]
pub fn read_user(address: u64) -> Option<u64> {
    // SAFETY: the helper checks the address, and never faults a page in.
    unsafe { helpers::bpf_probe_read_user(address as *const u64) }.ok()
}

/// Spares the verifier the branch of [`read_user`].
#[inline(always)]
pub fn read_user_or_zero(address: u64) -> u64 {
    let mut word = 0;
    read_user_into(&mut word, address, u64::MAX);
    word
}

/// Fills the start of `value`, which must be plain integers, with up to `bytes` of the target's.
#[inline(always)]
pub fn read_user_into<T>(value: &mut T, address: u64, bytes: u64) -> bool {
    let most = size_of::<T>() as u64;
    // Bounded in 64 bits, out of the compiler's sight: Linux 6.1 loses a bound in a 32-bit copy.
    let size = if bytes == u64::MAX { most } else { black_box(black_box(bytes).min(most)) };
    let (to, size) = (core::ptr::from_mut(value).cast(), size as u32);
    // SAFETY: the helper checks the address, and writes no more than `value` holds.
    unsafe { helpers::generated::bpf_probe_read_user(to, size, address as *const c_void) == 0 }
}

/// The base of the current thread's local storage.
#[inline(always)]
pub fn thread_pointer() -> u64 {
    field(current_task(), |it| &it.task_thread_pointer)
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no precondition.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn tick() -> u64 {
    let (first_tick_at, tick_nanos) =
        (setting(|it| &it.first_tick_at), setting(|it| &it.tick_nanos));
    Setup { first_tick_at, tick_nanos, ..Setup::default() }.tick(now())
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no precondition.
    unsafe { helpers::bpf_get_prandom_u32() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper has no precondition.
    unsafe { helpers::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no precondition.
    unsafe { helpers::bpf_get_current_task() }
}

/// The current thread, as the initial namespace numbers it.
#[inline(always)]
pub fn thread_id() -> u32 {
    helpers::bpf_get_current_pid_tgid() as u32
}

/// The current process, as the tracer numbers it; 0 if the tracer cannot see it.
#[inline(always)]
pub fn current_pid() -> u32 {
    match setting(|it| &it.pid_namespace) {
        0 => (helpers::bpf_get_current_pid_tgid() >> 32) as u32,
        _ => pid_of(current_task()),
    }
}

#[inline(never)]
pub fn pid_of(task: u64) -> u32 {
    /// `struct upid` is a number and a pointer to its namespace.
    const UPID_BYTES: u64 = 16;
    let wanted = setting(|it| &it.pid_namespace) as u32;
    if wanted == 0 {
        return field(task, |it| &it.task_tgid) as u32;
    }
    let pid = field(field(task, |it| &it.task_group_leader), |it| &it.task_thread_pid);
    let deepest = u64::from(field(pid, |it| &it.pid_level) as u32);
    for level in 1..=deepest.min(PID_NAMESPACE_DEPTH) {
        let upid = pid + u64::from(offset(|it| &it.pid_numbers)) + level * UPID_BYTES;
        if field(read(upid, 8), |it| &it.pid_namespace_inode) as u32 == wanted {
            return read(upid, 0) as u32;
        }
    }
    0
}

/// Keeps a uprobe program on its thread's stack; every one that uses the stack begins with this.
///
/// From Linux 6.13 a program may be given a stack for each CPU, which another thread overwrites if the
/// program is preempted. One that holds a tail call is exempt, even a call that the verifier finds dead.
#[inline(always)]
pub fn keep_off_shared_stacks() {
    if setting(|it| &it.tick_nanos) == 0 {
        // SAFETY: a tick is never empty, so the verifier removes the call.
        unsafe { helpers::bpf_tail_call(core::ptr::null_mut(), core::ptr::null_mut(), 0) };
    }
}

/// What a loop body returns.
pub const GO_ON: u64 = 0;
pub const DONE: u64 = 1;

/// A loop that the verifier checks once. `state` must be on the stack.
#[inline(always)]
pub fn repeat<T>(rounds: u32, body: extern "C" fn(u64, &mut T) -> u64, state: &mut T) {
    // SAFETY: the helper calls `body` with the round and `state`, which outlives it.
    unsafe { helpers::bpf_loop(rounds, body as *mut c_void, core::ptr::from_mut(state).cast(), 0) };
}
