//! A client that keeps a server busy, and times each request.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nmt_trace_tests::stdout_of;

/// So that the server finds a request waiting whenever it has answered one.
const IN_FLIGHT: usize = 4;

pub struct Load {
    pub port: u16,
    pub request: Vec<u8>,
    /// None if the server closes the connection after each answer.
    pub answer_length: Option<usize>,
    pub malloc: MallocCode,
}

pub struct Timing {
    pub latency: Duration,
    pub since_last_answer: Duration,
    /// The probes were in at some time during the request.
    pub in_a_burst: bool,
}

impl Load {
    pub fn run(&self, duration: Duration) -> Result<Vec<Timing>> {
        let end = Instant::now() + duration;
        let (mut timings, mut answer) = (Vec::new(), Vec::new());
        let (mut probed_at, mut answered_at) = (None, Instant::now());
        let mut waiting: VecDeque<_> =
            (0..IN_FLIGHT).map(|_| self.send(None)).collect::<Result<_>>()?;
        while let Some((mut stream, sent)) = waiting.pop_front() {
            answer.clear();
            let length = self.answer_length.map_or(u64::MAX, |it| it as u64);
            (&mut stream).take(length).read_to_end(&mut answer)?;
            let now = Instant::now();
            if now < end {
                waiting.push_back(self.send(self.answer_length.map(|_| stream))?);
            }
            if self.malloc.is_probed()? {
                probed_at = Some(now);
            }
            timings.push(Timing {
                latency: now - sent,
                since_last_answer: now - std::mem::replace(&mut answered_at, now),
                in_a_burst: probed_at >= Some(sent),
            });
        }
        Ok(timings)
    }

    fn send(&self, open: Option<TcpStream>) -> Result<(TcpStream, Instant)> {
        let sent = Instant::now();
        let mut stream =
            open.map_or_else(|| TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)), Ok)?;
        stream.write_all(&self.request)?;
        Ok((stream, sent))
    }
}

/// The start of a process's `malloc`, which a probe changes.
pub struct MallocCode {
    memory: File,
    address: u64,
    untouched: [u8; 128],
}

impl MallocCode {
    pub fn of(pid: u32, library: &str) -> Result<Self> {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
        let line = maps.lines().find(|it| it.contains(library)).context("it is not mapped")?;
        let symbols = stdout_of(Command::new("nm").arg("-D").args(line.split(' ').next_back()));
        let is_malloc = |line: &&str| line.split([' ', '@']).nth(2) == Some("malloc");
        let symbol = symbols.lines().find(is_malloc).context("it has no malloc")?;
        let number =
            |line: &str| u64::from_str_radix(line.split([' ', '-']).next().unwrap_or(line), 16);
        let (memory, address) =
            (File::open(format!("/proc/{pid}/mem"))?, number(line)? + number(symbol)?);
        let mut untouched = [0; _];
        memory.read_exact_at(&mut untouched, address)?;
        Ok(Self { memory, address, untouched })
    }

    fn is_probed(&self) -> Result<bool> {
        let mut code = [0; _];
        self.memory.read_exact_at(&mut code, self.address)?;
        Ok(code != self.untouched)
    }
}
