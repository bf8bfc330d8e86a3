//! The frames of a stack, as the kernel side sends them.

use crate::owner::mix;
use crate::runtimes::v8;

/// Which code a frame is in. It is the top byte of the frame's word, which no user address reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum FrameKind {
    /// The word is a return address, and there is no detail.
    Native,
    Python,
    Java,
    JavaScript,
}

const KIND_SHIFT: u32 = 56;

impl FrameKind {
    pub const ALL: [Self; 4] = [Self::Native, Self::Python, Self::Java, Self::JavaScript];

    /// The bit of `Controls::flags` that says that the process has a layout for this kind.
    pub const fn flag(self) -> u64 {
        1 << (8 + self as u32)
    }

    /// A frame's word, from up to 56 bits that the runtime chooses.
    pub const fn word(self, value: u64) -> u64 {
        (self as u64) << KIND_SHIFT | value & ((1 << KIND_SHIFT) - 1)
    }
}

/// The bits of every [`FrameKind::flag`].
pub const RUNTIME_FLAGS: u64 = 0xff << 8;

/// One frame before it has a name. What `value` and `detail` mean is up to its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RawFrame {
    pub kind: FrameKind,
    pub value: u64,
    pub detail: u64,
}

impl RawFrame {
    pub fn new(word: u64, detail: u64) -> Self {
        match FrameKind::ALL.get((word >> KIND_SHIFT) as usize) {
            None | Some(FrameKind::Native) => {
                Self { kind: FrameKind::Native, value: word, detail: 0 }
            }
            Some(&kind) => Self { kind, value: FrameKind::Native.word(word), detail },
        }
    }

    /// The same for every place in one function's code, and not for later code at its address.
    /// The upper half of a detail tells those apart, unless it holds a return address.
    pub fn function(self) -> u64 {
        let has_address = self.kind == FrameKind::JavaScript && v8::is_compiled(self.value);
        mix(mix(0, self.kind.word(self.value)), if has_address { 0 } else { self.detail >> 32 })
    }
}
