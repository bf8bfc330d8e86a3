//! Debian's redis-server, on loopback and with nothing on disk.

use std::process::{Command, Stdio};

use crate::{Spawned, free_port, stdout_of, wait_for_port};

pub struct Redis {
    server: Spawned,
    pub port: u16,
}

impl Redis {
    pub fn start() -> Self {
        Self::run(Command::new("redis-server"))
    }

    /// `command` is `redis-server`, with whatever environment it needs.
    pub fn run(mut command: Command) -> Self {
        let port = free_port();
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        let server = Spawned::start(command.stdout(Stdio::null()));
        wait_for_port(port);
        Self { server, port }
    }

    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    /// Sets about `keys` random keys to values of `size` bytes, with redis-benchmark.
    pub fn fill(&self, keys: u64, size: u64) {
        let options = format!("-t set -q -c 2 -P 16 -r 1000000000 -n {keys} -d {size}");
        stdout_of(self.client("redis-benchmark").args(options.split(' ')));
    }

    pub fn used_memory(&self) -> u64 {
        let info = stdout_of(self.client("redis-cli").args(["info", "memory"]));
        let figure = info.lines().find_map(|line| line.strip_prefix("used_memory:"));
        figure.and_then(|figure| figure.trim().parse().ok()).expect("used_memory")
    }

    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command
    }
}
