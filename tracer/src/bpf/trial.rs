//! Trying the `mmap_lock` probes on the tracer's own calls, before any target depends on them.
//!
//! They rely on more of the kernel than its BTF can show.

use std::io;

use anyhow::{Result, bail, ensure};
use libc::{SYS_brk, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap};
use tracer_common::event::Kind;

use super::events::Inbox;
use crate::model::address_space::PAGE;

/// An event's kind, address and length.
type Expected = (Kind, u64, u64);

/// The tracer's own process must have a book.
pub fn run(inbox: &Inbox) -> Result<()> {
    let expected = make_calls()?;
    // Other threads' events may come between.
    let mut seen = inbox.take().into_iter().map(|it| it.event);
    for (kind, address, length) in expected {
        if !seen.any(|it| (it.kind(), it.address, it.length) == (Some(kind), address, length)) {
            bail!("the probes missed the tracer's own {kind:?} of {length} bytes at {address:#x}");
        }
    }
    Ok(())
}

/// Takes each path by which a result is found: a new place, a merge, a fixed place and a move.
fn make_calls() -> Result<Vec<Expected>> {
    let call = |number, [a, b, c, d]: [u64; 4]| {
        // SAFETY: each call below changes only pages that an earlier one mapped, and nothing uses them.
        let result = unsafe { libc::syscall(number, a, b, c, d, -1i64, 0u64) };
        ensure!(result != -1, io::Error::last_os_error());
        Ok(result as u64)
    };
    let private = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
    let (fixed, readable) = (private | libc::MAP_FIXED as u64, libc::PROT_READ as u64);

    let first = call(SYS_mmap, [0, 4 * PAGE, 0, private])?;
    let [second, third, fourth] = [1, 2, 3].map(|page| first + page * PAGE);
    call(SYS_munmap, [second, PAGE, 0, 0])?;
    let refilled = call(SYS_mmap, [second, PAGE, 0, private])?;
    call(SYS_mprotect, [third, PAGE, readable, 0])?;
    call(SYS_mmap, [fourth, PAGE, readable, fixed])?;
    let moved = call(SYS_mremap, [third, PAGE, 8 * PAGE, libc::MREMAP_MAYMOVE as u64])?;
    let mut expected = vec![
        (Kind::Map, first, 4 * PAGE),
        (Kind::Unmap, second, PAGE),
        (Kind::Map, refilled, PAGE),
        (Kind::Protect, third, PAGE),
        (Kind::Map, fourth, PAGE),
        (Kind::RemapBegin, third, PAGE),
        (Kind::RemapEnd, moved, 8 * PAGE),
        (Kind::Brk, call(SYS_brk, [0; 4])?, 0),
    ];
    for (address, length) in [(first, PAGE), (refilled, PAGE), (fourth, PAGE), (moved, 8 * PAGE)] {
        call(SYS_munmap, [address, length, 0, 0])?;
        expected.push((Kind::Unmap, address, length));
    }
    Ok(expected)
}
