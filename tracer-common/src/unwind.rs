//! One step up an x86-64 stack. The same code runs in the kernel and in unprivileged tests.

/// The rule for the code from `file_offset` up to the next row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Row {
    pub file_offset: u32,
    pub rule: Rule,
}

/// How to find a frame's CFA: the caller's stack pointer, with the return address just below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// No unwind data: follow the frame pointer.
    FramePointer,
    /// `sp + offset`
    FromSp,
    /// `fp + offset`
    FromFp,
    /// The word at `fp - offset`, with the caller's `fp` at `fp`: a function that realigns its stack.
    BelowFp,
    /// A signal trampoline: `sp` points at a `ucontext_t`.
    Signal,
    /// The thread's first frame.
    Outermost,
    /// Unwind data that these kinds cannot express.
    Unsupported,
    /// Go's runtime has come here from another stack. Without an offset, follow the frame pointer.
    /// Otherwise the goroutine is at `sp + offset`, and the depth of its stack just below that.
    OtherStack,
}

/// A kind, an offset of up to 16 MiB and the place of the saved frame pointer, in 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Rule(pub u32);

const WORD: u64 = 8;
const SAVED_FP_SHIFT: u32 = 3;
const OFFSET_SHIFT: u32 = 11;

impl Rule {
    pub const fn plain(kind: Kind) -> Self {
        Self(kind as u32)
    }

    /// `saved_fp` is how far below the CFA the caller's `fp` is kept; 0 if it is still in its register.
    pub const fn new(kind: Kind, offset: u64, saved_fp: u64) -> Self {
        let aligned = offset.is_multiple_of(WORD) && saved_fp.is_multiple_of(WORD);
        let (offset, saved_fp) = (offset / WORD, saved_fp / WORD);
        if !aligned || offset >> (32 - OFFSET_SHIFT) != 0 || saved_fp > 0xff {
            return Self::plain(Kind::Unsupported);
        }
        Self(kind as u32 | (saved_fp as u32) << SAVED_FP_SHIFT | (offset as u32) << OFFSET_SHIFT)
    }

    pub const fn is(self, kind: Kind) -> bool {
        self.0 & 7 == kind as u32
    }

    pub const fn offset(self) -> u64 {
        (self.0 >> OFFSET_SHIFT) as u64 * WORD
    }

    const fn saved_fp(self) -> u64 {
        ((self.0 >> SAVED_FP_SHIFT) & 0xff) as u64 * WORD
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Registers {
    /// A return address: its rule is that of `pc - 1`.
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// Where a newer `fp` is saved, or 0. Few frames need it, so it is read only on demand.
    pub fp_slot: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Outermost,
    Broken,
}

/// Offsets in `ucontext_t`.
const SIGNAL_FP: u64 = 120;
const SIGNAL_SP: u64 = 160;
const SIGNAL_PC: u64 = 168;
/// Where a goroutine keeps the top of its stack.
const GOROUTINE_STACK_TOP: u64 = 8;

/// Moves `registers` to the calling frame. `read` fetches one word of the stack.
#[inline(always)]
pub fn step(
    rule: Rule,
    registers: &mut Registers,
    read: impl Fn(u64) -> Option<u64>,
) -> Result<(), Stop> {
    let read = |address| read(address).ok_or(Stop::Broken);
    let sp = registers.sp;
    if rule.is(Kind::Outermost) {
        return Err(Stop::Outermost);
    }
    if rule.is(Kind::Unsupported) {
        return Err(Stop::Broken);
    }
    if rule.is(Kind::Signal) {
        // The interrupted instruction has not run; one past it stands in for a return address.
        registers.pc = read(sp.wrapping_add(SIGNAL_PC))?.wrapping_add(1);
        registers.sp = read(sp.wrapping_add(SIGNAL_SP))?;
        registers.fp_slot = sp.wrapping_add(SIGNAL_FP);
        return Ok(());
    }
    let mut cfa = sp.wrapping_add(rule.offset());
    if rule.is(Kind::OtherStack) && rule.offset() != 0 {
        let (goroutine, depth) = (read(cfa)?, read(cfa.wrapping_sub(WORD))?);
        // With no goroutine the stack was not left, and the depth is the old stack pointer itself.
        let left_at = match goroutine {
            0 => depth,
            _ => read(goroutine.wrapping_add(GOROUTINE_STACK_TOP))?.wrapping_sub(depth),
        };
        cfa = left_at.wrapping_add(rule.saved_fp().max(WORD));
    } else if !rule.is(Kind::FromSp) {
        if registers.fp_slot != 0 {
            registers.fp = read(registers.fp_slot)?;
        }
        let fp = registers.fp;
        registers.fp_slot = if rule.is(Kind::FromFp) { 0 } else { fp };
        cfa = if rule.is(Kind::FromFp) {
            fp.wrapping_add(rule.offset())
        } else if rule.is(Kind::BelowFp) {
            read(fp.wrapping_sub(rule.offset()))?
        } else {
            fp.wrapping_add(2 * WORD)
        };
    }
    if cfa <= sp && !rule.is(Kind::OtherStack) {
        return Err(Stop::Broken);
    }
    if rule.saved_fp() != 0 {
        registers.fp_slot = cfa.wrapping_sub(rule.saved_fp());
    }
    registers.pc = read(cfa.wrapping_sub(WORD))?;
    registers.sp = cfa;
    Ok(())
}
