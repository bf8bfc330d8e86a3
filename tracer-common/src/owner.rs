//! Whom memory is charged to. The kernel counts by number; the tracer knows the names.

use crate::limits::NAME_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Owner(pub u32);

/// A base name, padded with zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FileName(pub [u64; NAME_BYTES / 8]);

const RULES: u32 = 1 << 16;
const JVM: u32 = 2 << 16;
const JVM_TAGS: u32 = 3 << 16;
const FILES: u32 = 1 << 31;

impl Owner {
    pub const UNKNOWN: Self = Self(0);
    pub const THREAD: Self = Self(1);
    pub const BINARIES: Self = Self(2);
    pub const MAPPED_FILES: Self = Self(3);
    pub const SHARED_MEMORY: Self = Self(4);
    pub const ALLOCATOR: Self = Self(5);

    /// A category of the user's rules.
    pub const fn rule(index: u16) -> Self {
        Self(RULES | index as u32)
    }

    /// One of the categories in which HotSpot has mappings.
    pub const fn jvm(index: u8) -> Self {
        Self(JVM | index as u32)
    }

    /// The tag of a block of HotSpot's. Only that JVM knows what the number means.
    pub const fn jvm_tag(tag: u8) -> Self {
        Self(JVM_TAGS | tag as u32)
    }

    pub const fn is_jvm(self) -> bool {
        self.0 >> 8 == JVM >> 8
    }

    pub const fn is_jvm_tag(self) -> bool {
        self.0 >> 8 == JVM_TAGS >> 8
    }

    /// A hash of the name, so that the kernel can number a library that the tracer has yet to see.
    pub fn file(name: &FileName) -> Self {
        let hash = name.0.iter().fold(0, |hash, &word| mix(hash, word));
        Self(FILES | (hash >> 33) as u32)
    }
}

impl FileName {
    /// Cut as the kernel cuts it, with room for a terminator.
    pub fn new(name: &[u8]) -> Self {
        let mut words = [0; NAME_BYTES / 8];
        for (index, &byte) in name.iter().take(NAME_BYTES - 1).enumerate() {
            words[index / 8] |= u64::from(byte) << (index % 8 * 8);
        }
        Self(words)
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.0.into_iter().flat_map(u64::to_le_bytes).take_while(|&byte| byte != 0)
    }

    /// Whether this names one of the [`RUNTIME_LIBRARIES`], by its first eight bytes.
    #[inline(always)]
    pub fn is_runtime(&self) -> bool {
        RUNTIME_STARTS.iter().any(|&(start, mask)| self.0[0] & mask == start)
    }
}

/// How the names of the C and C++ runtime libraries begin. They allocate on behalf of their callers.
pub const RUNTIME_LIBRARIES: [&[u8]; 14] = [
    b"libc.so",
    b"libc-2.",
    b"libc.musl-",
    b"ld-2.",
    b"ld-musl-",
    b"ld-linux-",
    b"libstdc++.so",
    b"libc++.so",
    b"libc++abi.so",
    b"libgcc_s.so",
    b"libpthread.so",
    b"libdl.so",
    b"librt.so",
    b"linux-vdso.so",
];

/// The first word of each of those names, and the bits of it that count.
const RUNTIME_STARTS: [(u64, u64); RUNTIME_LIBRARIES.len()] = {
    let mut starts = [(0, 0); RUNTIME_LIBRARIES.len()];
    let mut index = 0;
    while index < starts.len() * 8 {
        let (name, byte) = (index / 8, index % 8);
        if byte < RUNTIME_LIBRARIES[name].len() {
            starts[name].0 |= (RUNTIME_LIBRARIES[name][byte] as u64) << (byte * 8);
            starts[name].1 |= 0xff << (byte * 8);
        }
        index += 1;
    }
    starts
};

pub fn is_runtime_library(name: &[u8]) -> bool {
    RUNTIME_LIBRARIES.iter().any(|start| name.starts_with(start))
}

/// Folds one word into a hash.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ (product >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
