//! The events of a system call that changes the address space, whichever probes see it.

use tracer_common::book::{Book, flag};
use tracer_common::event::{Event, IN_MEMORY_FILE, Kind};
use tracer_common::owner::Owner;

use super::library;
use crate::arch::{Saved, syscall::*};
use crate::maps::{CALLS_IN_PROGRESS, element};
use crate::thread::{Thread, found, want};
use crate::{atomic, events, nesting, target, walk};

const PROT_EXEC: u64 = 4;
pub const MAP_ANONYMOUS: u64 = 0x20;

#[inline(always)]
pub fn changes_mappings(number: u64) -> bool {
    matches!(number, MMAP | MPROTECT | MUNMAP | BRK | MREMAP | SHMAT | SHMDT | PKEY_MPROTECT)
}

#[inline(always)]
pub fn any_in_progress() -> bool {
    element(&CALLS_IN_PROGRESS, 0).is_some_and(|calls| *calls != 0)
}

/// Counts the call as begun, and keeps its first four arguments in the thread's event.
#[inline(always)]
pub fn begin(book: &mut Book, registers: Saved, number: u64) -> Option<&'static mut Thread> {
    let thread = registers.is_64_bit().then(|| target::thread(book))??;
    thread.syscall = number + 1;
    atomic::add(element(&CALLS_IN_PROGRESS, 0)?, 1);
    atomic::add(&mut book.calls_started, 1);
    let event = &mut thread.event.head;
    (event.address, event.length) = (registers.syscall_argument(0), registers.syscall_argument(1));
    (event.argument, event.flags) = (registers.syscall_argument(2), registers.syscall_argument(3));
    (event.owner, event.site) = (Owner::UNKNOWN, 0);
    Some(thread)
}

#[inline(always)]
pub fn end(book: &mut Book) -> Option<()> {
    atomic::add(&mut book.calls_finished, 1);
    atomic::subtract(element(&CALLS_IN_PROGRESS, 0)?, 1);
    Some(())
}

/// Sends what the call gives up, if anything.
#[inline(always)]
pub fn send_release(book: &mut Book, event: &mut Event, number: u64) {
    let release = match number {
        MUNMAP => Kind::Unmap,
        MREMAP => Kind::RemapBegin,
        SHMDT => Kind::ShmDetach,
        _ => return,
    };
    events::send(book, event, release);
}

/// Sends what follows the release of a call that succeeded. For shmat, the event must have its length.
#[inline(always)]
pub fn report(book: &mut Book, thread: &mut Thread, registers: Saved, number: u64, result: u64) {
    let event = &mut thread.event.head;
    let kind = match number {
        MUNMAP => return library::note_unmapping(book, event),
        MPROTECT | PKEY_MPROTECT => Kind::Protect,
        MMAP => Kind::Map,
        BRK => Kind::Brk,
        MREMAP => {
            event.length = event.argument;
            Kind::RemapEnd
        }
        SHMAT => Kind::ShmAttach,
        _ => return,
    };
    event.kind = kind as u32;
    if kind != Kind::Protect {
        event.address = result;
        thread.walk.registers = registers.frame();
        find_owner(book, thread);
    }
    let event = &mut thread.event.head;
    let mut dentry = 0;
    if kind == Kind::Map && event.flags & MAP_ANONYMOUS == 0 {
        dentry = library::dentry_of(registers.syscall_argument(4) as u32);
        event.flags |= if library::is_in_memory(dentry) { IN_MEMORY_FILE } else { 0 };
    }
    events::send(book, event, kind);
    if dentry != 0 && event.argument & PROT_EXEC != 0 {
        library::announce(book, thread, dentry, registers.syscall_argument(5));
    }
}

#[inline(never)]
fn find_owner(book: &mut Book, thread: &mut Thread) {
    let in_heap_call = nesting::encloses(&thread.heap, thread.walk.registers.sp);
    let flags = target::flags(book);
    let wanted = |flag, want| if flags & flag != 0 { want } else { 0 };
    let wants = wanted(flag::MAPPING_SITES, want::SITE) | wanted(flag::JVM, want::JVM_PART);
    walk::run(book, thread, wants);
    if in_heap_call || thread.walk.found & found::ALLOCATOR != 0 {
        thread.walk.owner = Owner::ALLOCATOR;
    } else if thread.walk.found & found::THREAD_START != 0 {
        thread.walk.owner = Owner::THREAD;
    }
    if wants & want::SITE != 0 {
        walk::register_site(book, thread);
    }
    (thread.event.head.owner, thread.event.head.site) = (thread.walk.owner, thread.walk.site);
}
