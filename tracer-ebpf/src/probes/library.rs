//! Code that a process maps: named here at once, since it may allocate before the tracer has read it.

use aya_ebpf::helpers;
use tracer_common::book::{Book, FreshCode, flag};
use tracer_common::event::{CodeEvent, Event, Kind, file_identity};
use tracer_common::limits::{FRESH_CODE, NAME_BYTES};
use tracer_common::owner::{FileName, Owner};

use crate::kernel::{self, field};
use crate::thread::Thread;
use crate::{atomic, events, target};

const TMPFS_MAGIC: u64 = 0x0102_1994;
/// Both are ignored by default, so one that outlives the tracer does no harm.
const HOLDING_SIGNALS: [u32; 2] = [SIGURG, SIGWINCH];
const SIGURG: u32 = 23;
const SIGWINCH: u32 = 28;

#[inline(always)]
pub fn dentry_of(descriptor: u32) -> u64 {
    let files = field(kernel::current_task(), |it| &it.task_files);
    let descriptors = field(field(files, |it| &it.files_table), |it| &it.table_descriptors);
    field(kernel::read(descriptors + u64::from(descriptor) * 8, 0), |it| &it.file_dentry)
}

#[inline(always)]
pub fn is_in_memory(dentry: u64) -> bool {
    field(field(dentry, |it| &it.dentry_superblock), |it| &it.superblock_magic) == TMPFS_MAGIC
}

/// Follows the `Map` event of an executable file mapping, whose range is still in `thread.event`.
#[inline(never)]
pub fn announce(book: &mut Book, thread: &mut Thread, dentry: u64, file_offset: u64) {
    let event = &mut thread.event;
    event.name = FileName([0; NAME_BYTES / 8]);
    let (to, from) = (event.name.0.as_mut_ptr().cast(), field(dentry, |it| &it.dentry_name));
    // SAFETY: the buffer is as long as stated, and the helper checks the source.
    unsafe {
        helpers::generated::bpf_probe_read_kernel_str(to, NAME_BYTES as u32, from as *const _)
    };
    event.head.owner = Owner::file(&event.name);
    let inode = field(dentry, |it| &it.dentry_inode);
    event.identity = file_identity(
        event.head.owner,
        field(inode, |it| &it.inode_number),
        field(inode, |it| &it.inode_size),
        field(inode, |it| &it.inode_modified_seconds),
        field(inode, |it| &it.inode_modified_nanos) as u32,
    );
    event.file_offset = file_offset;
    let generation = atomic::add(&mut book.code_generation, 1);
    book.fresh_code[generation as usize % FRESH_CODE] = FreshCode {
        start: event.head.address,
        end: event.head.address.wrapping_add(event.head.length),
        owner: event.head.owner,
        is_runtime: event.name.is_runtime().into(),
        bias: event.head.address.wrapping_sub(file_offset),
        identity: event.identity,
    };
    (event.head.argument, event.head.flags) = (hold(book).into(), generation);
    let tail = size_of::<CodeEvent>() - size_of::<Event>();
    events::send_with_tail(book, core::ptr::from_mut(event).cast(), Kind::Code, tail);
}

/// Follows a munmap, whose range is still in `event`. Probes outlast a mapping, and would land at
/// the old offsets if the file were overwritten and mapped again.
#[inline(never)]
pub fn note_unmapping(book: &mut Book, event: &mut Event) {
    let unmapped = |&code: &u64| code != 0 && code.wrapping_sub(event.address) < event.length;
    if book.controls.probed_code.iter().any(unmapped) {
        event.argument = hold(book).into();
        events::send(book, event, Kind::ProbedCodeUnmapped);
    }
}

/// Makes a thread under ptrace wait for the tracer. Returns the signal, or 0.
#[inline(always)]
fn hold(book: &Book) -> u32 {
    if target::flags(book) & flag::HOLD == 0 {
        return 0;
    }
    let blocked = field(kernel::current_task(), |it| &it.task_blocked);
    let open = HOLDING_SIGNALS.into_iter().find(|signal| blocked & 1 << (signal - 1) == 0);
    // SAFETY: the helper has no precondition.
    open.filter(|&signal| unsafe { helpers::bpf_send_signal_thread(signal) } == 0).unwrap_or(0)
}
