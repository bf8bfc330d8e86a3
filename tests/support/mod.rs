//! Helpers shared by the suites and the benchmarks. They panic, with the cause, on any failure.

mod books;
mod browser;
mod busy;
mod cgroup;
mod child;
mod daemon;
mod gunicorn;
mod java;
mod mapping_cases;
mod nmt_report;
mod node;
mod program;
mod python;
mod redis;
mod saved;
mod services;
mod subject;
mod trace;
mod workspace;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

pub use books::{Books, proc_bytes};
pub use browser::Browser;
pub use busy::{ALLOCATORS, Busy, Progress};
pub use cgroup::Cgroup;
pub use child::{Lines, Spawned, children, stdout_of};
pub use daemon::{Daemon, http_exchange, http_get};
pub use gunicorn::Gunicorn;
pub use java::Jdk;
pub use mapping_cases::{MAPPERS, mapping_case};
pub use nmt_report::{Figure, NmtReport};
pub use node::Node;
pub use program::Program;
pub use python::Python;
pub use redis::Redis;
pub use saved::{render_to, sample_snapshot, snapshot_with_sites};
pub use services::Service;
pub use subject::Subject;
pub use trace::{Report, Trace, nmt_trace, tracer_path};
pub use workspace::{cargo, target_dir, workspace_root};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const PAGE: u64 = 4096;

/// The word on the kernel command line of the test guests.
pub const GUEST_MARK: &str = "nmt_guest";

/// How long any wait lasts. It only turns a hang into a failure, so it suits an emulated guest.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `probe` yields a value, for what cannot hand-shake over a pipe.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 20).clamp(Duration::from_millis(1), PATIENCE / 900),
        );
    }
}

/// How long the storms of code that is made and dropped last. By default, only for a moment.
pub fn storm_seconds() -> u64 {
    std::env::var("NMT_TRACE_TEST_STORM_SECONDS").map_or(0, |it| it.parse().expect("seconds"))
}

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind to loopback");
    listener.local_addr().expect("a bound address").port()
}

/// Waits until a server accepts connections on a loopback port.
#[track_caller]
pub fn wait_for_port(port: u16) {
    eventually("the server's port", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok());
}

/// Asserts that `actual` is within `share` of `expected`: 0.01 is one per cent.
#[track_caller]
pub fn assert_near(what: &str, actual: u64, expected: u64, share: f64) {
    let off = actual.abs_diff(expected) as f64;
    assert!(off <= expected as f64 * share, "{what}: {actual} is not within {share} of {expected}");
}

/// Opens a test that touches the whole machine, and so may run only under `cargo xtask vm`.
#[track_caller]
pub fn require_guest() {
    let line = std::fs::read_to_string("/proc/cmdline").expect("read the kernel command line");
    assert!(line.split_whitespace().any(|word| word == GUEST_MARK), "run this by `cargo xtask vm`");
}
