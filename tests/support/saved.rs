//! Made-up snapshots, for what needs no tracing.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{nmt_trace, stdout_of};

/// One in which every part of the format occurs.
pub fn sample_snapshot() -> Value {
    include_str!("../../tracer/tests/fixtures/every-field.json").parse().expect("valid JSON")
}

/// The sample with this many sites. Each is 12 frames deep and shares only its outer 4 with others.
pub fn snapshot_with_sites(count: u64) -> String {
    let mut snapshot = sample_snapshot();
    let mut site = snapshot["processes"][0]["sites"][2].take();
    site["stack"] = "STACK".into();
    let sites = (0..count).map(|index| {
        let frame = |depth: u64| {
            let shared = depth.checked_sub(8).map(|outer| index >> (4 * outer + 4));
            let function = shared.unwrap_or(index * 12 + depth) % 99_991;
            format!(r#"{{"function":"service::Handler<Request>::step_{function}","module":"server","offset":{function}}}"#)
        };
        site["malloc"]["bytes"] = json!(64 + (1 << 24) / (index + 1));
        let stack = Vec::from_iter((0..12).map(frame)).join(",");
        site.to_string().replace(r#""STACK""#, &format!("[{stack}]"))
    });
    snapshot["processes"][0]["sites"] = "SITES".into();
    snapshot.to_string().replace(r#""SITES""#, &format!("[{}]", Vec::from_iter(sites).join(",")))
}

/// Renders one snapshot, or the diff of two, into a file whose name chooses the format.
#[track_caller]
pub fn render_to(directory: &Path, name: &str, snapshots: &[String]) -> PathBuf {
    let mut command = nmt_trace();
    command.arg(if snapshots.len() == 1 { "report" } else { "diff" });
    for (index, snapshot) in snapshots.iter().enumerate() {
        let path = directory.join(format!("{index}.json"));
        std::fs::write(&path, snapshot).expect("save the snapshot");
        command.arg(path);
    }
    stdout_of(command.arg("-o").arg(directory.join(name)));
    directory.join(name)
}
