//! What the probes in HotSpot's libjvm share with the tracer.

use crate::owner::Owner;

/// What a probed function of libjvm does. The comments list the arguments as a cookie holds them.
///
/// A cookie's `extra` is the offset of an arena's size, or for `Object` a [`NameLayout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum JvmCall {
    /// tag; the function goes on to call the C allocator
    Tagged,
    /// arena, tag, size of the first chunk (the default if there is no such argument)
    ArenaNew,
    /// arena, bytes that must fit
    ArenaGrow,
    /// arena, size (0 if there is no such argument)
    ArenaResize,
    /// arena
    ArenaDrop,
    /// arena, tag
    ArenaRetag,
    /// arena, the arena that takes its chunks
    ArenaMove,
    /// class, object size, the bytes that the sample stands for
    Object,
}

/// The offsets of a class's name, and of the length and the text in that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameLayout(pub u16);

impl NameLayout {
    pub fn new(name: u64, length: u64, text: u64) -> Option<Self> {
        (name <= 0xff && length <= 0xf && text <= 0xf)
            .then_some(Self((name << 8 | length << 4 | text) as u16))
    }

    pub const fn name(self) -> u64 {
        self.0 as u64 >> 8
    }

    pub const fn length(self) -> u64 {
        (self.0 as u64 >> 4) & 0xf
    }

    pub const fn text(self) -> u64 {
        self.0 as u64 & 0xf
    }
}

/// A longer class name is cut.
pub const CLASS_NAME_BYTES: usize = 200;

/// One arena of HotSpot's, by its address.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Arena {
    pub size: u64,
    /// The part of `size` that was added since attach.
    pub counted: u64,
    pub owner: Owner,
}

/// The sampled objects of the classes of one name.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClassSamples {
    pub samples: u64,
    pub bytes: u64,
    pub objects: u64,
    pub max_size: u64,
    /// Inverted, so that it starts at zero and only rises.
    pub min_size_inverted: u64,
    /// Where the name is, if the kernel could not read it; else 0.
    pub unread_name: u64,
    /// Padded with zeros.
    pub name: [u64; CLASS_NAME_BYTES / 8],
}
