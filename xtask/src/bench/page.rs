//! How large the HTML report gets, and how soon Chromium has painted it.

use std::time::Instant;

use anyhow::Result;
use nmt_trace_tests::{Browser, render_to, snapshot_with_sites};

use super::measure::{median, table};

pub fn run() -> Result<()> {
    let (directory, mut browser) = (tempfile::tempdir()?, Browser::start());
    table(&["Sites", "Page, bytes", "Open, s"]);
    for sites in [50, 50_000] {
        let page = render_to(directory.path(), "page.html", &[snapshot_with_sites(sites)]);
        let opening = (0..5).map(|attempt| {
            let copy = directory.path().join(format!("{sites}-{attempt}.html"));
            std::fs::copy(&page, &copy).expect("copy the page");
            let started = Instant::now();
            browser.open(&copy);
            browser.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))");
            started.elapsed().as_secs_f64()
        });
        println!("| {sites} | {} | {:.2} |", page.metadata()?.len(), median(opening));
    }
    Ok(())
}
