//! Mapping calls, seen at the memory manager's tracepoints, which no other system call passes.
//!
//! Each such call holds the address space's lock for writing, so its events are in order. The call's
//! number and arguments are in the saved registers. Its result is not known yet, so it is worked out
//! from the tree of mappings, just before the lock is released or downgraded.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::book::Book;
use tracer_common::event::{Event, Kind};

use super::library;
use super::mapping::{self, MAP_ANONYMOUS, changes_mappings};
use crate::arch::{PAGE, Saved, syscall::*};
use crate::kernel::{self, DONE, GO_ON, field, repeat};
use crate::thread::{Locked, Thread};
use crate::vma_tree::{self, is_free, is_mapped};
use crate::{atomic, events, target};

/// Read, write and execute: the same bits in a call's protection and in a mapping's flags.
const ACCESS: u64 = 7;
const MAP_SHARED: u64 = 1;
const MAP_FIXED: u64 = 0x10;
const MAP_HUGETLB: u64 = 0x4_0000;
const MREMAP_FIXED: u64 = 2;
const MREMAP_DONTUNMAP: u64 = 4;
/// Of the mappings that one mprotect is followed through.
const MOST_MAPPINGS: u32 = 1 << 20;

/// Values of `Locked::placement`.
mod placement {
    /// The call adds no mapping whose place must be found.
    pub const NONE: u64 = 0;
    pub const AWAITED: u64 = 1;
    pub const STORED: u64 = 2;
}

/// `mmap_lock_acquire_returned`, which also fires when a writer becomes a reader.
#[raw_tracepoint]
fn on_mmap_lock(context: RawTracePointContext) -> u32 {
    let mut arguments = [0; 2];
    kernel::read_into(&mut arguments, write_argument(&context));
    match arguments {
        [_, 0] => None,
        [0, _] => downgrade(context.arg(0)),
        _ => lock(context.arg(0)),
    };
    0
}

/// `mmap_lock_released`.
#[raw_tracepoint]
fn on_mmap_unlock(context: RawTracePointContext) -> u32 {
    if mapping::any_in_progress() && kernel::read(write_argument(&context), 0) != 0 {
        unlock(context.arg(0));
    }
    0
}

/// `ma_write`, which fires before an entry goes into any maple tree.
#[raw_tracepoint]
fn on_tree_store(context: RawTracePointContext) -> u32 {
    if mapping::any_in_progress() && context.arg::<u64>(3) != 0 {
        note_store(context.arg(1));
    }
    0
}

/// The verifier allows no computed offset into the arguments, so they are read as kernel memory.
#[inline(always)]
fn write_argument(context: &RawTracePointContext) -> u64 {
    context.as_ptr() as u64 + u64::from(kernel::offset(|it| &it.lock_is_write))
}

#[inline(always)]
fn page_up(length: u64) -> u64 {
    length.wrapping_add(PAGE - 1) & !(PAGE - 1)
}

#[inline(always)]
fn lock(mm: u64) -> Option<()> {
    let book = target::book()?;
    let registers = Saved::of_current_task();
    let number = registers.syscall_number();
    if !changes_mappings(number) || !registers.awaits_result() {
        return None;
    }
    let Thread { locked, event, .. } = mapping::begin(book, registers, number)?;
    let call = &event.head;
    (locked.mm, locked.registers) = (mm, registers.0);
    locked.lookup.tree = mm + u64::from(kernel::offset(|it| &it.mm_tree));
    (locked.placement, locked.address) = match number {
        MMAP if call.flags & MAP_FIXED != 0 => (placement::AWAITED, call.address),
        MREMAP if call.flags & MREMAP_FIXED != 0 => {
            (placement::AWAITED, registers.syscall_argument(4))
        }
        MMAP | MREMAP => (placement::AWAITED, 0),
        SHMAT => (placement::AWAITED, call.length & !(PAGE - 1)),
        _ => (placement::NONE, 0),
    };
    Some(())
}

/// The stored range includes the neighbours that the new mapping merges with. The tree is still as it
/// was, so the mapping itself begins where the gap in that range does.
#[inline(always)]
fn note_store(store: u64) -> Option<()> {
    let thread = target::known_thread(target::book()?)?;
    let locked = &mut thread.locked;
    if thread.syscall == 0
        || locked.placement != placement::AWAITED
        || field(store, |it| &it.store_tree) != locked.lookup.tree
    {
        return None;
    }
    let (first, last) = (field(store, |it| &it.store_first), field(store, |it| &it.store_last));
    let mut address = locked.address;
    if address == 0 {
        let follows_a_neighbour = is_mapped(&mut locked.lookup, first);
        address = if follows_a_neighbour { locked.lookup.last.wrapping_add(1) } else { first };
    }
    if (first..=last).contains(&address) {
        (locked.placement, locked.address) = (placement::STORED, address);
    }
    Some(())
}

/// Only a call that gives memory up ends like this, so there is no owner to find.
#[inline(always)]
fn downgrade(mm: u64) -> Option<()> {
    let book = mapping::any_in_progress().then(target::book)??;
    let thread = holder(book, mm)?;
    if let Some(number) = conclude(book, thread) {
        let event = &mut thread.event.head;
        if number == MUNMAP {
            library::note_unmapping(book, event);
        } else if number == BRK {
            event.address = thread.locked.result;
            events::send(book, event, Kind::Brk);
        }
    }
    mapping::end(book)
}

