//! Emptying the kernel's event buffer on a thread of its own, so that a slow reader loses nothing.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, poll};
use tracer_common::event::Event;

use super::map::decode;

/// Beyond this the kernel's buffer fills, and counts what it drops.
const QUEUE_BYTES: usize = 12 << 20;
const IDLE_MILLIS: u8 = 100;

pub struct Message {
    pub event: Event,
    /// The file name or the frames that follow the event.
    pub tail: Box<[u64]>,
}

pub struct Inbox {
    state: Mutex<State>,
    arrived: Condvar,
}

struct State {
    ring: RingBuf<MapData>,
    diagnostics: EbpfLogger<&'static dyn log::Log>,
    queue: VecDeque<Message>,
    queued_bytes: usize,
    is_woken: bool,
}

impl Inbox {
    pub(super) fn start(ebpf: &mut Ebpf) -> Result<Arc<Self>> {
        let fd = super::map_fd(ebpf, "EVENTS")?.try_clone_to_owned()?;
        let ring = RingBuf::try_from(ebpf.take_map("EVENTS").context("no event buffer")?)?;
        let diagnostics = EbpfLogger::init(ebpf)?;
        let state = Mutex::new(State {
            ring,
            diagnostics,
            queue: VecDeque::new(),
            queued_bytes: 0,
            is_woken: false,
        });
        let inbox = Arc::new(Self { state, arrived: Condvar::new() });
        let weak = Arc::downgrade(&inbox);
        std::thread::Builder::new()
            .name("nmt-events".into())
            .spawn(move || keep_empty(&weak, &fd))?;
        Ok(inbox)
    }

    /// Every event so far, in order.
    pub fn take(&self) -> VecDeque<Message> {
        let mut state = self.state.lock().unwrap();
        state.drain(usize::MAX);
        state.queued_bytes = 0;
        std::mem::take(&mut state.queue)
    }

    /// Ends the present or the next wait.
    pub(crate) fn wake(&self) {
        self.state.lock().unwrap().is_woken = true;
        self.arrived.notify_all();
    }

    /// Returns when there are events, or after `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let state = self.state.lock().unwrap();
        let is_idle = |state: &mut State| state.queue.is_empty() && !state.is_woken;
        self.arrived.wait_timeout_while(state, timeout, is_idle).unwrap().0.is_woken = false;
    }
}

impl State {
    /// Reads at most what the buffer held on entry, so a storm of events cannot keep it going.
    fn drain(&mut self, limit: usize) {
        let limit =
            limit.min(self.queued_bytes + tracer_common::limits::EVENT_BUFFER_BYTES as usize);
        while self.queued_bytes < limit
            && let Some(record) = self.ring.next()
            && let Some(event) = decode(&record)
        {
            let tail = record[size_of::<Event>()..].chunks(8).filter_map(decode).collect();
            self.queued_bytes += record.len();
            self.queue.push_back(Message { event, tail });
        }
        self.diagnostics.flush();
    }
}

fn keep_empty(inbox: &Weak<Inbox>, ring: &OwnedFd) {
    loop {
        // A signal only ends the wait early.
        let _ = poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], IDLE_MILLIS);
        let Some(inbox) = inbox.upgrade() else { return };
        let mut state = inbox.state.lock().unwrap();
        state.drain(QUEUE_BYTES);
        if !state.queue.is_empty() {
            inbox.arrived.notify_all();
        }
        drop(state);
        // Under a steady stream the buffer is never empty; this gathers events into batches.
        std::thread::sleep(Duration::from_micros(500));
    }
}
