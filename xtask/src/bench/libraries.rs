//! How long a launched program takes to load many libraries, at each of which it waits for the tracer.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};
use nmt_trace_tests::{Program, Trace};

use super::measure::{median, table};

const ROUNDS: usize = 3;

pub fn run() -> Result<()> {
    // Without a SONAME, each copy is a library of its own to the loader.
    let library = Program::new("plugin.c").flags(&["-DNAME=keep_one", "-shared", "-fPIC"]).build();
    let directory = tempfile::tempdir()?;
    let paths = Vec::from_iter((0..1000).map(|it| directory.path().join(format!("lib{it}.so"))));
    paths.iter().try_for_each(|path| fs::copy(&library, path).map(drop))?;

    table(&["Libraries", "Untraced", "`--level summary`", "`--level detail`"]);
    for count in [0, 250, 500, 1000] {
        let mut command = Program::new("loader.c").command();
        command.arg("load_all").args(&paths[..count]).stdin(Stdio::null()).stdout(Stdio::null());
        let mut cells = Vec::new();
        for level in [None, Some("summary"), Some("detail")] {
            let mut seconds = Vec::new();
            for _ in 0..ROUNDS {
                let started = Instant::now();
                let status = match level {
                    None => command.status()?,
                    Some(level) => Trace::launch(&["--level", level], &command).status,
                };
                ensure!(status.success(), "the loader failed: {status}");
                seconds.push(started.elapsed().as_secs_f64());
            }
            cells.push(format!("{:.2} s", median(seconds)));
        }
        println!("| {count} | {} |", cells.join(" | "));
    }
    Ok(())
}