#[inline(always)]
fn unlock(mm: u64) -> Option<()> {
    let book = target::book()?;
    let thread = holder(book, mm)?;
    if let Some(number) = conclude(book, thread) {
        let (registers, result) = (Saved(thread.locked.registers), thread.locked.result);
        mapping::report(book, thread, registers, number, result);
    }
    mapping::end(book)
}

/// The current thread, if it is in a mapping call on this address space.
#[inline(always)]
fn holder(book: &Book, mm: u64) -> Option<&'static mut Thread> {
    target::known_thread(book).filter(|thread| thread.syscall != 0 && thread.locked.mm == mm)
}

/// If the call has changed anything, sends its release and returns the number of the call that it
/// amounts to.
#[inline(always)]
fn conclude(book: &mut Book, thread: &mut Thread) -> Option<u64> {
    find_result(thread);
    // Reloading from the map makes the verifier forget the values, so it checks what follows once,
    // not once for each path through `find_result`.
    let number = atomic::load(&thread.syscall).wrapping_sub(1);
    thread.syscall = 0;
    (atomic::load(&thread.locked.result) != 0).then(|| {
        mapping::send_release(book, &mut thread.event.head, number);
        number
    })
}

#[inline(never)]
fn find_result(thread: &mut Thread) {
    let Thread { locked, event, syscall, .. } = thread;
    let (call, number, registers) = (&mut event.head, *syscall - 1, Saved(locked.registers));
    // If the kernel skipped the probe at that call's end, this lock is another's.
    if registers.syscall_number() != number || !registers.awaits_result() {
        locked.result = 0;
        return;
    }
    let (old_length, new_length) = (page_up(call.length), page_up(call.argument));
    let stays = call.flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) == 0;
    if number == MREMAP && stays && new_length <= old_length {
        // Shrinking in place is a munmap of the end.
        (call.address, call.length) =
            (call.address.wrapping_add(new_length), old_length - new_length);
        *syscall = MUNMAP + 1;
    }
    let result = match atomic::load(syscall) - 1 {
        BRK => Some(field(locked.mm, |it| &it.mm_break)),
        MUNMAP => unmapped(locked, call.address, page_up(call.length)),
        SHMDT => unmapped(locked, call.address, PAGE),
        MPROTECT | PKEY_MPROTECT => protected(locked, call),
        _ if locked.placement != placement::STORED => None,
        MMAP => mapped(locked, call),
        MREMAP => remapped(locked, call),
        _ => attached(locked, call),
    };
    locked.result = result.unwrap_or(0);
}

/// Any word but 0 serves as the result of a call that returns no address.
#[inline(always)]
fn unmapped(locked: &mut Locked, start: u64, length: u64) -> Option<u64> {
    is_free(&mut locked.lookup, start, start.wrapping_add(length)).then_some(1)
}

/// An mprotect can fail part of the way, so the event's range is cut to what is as the call asked.
#[inline(always)]
fn protected(locked: &mut Locked, call: &mut Event) -> Option<u64> {
    extern "C" fn check_next(_: u64, (locked, call): &mut (&mut Locked, &mut Event)) -> u64 {
        vma_tree::find(&mut locked.lookup, locked.address);
        if locked.lookup.entry == 0 || !has_access_of(locked.lookup.entry, call) {
            return DONE;
        }
        locked.address = locked.lookup.last.wrapping_add(1);
        if locked.address.wrapping_sub(call.address) < call.length { GO_ON } else { DONE }
    }
    locked.address = call.address;
    repeat(MOST_MAPPINGS, check_next, &mut (&mut *locked, &mut *call));
    call.length = call.length.min(locked.address.wrapping_sub(call.address));
    (call.length != 0).then_some(1)
}

#[inline(always)]
fn has_access_of(vma: u64, call: &Event) -> bool {
    (field(vma, |it| &it.vma_flags) & ACCESS == 0) == (call.argument & ACCESS == 0)
}

#[inline(always)]
fn mapped(locked: &mut Locked, call: &Event) -> Option<u64> {
    let vma = is_mapped(&mut locked.lookup, locked.address).then_some(locked.lookup.entry)?;
    // A fixed mapping can be refused after the old one was split for it, which is a store too.
    let has_no_file = call.flags & (MAP_ANONYMOUS | MAP_SHARED | MAP_HUGETLB) == MAP_ANONYMOUS;
    let is_new = call.flags & MAP_FIXED == 0
        || has_access_of(vma, call) && (field(vma, |it| &it.vma_file) == 0) == has_no_file;
    is_new.then_some(locked.address)
}

#[inline(always)]
fn remapped(locked: &mut Locked, call: &Event) -> Option<u64> {
    // A move that fails takes its new mapping away again.
    is_mapped(&mut locked.lookup, locked.address).then_some(())?;
    let stays = call.flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) == 0;
    if stays && locked.address == call.address.wrapping_add(page_up(call.length)) {
        return Some(call.address);
    }
    let keeps_old = call.flags & MREMAP_DONTUNMAP != 0 || call.length == 0;
    (keeps_old || !is_mapped(&mut locked.lookup, call.address)).then_some(locked.address)
}

/// A segment merges with no neighbour, so its mapping gives its length.
#[inline(always)]
fn attached(locked: &mut Locked, call: &mut Event) -> Option<u64> {
    is_mapped(&mut locked.lookup, locked.address).then_some(())?;
    call.length = locked.lookup.last.wrapping_sub(locked.address).wrapping_add(1);
    Some(locked.address)
}
