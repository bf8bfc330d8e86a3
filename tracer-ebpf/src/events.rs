//! Sending events to the tracer.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use tracer_common::book::{Book, Loss};
use tracer_common::event::{Event, Kind, StackEvent};
use tracer_common::limits::EVENT_BUFFER_BYTES;

use crate::maps::EVENTS;
use crate::{kernel, target};

const WAKE_AT: u64 = EVENT_BUFFER_BYTES as u64 / 8;
/// The tracer is woken while the buffer's fill is up to this far past `WAKE_AT`. It spans two of the
/// largest events, so that concurrent senders do not jump over it.
const WAKE_WINDOW: u64 = 2 * size_of::<StackEvent>() as u64;

/// Sends an event whose other fields are filled in. Returns whether there was room.
#[inline(always)]
pub fn send(book: &mut Book, event: &mut Event, kind: Kind) -> bool {
    send_with_tail(book, event, kind, 0)
}

/// Also sends the `tail` bytes that follow `event` in its map value.
#[inline(never)]
pub fn send_with_tail(book: &mut Book, event: *mut Event, kind: Kind, tail: usize) -> bool {
    // SAFETY: every caller passes the head of a value that is at least this long; the verifier checks it.
    let (head, length) = (unsafe { &mut *event }, size_of::<Event>() + tail);
    head.kind = kind as u32;
    head.pid = kernel::current_pid();
    head.thread = kernel::thread_id();
    head.at = kernel::now();
    // A wake-up costs the target microseconds; the tracer also looks on a timer.
    let lifecycle = matches!(kind, Kind::Fork | Kind::Exec | Kind::Exit);
    let code = matches!(kind, Kind::Code | Kind::ProbedCodeUnmapped);
    // A runtime's frames must be named before it frees or moves their code.
    let urgent = lifecycle || code || kind == Kind::Stack && head.flags != 0;
    // Once as the buffer fills is enough: the tracer does not sleep while it holds anything.
    let filling = EVENTS.query(BPF_RB_AVAIL_DATA.into()).wrapping_sub(WAKE_AT) < WAKE_WINDOW;
    let wake = if urgent || filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    // SAFETY: as above.
    let bytes = unsafe { core::slice::from_raw_parts(event.cast::<u8>(), length) };
    let sent = EVENTS.output::<[u8]>(bytes, wake.into()).is_ok();
    if !sent {
        target::lose(book, Loss::Events);
    }
    sent
}
