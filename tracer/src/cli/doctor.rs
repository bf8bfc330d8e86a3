//! `nmt-trace doctor`

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use tracer_common::probe::Call;

use super::output;
use crate::bpf::preflight;
use crate::elf::{self, ElfFile, Rules, Survey};
use crate::model::printable;
use crate::process::{Target, View};
use crate::tracing::{self, Calibration};

#[derive(clap::Args)]
pub struct Args {
    /// Also check this process and find its allocator, without probing it
    #[arg(short, long)]
    pid: Option<u32>,
    /// Also check these rules against the process
    #[arg(long, value_name = "FILE", requires = "pid")]
    rules: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let rules = args.rules.as_deref().map(Rules::load).transpose()?.unwrap_or_default();
    let mut findings = Findings::default();
    preflight::checks().into_iter().for_each(|(name, found)| findings.add(name, found));
    if !findings.failed
        && let Some(calibration) = check_probes(&mut findings)
        && let Some(pid) = args.pid
        && let Err(error) = check_process(&mut findings, pid, &rules, calibration)
    {
        findings.add("process", Err(error));
    }
    output::print(findings.text.as_bytes())?;
    Ok(if findings.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

#[derive(Default)]
struct Findings {
    text: String,
    failed: bool,
}

impl Findings {
    fn add(&mut self, name: &str, found: Result<String>) {
        self.failed |= found.is_err();
        match found {
            Ok(text) => self.line("ok", name, &text),
            Err(error) => self.line("FAIL", name, &format!("{error:#}")),
        }
    }

    fn warn(&mut self, name: &str, text: &str) {
        self.line("warn", name, text);
    }

    fn line(&mut self, verdict: &str, name: &str, text: &str) {
        _ = writeln!(self.text, "{verdict:<5} {name:<13} {}", printable(text));
    }
}

/// Loads the real programs, and traces a child of our own with them.
fn check_probes(findings: &mut Findings) -> Option<Calibration> {
    let calibration = tracing::calibrate().map_err(|it| findings.add("probes", Err(it))).ok()?;
    let [quick, stepped] = [calibration.quick_nanos, calibration.stepped_nanos].map(|it| it / 1e3);
    let cost = format!("a hit costs {quick:.1} µs, or {stepped:.1} µs if it is single-stepped");
    findings.add("probes", Ok(cost));
    if calibration.kills_under_seccomp {
        findings.warn(
            "seccomp",
            "on this kernel a return probe kills a process under seccomp: update the kernel, or keep such processes at --level maps",
        );
    } else {
        findings.add("seccomp", Ok("return probes are safe under it".into()));
    }
    Some(calibration)
}

fn check_process(
    findings: &mut Findings,
    pid: u32,
    rules: &Rules,
    calibration: Calibration,
) -> Result<()> {
    let target = Target::open(pid)?;
    let (view, vitals) = target.view().zip(target.vitals()).context("it has just exited")?;
    let surveys =
        surveys(view, rules).with_context(|| format!("cannot read the files of {pid}"))?;
    anyhow::ensure!(
        !(calibration.kills_under_seccomp && target.is_under_seccomp()),
        "{pid} runs under seccomp, so it can be traced only with --level maps"
    );
    findings.add("process", Ok(format!("{pid} ({})", vitals.comm)));

    for survey in &surveys {
        if let Some(allocator) = &survey.allocator {
            let (file, probes) = (&survey.category, survey.probes.len());
            let cost = pair_cost(survey, calibration).unwrap_or_default();
            findings.add("allocator", Ok(format!("{allocator} in {file}: {probes} probes{cost}")));
        }
        if let Some(allocator) = &survey.untraced_allocator {
            findings.warn("allocator", &format!("allocator not traced: {allocator} serves {pid}"));
        }
        survey.notices.iter().for_each(|notice| findings.warn("file", notice));
    }
    if surveys.iter().all(|it| it.allocator.is_none()) {
        findings.warn(
            "allocator",
            "allocator not traced: none was found, so only mappings are counted; if it is linked in, run a build that is not stripped",
        );
    }
    for rule in 0..rules.len() {
        if surveys.iter().any(|it| it.matched_rules.contains(&rule)) {
            findings.add("rule", Ok(rules.describe(rule)));
        } else {
            findings.warn("rule", &format!("{} matches nothing", rules.describe(rule)));
        }
    }
    Ok(())
}

fn surveys(view: View, rules: &Rules) -> Result<Vec<Survey>> {
    let (mut surveys, mut seen) = (Vec::new(), BTreeSet::new());
    for mapping in view.mappings()?.iter().filter(|it| it.executable && it.is_file()) {
        if seen.insert((mapping.inode, mapping.name.clone()))
            && let Some(Ok(file)) = view.open_mapped(mapping).map(ElfFile::open)
        {
            surveys.push(elf::survey(&file, &String::from_utf8_lossy(mapping.base_name()), rules));
        }
    }
    Ok(surveys)
}

/// The hottest probes come first, and those are `malloc` and `free`.
fn pair_cost(survey: &Survey, calibration: Calibration) -> Option<String> {
    let entry = |call| {
        let stepped = survey.probes.iter().find(|it| it.cookie.is(call))?.cookie.stepped();
        Some(if stepped { calibration.stepped_nanos } else { calibration.quick_nanos })
    };
    let nanos = entry(Call::Malloc)? + calibration.quick_nanos + entry(Call::Free)?;
    Some(format!(
        "; a malloc and its free cost {:.1} µs, so {:.0},000 of them a second take 10% of a core",
        nanos / 1e3,
        1e5 / nanos
    ))
}
