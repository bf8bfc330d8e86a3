//! The processes' books, mapped into the tracer: reading one takes no system call.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use tracer_common::book::{Book, Controls, ENDED};
use tracer_common::ledger::Gauge;
use tracer_common::limits::PROCESSES;

use super::map::Map;

const BYTES: usize = PROCESSES as usize * size_of::<Book>();

pub struct BookMap {
    processes: Map<u32, u32>,
    address: usize,
    /// Oldest first, so that a probe still running for a slot's last user has long finished.
    free: Mutex<VecDeque<u32>>,
}

impl BookMap {
    pub fn new(processes: Map<u32, u32>, books: BorrowedFd) -> Result<Arc<Self>> {
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, books.as_raw_fd());
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let address =
            unsafe { libc::mmap(std::ptr::null_mut(), BYTES, access, libc::MAP_SHARED, fd, 0) };
        ensure!(
            address != libc::MAP_FAILED,
            "cannot map the books: {}",
            std::io::Error::last_os_error()
        );
        let free = Mutex::new((0..PROCESSES).collect());
        Ok(Arc::new(Self { processes, address: address as usize, free }))
    }

    pub fn open(self: &Arc<Self>, pid: u32, ledger: u64) -> Result<BookSlot> {
        let index = self.free.lock().unwrap().pop_front();
        let index =
            index.with_context(|| format!("cannot trace more than {PROCESSES} processes"))?;
        let slot = BookSlot { book_map: self.clone(), index, pid };
        let controls =
            Controls { ledger, process: ledger, epoch: ledger << 32, ..Controls::default() };
        // SAFETY: no process is listed with this slot yet.
        unsafe { slot.book().write_volatile(Book { controls, ..Book::default() }) };
        self.processes.insert(pid, &index).context("cannot list the process in the kernel")?;
        Ok(slot)
    }
}

impl Drop for BookMap {
    fn drop(&mut self) {
        // SAFETY: every slot holds the map, so none is left.
        unsafe { libc::munmap(self.address as *mut _, BYTES) };
    }
}

/// The kernel watches the process until this is dropped.
pub struct BookSlot {
    book_map: Arc<BookMap>,
    index: u32,
    pid: u32,
}

impl BookSlot {
    fn book(&self) -> *mut Book {
        (self.book_map.address as *mut Book).wrapping_add(self.index as usize)
    }

    /// Each word is whole; the kernel may change others meanwhile.
    pub fn read(&self) -> Book {
        // SAFETY: the index is within the mapping, and any bits make a `Book`.
        unsafe { self.book().read_volatile() }
    }

    /// Stores the controls word by word, in their order, which the kernel side relies on.
    pub fn control(&self, change: impl FnOnce(&mut Controls)) {
        const WORDS: usize = size_of::<Controls>() / 8;
        let mut controls = self.read().controls;
        change(&mut controls);
        // SAFETY: the controls are `WORDS` aligned words within the mapping, which only this slot writes.
        unsafe {
            let shared = (&raw mut (*self.book()).controls).cast::<u64>();
            let words = std::mem::transmute::<Controls, [u64; WORDS]>(controls);
            for (index, word) in words.into_iter().enumerate() {
                shared.add(index).write_volatile(word);
            }
        }
    }

    /// For use while the heap is not traced.
    pub fn clear_heap(&self) {
        // SAFETY: both fields are within the mapping.
        unsafe {
            (&raw mut (*self.book()).heap).write_volatile(Gauge::default());
            (&raw mut (*self.book()).arena).write_volatile(Gauge::default());
        }
    }
}

impl Drop for BookSlot {
    fn drop(&mut self) {
        // The kernel has struck off a process that ended, and its pid may be another's by now.
        if self.read().end & ENDED == 0 {
            self.book_map.processes.remove(self.pid);
        }
        self.book_map.free.lock().unwrap().push_back(self.index);
    }
}
