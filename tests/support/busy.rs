//! `programs/verdicts/busy.c`, a service that does nothing but allocate.

use std::time::Instant;

use crate::{Program, Service, Subject};

/// Each with the library to preload for it.
pub const ALLOCATORS: [(&str, &str); 4] = [
    ("glibc", ""),
    ("jemalloc", "libjemalloc.so.2"),
    ("tcmalloc", "libtcmalloc_minimal.so.4"),
    ("mimalloc", "libmimalloc.so.2"),
];

pub struct Busy(pub Subject);

/// What it has done up to a moment.
#[derive(Clone, Copy)]
pub struct Progress {
    pub at: Instant,
    pub allocations: u64,
    pub leaked_bytes: u64,
    /// The time that its work took beyond the usual, where that was threefold or more.
    pub stalled_nanos: u64,
}

impl Busy {
    /// It runs on from here, with no need to be resumed.
    #[track_caller]
    pub fn start(case: &str, preload: &str) -> Self {
        let mut command = Program::new("verdicts/busy.c").command();
        Self(Subject::start(command.arg(case).env("LD_PRELOAD", preload)))
    }

    pub fn leaking_line() -> u64 {
        Service { file: "busy.c", case: "every leak" }.culprit_line()
    }

    #[track_caller]
    pub fn progress(&mut self) -> Progress {
        let mut figures = self.0.step().split(' ').map(|it| it.parse::<u64>().expect("a number"));
        let [requests, leaked_bytes, stalled_nanos] =
            [(); 3].map(|()| figures.next().expect("three figures"));
        Progress { at: Instant::now(), allocations: 20 * requests, leaked_bytes, stalled_nanos }
    }
}
