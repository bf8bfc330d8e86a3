//! The traced process that a probe has fired in.

use tracer_common::book::{Book, Loss, Work, flag};
use tracer_common::ledger::key;
use tracer_common::limits::WORK_STRIPES;
use tracer_common::probe::Cookie;

use crate::maps::{BOOKS, PROCESSES, THREADS, element, entry, entry_or_zeros};
use crate::thread::Thread;
use crate::{atomic, kernel};

#[inline(always)]
pub fn book() -> Option<&'static mut Book> {
    // SAFETY: the value is copied while the kernel keeps the entry.
    element(&BOOKS, *unsafe { PROCESSES.get(kernel::current_pid()) }?)
}

/// No flag holds between an exec and the tracer's look at the new program.
#[inline(always)]
pub fn flags(book: &Book) -> u64 {
    if book.execs == book.controls.execs { book.controls.flags } else { 0 }
}

/// The book of the current process if its heap is traced. Counts the probe's hit.
#[inline(always)]
pub fn heap_book(cookie: Cookie) -> Option<&'static mut Book> {
    let book = book()?;
    let work = work(book);
    atomic::add(if cookie.stepped() { &mut work.stepped_hits } else { &mut work.quick_hits }, 1);
    (flags(book) & flag::HEAP != 0).then_some(book)
}

#[inline(always)]
pub fn work(book: &mut Book) -> &mut Work {
    &mut book.work[kernel::cpu() as usize % WORK_STRIPES]
}

#[inline(always)]
pub fn thread_key(book: &Book, thread_id: u32) -> u64 {
    key(book.controls.process, thread_id.into())
}

#[inline(always)]
pub fn known_thread(book: &Book) -> Option<&'static mut Thread> {
    entry(&THREADS, thread_key(book, kernel::thread_id()))
}

#[inline(always)]
pub fn thread(book: &mut Book) -> Option<&'static mut Thread> {
    let thread = entry_or_zeros(&THREADS, thread_key(book, kernel::thread_id()));
    if thread.is_none() {
        lose(book, Loss::Threads);
    }
    thread
}

#[inline(always)]
pub fn lose(book: &mut Book, loss: Loss) {
    atomic::add(&mut book.lost[loss as usize], 1);
}
