//! `cargo xtask api`: checks that the library still offers all that was released.

mod listing;
mod types;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use nmt_trace_tests::{cargo, target_dir, workspace_root};

use crate::shell;

/// The output of `--print` at the last release.
const RELEASED: &str = include_str!("released.txt");
/// The types that may gain fields or variants.
const RECORDS: &str = include_str!("records.txt");

#[derive(clap::Args)]
pub struct Args {
    /// Print the public interface instead, as xtask/src/api/released.txt has it
    #[arg(long)]
    print: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let rustdoc = workspace_root().join("xtask/src/api/rustdoc.sh");
    let options = ["--quiet", "--locked", "--workspace", "--all-features", "--lib", "--no-deps"];
    shell::run(cargo().arg("doc").args(options).env("RUSTDOC", rustdoc))?;
    let mut lines = BTreeSet::new();
    for name in ["nmt_trace", "tracer_common"] {
        let json = fs::read(target_dir().join(format!("doc/{name}.json")));
        let json = serde_json::from_slice(&json.context("rustdoc wrote no JSON")?)?;
        lines.extend(listing::of_crate(name, &json));
    }
    if args.print {
        lines.iter().for_each(|line| println!("{line}"));
        return Ok(());
    }
    let breaks = breaks(RELEASED, &lines, RECORDS);
    ensure!(breaks.is_empty(), "this breaks callers of the library:\n{}", breaks.join("\n"));
    Ok(())
}

fn breaks(released: &str, now: &BTreeSet<String>, records: &str) -> Vec<String> {
    let released = BTreeSet::from_iter(released.lines());
    let paths = BTreeSet::from_iter(released.iter().filter_map(|line| line.split(' ').next()));
    let is_record = |path: &str| records.lines().any(|it| it == path);
    // Code that builds the type, matches on it or implements it would no longer compile.
    let extends_a_closed_type = |line: &&String| {
        let mut words = line.split(' ');
        let (path, kind) = (words.next().unwrap_or(""), words.next().unwrap_or(""));
        let owner = path.rsplit_once("::").map_or("", |it| it.0);
        let is_closed = released.contains(format!("{owner} {}", listing::CLOSED).as_str());
        ["field", "variant", "required"].contains(&kind)
            && !paths.contains(path)
            && is_closed
            && !is_record(owner)
    };
    let opened_record =
        |line: &str| line.strip_suffix(listing::CLOSED).is_some_and(|it| is_record(it.trim()));
    let gone = released.iter().filter(|&&line| !now.contains(line) && !opened_record(line));
    let gone = gone.map(|line| format!("removed or changed: {line}"));
    let added = now.iter().filter(extends_a_closed_type);
    gone.chain(added.map(|line| format!("added to a type that is not in records.txt: {line}")))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn interface(source: &str) -> BTreeSet<String> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.rs"), source).unwrap();
        let mut rustdoc = Command::new(workspace_root().join("xtask/src/api/rustdoc.sh"));
        shell::run(rustdoc.args(["--edition=2024", "a.rs"]).current_dir(&folder)).unwrap();
        let json = fs::read(folder.path().join("doc/a.json")).unwrap();
        listing::of_crate("a", &serde_json::from_slice(&json).unwrap())
    }

    #[test]
    fn only_changes_that_callers_would_notice_are_breaks() {
        const SOURCE: &str = "
            mod inner { #[derive(Clone)] pub struct Plan { pub level: u8, } }
            pub use inner::Plan;
            pub struct Record { pub bytes: u64, }
            pub struct Tracer(u8);
            pub enum Level { Maps, }
            pub trait Holder { fn at_exec(&self); }
            impl Tracer { pub fn attach(&self, pid: u32) -> Option<Plan> { None } }";
        let released = Vec::from_iter(interface(SOURCE)).join("\n");
        for (old, new, fault) in [
            ("inner", "moved", None),
            ("pid", "process", None),
            ("pub bytes: u64,", "pub bytes: u64, pub count: u64,", None),
            ("pub use", "pub enum New { One } pub use", None),
            ("fn at_exec(&self);", "fn at_exec(&self); fn at_exit(&self) {}", None),
            ("fn at_exec(&self);", "fn at_exec(&self); fn at_exit(&self);", Some("at_exit")),
            ("pub level: u8,", "pub level: u8, pub census: bool,", Some("a::Plan::census")),
            ("pub level: u8,", "pub level: u8, census: bool,", Some("a::Plan closed")),
            ("Maps,", "Maps, Bursts,", Some("a::Level::Bursts")),
            ("pub bytes: u64,", "pub bytes: u32,", Some("a::Record::bytes")),
            ("pid: u32", "pid: i32", Some("a::Tracer::attach")),
            ("&self, pid", "&mut self, pid", Some("a::Tracer::attach")),
            ("#[derive(Clone)]", "", Some("a::Plan impl Clone")),
            ("Tracer(u8)", "Tracer(std::cell::Cell<u8>)", Some("a::Tracer impl Sync")),
            ("pub use", "use", Some("a::Plan")),
        ] {
            let found = breaks(&released, &interface(&SOURCE.replace(old, new)), "a::Record");
            let names_it = |fault| found.iter().any(|it| it.contains(fault));
            assert!(fault.map_or(found.is_empty(), names_it), "{new}: {found:?}");
        }
    }
}
