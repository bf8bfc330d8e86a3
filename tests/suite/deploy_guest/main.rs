//! The packages under systemd and the image under Podman. Only `cargo xtask deploy` runs these.

mod image;
mod packages;

use std::process::Command;

use nmt_trace_tests::{eventually, http_get, require_guest, stdout_of};
use serde_json::Value;

/// The daemon's default.
const PORT: u16 = 9477;

/// Scripts find the packages, the image and a subject in the variables `NMT_TRACE_TEST_*`.
#[track_caller]
fn shell(script: &str) -> String {
    require_guest();
    println!("$ {script}");
    let output = stdout_of(Command::new("sh").args(["-ec", script]));
    print!("{output}");
    output.trim_end().to_owned()
}

/// Runs its script when the test ends, also in failure.
struct Cleanup(&'static str);

impl Drop for Cleanup {
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", self.0]).status();
    }
}

/// None until the daemon has such a page.
fn page(path: &str) -> Option<String> {
    let (_, body) = http_get(PORT, path).filter(|(status, _)| *status == 200)?;
    Some(String::from_utf8_lossy(&body).into_owned())
}

/// Waits until the daemon watches the process, and `ready` holds of it.
#[track_caller]
fn watched(pid: u32, ready: impl Fn(&Value) -> bool) -> Value {
    eventually("the daemon to watch a process", || {
        let mut snapshot: Value = page(&format!("/v1/processes/{pid}"))?.parse().unwrap();
        Some(snapshot["processes"][0].take()).filter(&ready)
    })
}

/// Asserts what tracing `slow_leak.py` must show: its line, and from a census the list that grows.
#[track_caller]
fn assert_explains_slow_leak(process: &Value) {
    let sites = process["sites"].as_array().expect("sites");
    let mut frames = sites.iter().flat_map(|site| site["stack"].as_array().unwrap());
    assert!(
        frames.any(|it| it["language"] == "python" && it["function"] == "remember_request"),
        "{process}"
    );
    let holders = process["census"]["holders"].as_array().expect("a census with holders");
    assert!(holders.iter().any(|it| it["path"] == "__main__.SESSIONS"), "{}", process["census"]);
    let finding = &process["findings"][0];
    assert!(
        finding["kind"] == "leak" && finding["frame"]["function"] == "remember_request",
        "{finding}"
    );
}
