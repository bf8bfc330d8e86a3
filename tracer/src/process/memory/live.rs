//! The memory of a running process, read so that its RSS, PSS and swap stay as they are.
//!
//! Reading an absent page would fault it in, so `pagemap` is asked first. The bytes come from
//! `/proc/PID/mem`, because `process_vm_readv` pins pages, which unshares those of a forked process.

use std::collections::HashMap;
use std::fs::File;
use std::hint::black_box;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use super::migration::MigrationWait;
use super::read::{Memory, PAGE, push_run, words};
use crate::process::maps::Mapping;
use crate::process::pagemap::{FRAME, GUARD, PRESENT, SWAPPED};
use crate::process::target::View;

const NOT_ANONYMOUS: u64 = 1 << 61;
/// The process's mmap lock is held while this many entries of `pagemap` are read.
const PAGES_AT_ONCE: u64 = 4096;
const MOST_OPEN_FILES: usize = 64;

/// The zero page's entry in `pagemap`, as far as `PRESENT` and `FRAME`. Only root is shown frames.
static ZERO_PAGE: LazyLock<Option<u64>> = LazyLock::new(|| {
    #[repr(align(4096))]
    struct OwnPage(AtomicU8);
    static NEVER_WRITTEN: OwnPage = OwnPage(AtomicU8::new(0));
    let page = black_box(&NEVER_WRITTEN);
    black_box(page.0.load(Ordering::Relaxed));
    let (mut entry, offset) = ([0; 8], std::ptr::from_ref(page) as u64 / PAGE * 8);
    File::open("/proc/self/pagemap").ok()?.read_exact_at(&mut entry, offset).ok()?;
    Some(u64::from_le_bytes(entry) & (PRESENT | FRAME)).filter(|entry| entry & FRAME != 0)
});

/// It stays tied to the program that was running when it was opened: after an exec or an exit,
/// every byte is unknown.
pub struct LiveMemory {
    view: View,
    mem: File,
    pagemap: File,
    mappings: Vec<Mapping>,
    /// By the start of a mapping.
    files: Mutex<HashMap<u64, Option<File>>>,
    migration: MigrationWait,
}

impl LiveMemory {
    /// `mappings` tell what an absent page would hold.
    pub fn open(view: View, mappings: Vec<Mapping>) -> io::Result<Self> {
        let (mem, pagemap) = (File::open(view.path("mem"))?, File::open(view.path("pagemap"))?);
        Ok(Self {
            view,
            mem,
            pagemap,
            mappings,
            files: Mutex::default(),
            migration: MigrationWait::default(),
        })
    }

    /// False after an exec or an exit.
    pub fn is_alive(&self) -> bool {
        self.pagemap.read_exact_at(&mut [0; 8], 0).is_ok()
    }

    /// Calls `visit` with each run of `range` whose pages are in one state.
    fn each_run(&self, range: Range<u64>, mut visit: impl FnMut(Range<u64>, u64)) {
        let mut at = range.start;
        while at < range.end {
            let first = at / PAGE;
            let count = (range.end.div_ceil(PAGE) - first).min(PAGES_AT_ONCE);
            let Some(entries) = self.migration.entries(|| self.entries(first, count)) else {
                return visit(at..range.end, SWAPPED);
            };
            let states = (first..).zip(entries).map(|(page, it)| self.state(page * PAGE, it));
            let states = Vec::from_iter(states);
            for run in states.chunk_by(|a, b| a == b) {
                let end = ((at / PAGE + run.len() as u64) * PAGE).min(range.end);
                visit(at..end, run[0]);
                at = end;
            }
        }
    }

    fn entries(&self, first_page: u64, count: u64) -> Option<Vec<u64>> {
        let mut bytes = vec![0; count as usize * 8];
        self.pagemap.read_exact_at(&mut bytes, first_page * 8).ok()?;
        Some(words(&bytes).collect())
    }

