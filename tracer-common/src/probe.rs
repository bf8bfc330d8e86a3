//! The cookie of a uprobe: which function it sits in, and where the arguments are at that point.

/// What a probed function does. The comments list the arguments in the order a cookie holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Call {
    /// size
    Malloc,
    /// count, size
    Calloc,
    /// block, size
    Realloc,
    /// block, count, size
    ReallocArray,
    /// out-pointer, size; returns 0 on success
    PosixMemalign,
    /// block
    Free,
    /// block, size; returns the usable size, which is less than `size` on failure
    ResizeInPlace,
    /// size, pool; `extra` is the pool rule's category
    PoolAllocate,
    /// block; `extra` is the pool rule's category
    PoolRelease,
    /// pool; `extra` is the pool rule's category
    PoolReset,
    /// string; the size is that of the string that is returned
    Strdup,
}

/// An x86-64 register, numbered by its place in the kernel's `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Register {
    R15,
    R14,
    R13,
    R12,
    Rbp,
    Rbx,
    R11,
    R10,
    R9,
    R8,
    Rax,
    Rcx,
    Rdx,
    Rsi,
    Rdi,
}

/// Where the calling convention puts the first six arguments.
pub const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::Rdi, Register::Rsi, Register::Rdx, Register::Rcx, Register::R8, Register::R9];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Cookie(pub u64);

const ARGUMENTS_SHIFT: u32 = 8;
const NO_REGISTER: u64 = 0xf;
const PUSHED_SHIFT: u32 = 24;
const EXTRA_SHIFT: u32 = 40;
const STEPPED: u64 = 1 << 56;
const AT_RET: u64 = 1 << 57;
const RELEASABLE: u64 = 1 << 58;
const CONDITIONAL: u64 = 1 << 59;
const CONDITION_SHIFT: u32 = 60;

impl Cookie {
    /// `kind` is a [`Call`], or whatever else the probe's program tells functions apart by.
    /// Arguments past the fourth are dropped; a missing one reads as zero.
    pub fn new(kind: u8, arguments: &[Register]) -> Self {
        let register = |index: usize| arguments.get(index).map_or(NO_REGISTER, |&it| it as u64);
        let packed = (0..4).fold(0, |packed, index| packed | register(index) << (4 * index));
        Self(u64::from(kind) | packed << ARGUMENTS_SHIFT)
    }

    /// The stack pointer at the probe is `bytes` below the return address.
    pub const fn with_pushed(self, bytes: u16) -> Self {
        Self(self.0 | (bytes as u64) << PUSHED_SHIFT)
    }

    pub const fn with_extra(self, extra: u16) -> Self {
        Self(self.0 | (extra as u64) << EXTRA_SHIFT)
    }

    /// The kernel must single-step the probed instruction, which costs several times more.
    pub const fn with_stepped(self) -> Self {
        Self(self.0 | STEPPED)
    }

    /// The probe sits on a way out of the function, with the result as its first argument.
    pub const fn with_at_ret(self) -> Self {
        Self(self.0 | AT_RET)
    }

    /// The exit is a branch, which leads out only under this x86 condition code.
    pub const fn with_condition(self, code: u8) -> Self {
        Self(self.0 | CONDITIONAL | (code as u64) << CONDITION_SHIFT)
    }

    /// Whether the exit is taken, given the processor's flags.
    pub const fn leaves(self, flags: u64) -> bool {
        let (carry, parity, zero) = (flags & 1, flags >> 2 & 1, flags >> 6 & 1);
        let (sign, overflow) = (flags >> 7 & 1, flags >> 11 & 1);
        let less = sign ^ overflow;
        // The even codes, in order; each odd code is the opposite of the one before it.
        let low = overflow | carry << 1 | zero << 2 | (carry | zero) << 3;
        let even = low | sign << 4 | parity << 5 | less << 6 | (less | zero) << 7;
        let code = self.0 >> CONDITION_SHIFT;
        self.0 & CONDITIONAL == 0 || (even >> (code >> 1) ^ code) & 1 != 0
    }

    /// The pool has a function that releases one block, so each block must be remembered.
    pub const fn with_releasable(self) -> Self {
        Self(self.0 | RELEASABLE)
    }

    pub const fn kind(self) -> u8 {
        self.0 as u8
    }

    pub const fn is(self, call: Call) -> bool {
        self.kind() == call as u8
    }

    /// The index in `pt_regs` of an argument.
    pub const fn argument(self, index: u32) -> Option<u64> {
        match (self.0 >> (ARGUMENTS_SHIFT + 4 * index)) & 0xf {
            NO_REGISTER => None,
            register => Some(register),
        }
    }

    pub const fn pushed(self) -> u64 {
        (self.0 >> PUSHED_SHIFT) & 0xffff
    }

    pub const fn extra(self) -> u16 {
        (self.0 >> EXTRA_SHIFT) as u16
    }

    pub const fn stepped(self) -> bool {
        self.0 & STEPPED != 0
    }

    pub const fn at_ret(self) -> bool {
        self.0 & AT_RET != 0
    }

    pub const fn releasable(self) -> bool {
        self.0 & RELEASABLE != 0
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn conditions_agree_with_the_processor() {
        let values = [0, 1, 2, 7, 1 << 63, (1 << 63) - 1, u64::MAX];
        for (left, right) in values.into_iter().flat_map(|left| values.map(|right| (left, right))) {
            let mut set = [0u8; 16];
            let flags: u64;
            // SAFETY: it writes the 16 bytes of `set`, and pops what it pushes.
            unsafe {
                core::arch::asm!(
                    "cmp {left}, {right}",
                    "seto [{0}]; setno [{0}+1]; setb [{0}+2]; setae [{0}+3]",
                    "sete [{0}+4]; setne [{0}+5]; setbe [{0}+6]; seta [{0}+7]",
                    "sets [{0}+8]; setns [{0}+9]; setp [{0}+10]; setnp [{0}+11]",
                    "setl [{0}+12]; setge [{0}+13]; setle [{0}+14]; setg [{0}+15]",
                    "pushfq; pop {flags}",
                    in(reg) set.as_mut_ptr(),
                    left = in(reg) left,
                    right = in(reg) right,
                    flags = out(reg) flags,
                );
            }
            let leaves = |code| u8::from(Cookie(0).with_condition(code as u8).leaves(flags));
            assert_eq!(core::array::from_fn(leaves), set, "{left:#x} against {right:#x}");
            assert!(Cookie(0).leaves(flags));
        }
    }
}
