//! CPython, against what it says of itself.

mod census;
mod frames;
mod gunicorn;

use serde_json::Value;

const DETAIL: [&str; 2] = ["--level", "detail"];

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn python_frames(site: &Value) -> impl Iterator<Item = &Value> {
    list(&site["stack"]).iter().filter(|it| it["language"] == "python")
}
