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

    /// The probe sits on a way out of the function, where the result is already in `rax`.
    pub const fn with_at_ret(self) -> Self {
        Self(self.0 | AT_RET)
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
