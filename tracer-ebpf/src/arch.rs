//! x86-64: registers and system call numbers.

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_task_pt_regs};
use tracer_common::probe::{Cookie, Register};
use tracer_common::unwind::Registers;

use crate::kernel::{keep_off_shared_stacks, read};

pub mod syscall {
    pub const MMAP: u64 = 9;
    pub const MPROTECT: u64 = 10;
    pub const MUNMAP: u64 = 11;
    pub const BRK: u64 = 12;
    pub const MREMAP: u64 = 25;
    pub const SHMAT: u64 = 30;
    pub const SHMDT: u64 = 67;
    pub const PKEY_MPROTECT: u64 = 329;
}

/// The error code of a page fault.
pub mod fault {
    const PRESENT: u64 = 1;
    const WRITE: u64 = 2;
    const USER_MODE: u64 = 4;

    pub fn is_first_write(code: u64) -> bool {
        code & (PRESENT | WRITE) == WRITE
    }

    pub fn is_in_user_mode(code: u64) -> bool {
        code & USER_MODE != 0
    }
}

pub const PAGE: u64 = 4096;
const USER_CODE_64: u64 = 0x33;
const ENOSYS: u64 = 38;
pub const WORD: u64 = 8;
/// The red zone, the saved context and the floating-point state take more than this.
pub const SMALLEST_SIGNAL_FRAME: u64 = 1024;

/// Whether a return address is that of the kernel's return-probe trampoline, which starts a page.
#[inline(always)]
pub fn is_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(PAGE)
}

#[inline(always)]
pub fn is_user_address(address: u64) -> bool {
    address != 0 && address >> 56 == 0
}

/// The address of a task's saved user registers.
#[derive(Clone, Copy)]
pub struct Saved(pub u64);

impl Saved {
    #[inline(always)]
    pub fn of_current_task() -> Self {
        // SAFETY: the first helper returns the task that the second one takes.
        Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64)
    }

    fn at(self, offset: usize) -> u64 {
        read(self.0, offset as u32)
    }

    fn get(self, register: Register) -> u64 {
        self.at(register as usize * WORD as usize)
    }

    pub fn syscall_number(self) -> u64 {
        self.at(core::mem::offset_of!(pt_regs, orig_rax))
    }

    /// The number stays after the call, while a signal is delivered; the result replaces `-ENOSYS`.
    pub fn awaits_result(self) -> bool {
        self.at(core::mem::offset_of!(pt_regs, rax)) == ENOSYS.wrapping_neg()
    }

    /// In `read`, `pread`, `readv`, `recvfrom` or `recvmsg`.
    pub fn is_in_a_read(self) -> bool {
        matches!(self.syscall_number(), 0 | 17 | 19 | 45 | 47) && self.is_64_bit()
    }

    /// 32-bit code numbers its system calls differently.
    pub fn is_64_bit(self) -> bool {
        self.at(core::mem::offset_of!(pt_regs, cs)) & 0xffff == USER_CODE_64
    }

    #[inline(always)]
    pub fn syscall_argument(self, index: usize) -> u64 {
        use Register::*;
        self.get([Rdi, Rsi, Rdx, R10, R8, R9][index])
    }

    #[inline(always)]
    pub fn frame(self) -> Registers {
        let pc = self.at(core::mem::offset_of!(pt_regs, rip));
        let sp = self.at(core::mem::offset_of!(pt_regs, rsp));
        Registers { pc, sp, fp: self.get(Register::Rbp), fp_slot: 0 }
    }
}

/// The registers at a uprobe, and the cookie that says what they hold.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    registers: &'a pt_regs,
    pub cookie: Cookie,
}

impl Hit<'_> {
    #[inline(always)]
    pub fn new(registers: *mut pt_regs) -> Self {
        keep_off_shared_stacks();
        // SAFETY: a uprobe's context is its registers, and lives as long as the program runs.
        unsafe {
            let cookie = Cookie(aya_ebpf::helpers::bpf_get_attach_cookie(registers.cast()));
            Self { registers: &*registers, cookie }
        }
    }

    #[inline(always)]
    pub fn argument(self, index: u32) -> u64 {
        // The verifier allows no computed offset into the registers, so the rest take a helper call.
        if index == 0 && self.cookie.argument(0) == Some(Register::Rdi as u64) {
            return self.registers.rdi;
        }
        let saved = core::ptr::from_ref(self.registers) as u64;
        self.cookie.argument(index).map_or(0, |register| read(saved, (register * WORD) as u32))
    }

    /// Where the probed function's return address is, before it has returned.
    #[inline(always)]
    pub fn return_slot(self) -> u64 {
        self.registers.rsp.wrapping_add(self.cookie.pushed())
    }

    /// Where the return address was, at a return probe or an exit.
    #[inline(always)]
    pub fn spent_return_slot(self) -> u64 {
        if self.cookie.at_ret() {
            self.return_slot()
        } else {
            self.registers.rsp.wrapping_sub(WORD)
        }
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> u64 {
        self.registers.rbp
    }

    #[inline(always)]
    pub fn result(self) -> u64 {
        if self.cookie.at_ret() { self.argument(0) } else { self.registers.rax }
    }

    /// In a uprobe session, whether this is the function's return. At its entry, the next
    /// instruction is the probed one.
    #[inline(always)]
    pub fn is_return(self) -> bool {
        let context = core::ptr::from_ref(self.registers).cast_mut().cast();
        // SAFETY: the registers are the program's context.
        self.registers.rip != unsafe { aya_ebpf::helpers::bpf_get_func_ip(context) }
    }

    /// An exit may be a branch that goes the other way.
    #[inline(always)]
    pub fn leaves(self) -> bool {
        self.cookie.leaves(self.registers.eflags)
    }
}
