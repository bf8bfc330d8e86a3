//! gunicorn with one worker on loopback, serving an application of `programs/verdicts`.

use std::process::{Command, Stdio};

use crate::{Program, Spawned, children, free_port, http_get, wait_for_port};

const SHOP_ANSWER: &str = "BM";

pub struct Gunicorn {
    pub worker: u32,
    pub port: u16,
    _master: Spawned,
}

impl Gunicorn {
    /// Serves `shop.py`.
    #[track_caller]
    pub fn start() -> Self {
        Self::serving("shop", SHOP_ANSWER)
    }

    /// Returns once the worker has served one request.
    #[track_caller]
    pub fn serving(module: &str, answer: &str) -> Self {
        let port = free_port();
        let mut command = Command::new("/usr/bin/python3");
        command.args(["-B", "-m", "gunicorn", "--timeout=0", "--log-level=error"]);
        command.arg(format!("--bind=127.0.0.1:{port}")).arg("--chdir");
        command.arg(Program::source("verdicts")).arg(format!("{module}:application"));
        let master = Spawned::start(command.stdin(Stdio::null()));
        wait_for_port(port);
        request(port, answer);
        Self { worker: children(master.pid())[0], port, _master: master }
    }

    /// Each request to `shop.py` leaks about 0.6 MB.
    #[track_caller]
    pub fn serve(&self, requests: u32) {
        (0..requests).for_each(|_| request(self.port, SHOP_ANSWER));
    }
}

#[track_caller]
fn request(port: u16, answer: &str) {
    assert_eq!(http_get(port, "/"), Some((200, answer.into())));
}
