//! Reads from a JVM's address space.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

pub use crate::model::address_space::PAGE;
use crate::process::memory::{LiveMemory, Memory as _};
use crate::process::{Mapping, View};

pub const WORD: u64 = 8;
/// No user address or size reaches this.
const ADDRESS_LIMIT: u64 = 1 << 56;
const LONGEST_STRING: usize = 256;

/// It stays tied to the program that was running when it was opened: after an exec or an exit,
/// every read fails.
pub struct Memory(Source);

enum Source {
    /// Its offsets are addresses.
    File(File),
    WithoutFaults(Mutex<LiveMemory>),
}

impl Memory {
    pub fn open(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(|file| Self(Source::File(file)))
    }

    /// Slower, but it brings no page into the process, which a census must not do.
    pub(crate) fn without_faults(view: View, mappings: Vec<Mapping>) -> io::Result<Self> {
        LiveMemory::open(view, mappings).map(|it| Self(Source::WithoutFaults(it.into())))
    }

    pub(crate) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub(crate) fn byte(&self, address: u64) -> Option<u8> {
        self.array(address).map(u8::from_le_bytes)
    }

    pub(crate) fn int(&self, address: u64) -> Option<i32> {
        self.array(address).map(i32::from_le_bytes)
    }

    /// An `int` that cannot be negative.
    pub(crate) fn count(&self, address: u64) -> Option<u64> {
        self.int(address)?.try_into().ok()
    }

    /// An address, size or counter. Sums of a few of these, or one times `WORD`, cannot overflow.
    pub(crate) fn word(&self, address: u64) -> Option<u64> {
        self.bits(address).filter(|&word| word < ADDRESS_LIMIT)
    }

    /// A word with any bits in it.
    pub(crate) fn bits(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// A word that is not null.
    pub(crate) fn pointer(&self, address: u64) -> Option<u64> {
        self.word(address).filter(|&pointer| pointer != 0)
    }

    /// The C string that the word at `address` points to, if it is printable ASCII.
    pub(super) fn string(&self, address: u64) -> Option<String> {
        let mut bytes = [0; LONGEST_STRING];
        // A string may end just short of an unmapped page, so a short read is no failure.
        let length = self.read(self.pointer(address)?, &mut bytes)?;
        let text = std::ffi::CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_str().ok()?;
        text.bytes().all(|byte| matches!(byte, b' '..=b'~')).then(|| text.to_owned())
    }

    /// The nodes of a linked list, whose first is the word at `head`; `None` past `limit` nodes.
    pub(super) fn list(&self, head: u64, next_offset: u64, limit: usize) -> Option<Vec<u64>> {
        let mut nodes = Vec::new();
        let mut node = self.word(head)?;
        while node != 0 {
            if nodes.len() == limit || !node.is_multiple_of(WORD) {
                return None;
            }
            nodes.push(node);
            node = self.word(node + next_offset)?;
        }
        Some(nodes)
    }

    fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn fill(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        (address >= PAGE && self.read(address, bytes)? == bytes.len()).then_some(())
    }

    /// Returns how many bytes were read.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<usize> {
        match &self.0 {
            Source::File(file) => file.read_at(bytes, address).ok(),
            Source::WithoutFaults(memory) => {
                Some(bytes.len() - memory.lock().ok()?.read(address, bytes))
            }
        }
    }
}

/// `start..end` with its end rounded up to a page, if it could be a mapping.
pub fn pages(start: u64, end: u64) -> Option<Range<u64>> {
    (start != 0 && start.is_multiple_of(PAGE) && start < end && end < ADDRESS_LIMIT)
        .then(|| start..end.next_multiple_of(PAGE))
}

/// A value that two reads in a row agree on, for what the JVM changes in more than one store.
pub fn read_until_stable<T: PartialEq>(mut read: impl FnMut() -> Option<T>) -> Option<T> {
    const TRIES: usize = 4;
    let mut last = read();
    for _ in 0..TRIES {
        let next = read();
        if next.is_some() && next == last {
            return next;
        }
        last = next;
    }
    None
}

#[cfg(test)]
impl Memory {
    /// An address space that holds these runs of words, with zeros between them.
    pub(super) fn of_words(runs: &[(u64, &[u64])]) -> Self {
        let file = tempfile::tempfile().unwrap();
        for (address, words) in runs {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            file.write_all_at(&bytes, *address).unwrap();
        }
        Self(Source::File(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_loops_or_leaves_memory_is_refused() {
        let list = |last| {
            let runs: [(u64, &[u64]); 3] =
                [(0x1000, &[0x2000]), (0x2000, &[0x3000]), (0x3000, &[last])];
            Memory::of_words(&runs).list(0x1000, 0, 100)
        };
        assert_eq!(list(0), Some(vec![0x2000, 0x3000]));
        for last in [0x2000, 0x9000, 0x2004, u64::MAX] {
            assert_eq!(list(last), None, "{last:#x}");
        }
    }

    #[test]
    fn a_string_must_be_printable_and_end() {
        let string = |text: &[u8; 8]| {
            Memory::of_words(&[(0x1000, &[0x1008, u64::from_le_bytes(*text)])]).string(0x1000)
        };
        assert_eq!(string(b"Code\0\0\0\0").as_deref(), Some("Code"));
        assert_eq!(string(b"\x1b[2J\0\0\0\0"), None);
        assert_eq!(string(b"unending"), None);
    }

    #[test]
    fn only_a_repeated_value_is_settled() {
        let mut reads = [Some(1), None, Some(2), Some(2)].into_iter();
        assert_eq!(read_until_stable(|| reads.next()?), Some(2));
        let mut rising = 0..;
        assert_eq!(read_until_stable(|| rising.next()), None);
    }
}