    /// `PRESENT`, `SWAPPED` or 0. Anonymous memory that has only been read is mapped to the kernel's
    /// zero page, small or huge, and takes no RAM.
    fn state(&self, address: u64, entry: u64) -> u64 {
        let is_anonymous = |it: &Mapping| it.writable && !it.shared && !it.is_file();
        let is_zero_page = Some(entry & (PRESENT | FRAME)) == *ZERO_PAGE
            || entry & PRESENT != 0
                && entry & NOT_ANONYMOUS != 0
                && self.mapping_at(address).is_some_and(is_anonymous);
        if is_zero_page || entry & GUARD != 0 { 0 } else { entry & (PRESENT | SWAPPED) }
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.range.start <= address)
    }

    fn read_present(&self, address: u64, bytes: &mut [u8]) -> usize {
        // Reading a device's memory may act on the device.
        let is_device = self.mapping_at(address).is_some_and(Mapping::is_device);
        let done = if is_device { 0 } else { self.mem.read_at(bytes, address).unwrap_or(0) };
        bytes[done..].fill(0);
        bytes.len() - done
    }

    /// An absent page is zero if it is anonymous. In a private mapping it is as the file has it.
    fn read_absent(&self, mut address: u64, mut bytes: &mut [u8]) -> usize {
        bytes.fill(0);
        let mut unknown = 0;
        while !bytes.is_empty() {
            let mapping = self.mapping_at(address);
            let end = mapping.map_or((address / PAGE + 1) * PAGE, |mapping| mapping.range.end);
            let piece;
            (piece, bytes) = bytes.split_at_mut(bytes.len().min((end - address) as usize));
            let is_known = mapping.filter(|it| !it.shared && !it.is_device()).is_some_and(|it| {
                !it.is_file() || self.read_file(it, address - it.range.start, piece)
            });
            unknown += if is_known { 0 } else { piece.len() };
            address = end;
        }
        unknown
    }

    fn read_file(&self, mapping: &Mapping, offset: u64, bytes: &mut [u8]) -> bool {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if files.len() > MOST_OPEN_FILES {
            files.clear();
        }
        let open = || self.view.open_mapped(mapping);
        let file = files.entry(mapping.range.start).or_insert_with(open).as_ref();
        file.is_some_and(|it| it.read_at(bytes, mapping.file_offset.saturating_add(offset)).is_ok())
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        if address >> 56 != 0 {
            bytes.fill(0);
            return bytes.len();
        }
        let mut unknown = 0;
        self.each_run(address..address + bytes.len() as u64, |run, state| {
            let piece = &mut bytes[(run.start - address) as usize..(run.end - address) as usize];
            unknown += match state {
                PRESENT => self.read_present(run.start, piece),
                0 => self.read_absent(run.start, piece),
                _ => {
                    piece.fill(0);
                    piece.len()
                }
            };
        });
        unknown
    }

    fn resident_runs(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut runs = Vec::new();
        self.each_run(range.start..range.end.min(1 << 56), |run, state| {
            if state == PRESENT {
                push_run(&mut runs, run);
            }
        });
        runs
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    /// Maps 64 private pages in this process, and leaves them mapped.
    fn map(file: Option<&File>) -> (Range<u64>, LiveMemory) {
        let length = 64 * PAGE as usize;
        let flags = libc::MAP_PRIVATE | if file.is_none() { libc::MAP_ANONYMOUS } else { 0 };
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.map_or(-1, File::as_raw_fd));
        // SAFETY: a new mapping, of which only the second page is written.
        let start = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), length, access, flags, fd, 0);
            libc::madvise(start, length, libc::MADV_NOHUGEPAGE);
            start.cast::<u64>().add(512).write_volatile(7);
            start as u64
        };
        let view = View { thread: std::process::id() };
        (start..start + length as u64, LiveMemory::open(view, view.mappings().unwrap()).unwrap())
    }

    #[test]
    fn untouched_pages_read_as_zero_and_stay_absent() {
        let (range, memory) = map(None);
        let bytes = memory.bytes(range.start, 64 * PAGE as usize).unwrap();
        assert_eq!(words(&bytes).sum::<u64>(), 7);
        assert_eq!(memory.resident(range), PAGE);
        assert_eq!((memory.u64(8), memory.u64(u64::MAX - 3)), (None, None));
    }

    #[test]
    fn absent_pages_of_a_file_come_from_the_file() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[1; 64 * PAGE as usize]).unwrap();
        let (range, memory) = map(Some(&file));
        // Only root may open a mapped file.
        let from_file = nix::unistd::geteuid().is_root().then_some(0x0101_0101);
        assert_eq!(memory.u32(range.start + 40 * PAGE), from_file);
        assert_eq!(memory.u32(range.start + PAGE), Some(7));
        assert_eq!(memory.resident(range), PAGE);
    }
}
