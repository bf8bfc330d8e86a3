//! The benchmark's floor: keeps the tracer's probes on a process, with programs that do nothing,
//! until stdin closes.

use anyhow::{Context, Result};
use nmt_trace::tracing::EmptyProbes;

fn main() -> Result<()> {
    let pid = std::env::args().nth(1).context("usage: empty-probes PID")?.parse()?;
    let _probes = EmptyProbes::attach(pid)?;
    println!("attached");
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}
