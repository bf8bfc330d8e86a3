//! In a burst, calls go to the tracer as events and leave the tables alone. They are few, and only
//! the tracer can follow a block once the probes are out.

use tracer_common::book::Book;
use tracer_common::event::Kind;

use crate::arch::WORD;
use crate::thread::Thread;
use crate::{events, kernel};

#[inline(always)]
pub fn is_on(book: &Book) -> bool {
    book.controls.burst != 0
}

/// Tells of `thread.new_block`.
#[inline(never)]
pub fn allocated(book: &mut Book, thread: &mut Thread, address: u64) {
    let (event, block) = (&mut thread.event.head, &thread.new_block);
    (event.address, event.length, event.flags) = (address, block.size, book.controls.burst);
    (event.owner, event.site) = (block.owner, block.site);
    events::send(book, event, Kind::Allocated);
}

#[inline(never)]
pub fn freed(book: &mut Book, thread: &mut Thread, address: u64) {
    let event = &mut thread.event.head;
    (event.address, event.flags) = (address, book.controls.burst);
    event.argument = kernel::read_user(address.wrapping_sub(WORD)).unwrap_or(0);
    events::send(book, event, Kind::Freed);
}
