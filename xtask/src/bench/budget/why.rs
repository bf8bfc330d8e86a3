//! Running `why` under a budget, and table cells for what it reports.

use nmt_trace_tests::{Books, Trace, nmt_trace};

pub fn why(pid: u32, seconds: u64) -> Trace {
    let words = format!("why {pid} --budget 2% --duration {seconds}s --format json");
    Trace::start(nmt_trace().args(words.split(' ')))
}

/// Table cells: what the first finding is, and how far its rate is from the true one.
pub fn first_finding(books: &Books, leaking_line: u64, true_bytes_a_second: f64) -> String {
    let first = &books["findings"][0];
    let [kind, basis, text] = ["kind", "basis", "text"].map(|it| first[it].as_str());
    let rate = first["bytes_per_hour"].as_f64().unwrap_or_default() / 3600.0;
    match kind {
        Some("leak") if first["frame"]["line"] == leaking_line => format!(
            "The leak, by {} | {:.2} MB/s | {:+.0}%",
            basis.unwrap_or_default(),
            true_bytes_a_second / (1 << 20) as f64,
            100.0 * (rate / true_bytes_a_second - 1.0)
        ),
        _ => format!("{} | |", text.unwrap_or("None")),
    }
}

pub fn reported_cost(books: &Books) -> String {
    format!("{:.2}%", 100.0 * books["cost"]["share_of_core"].as_f64().unwrap_or_default())
}
