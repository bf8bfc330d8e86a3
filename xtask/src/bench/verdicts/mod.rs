//! How often `why` names the true cause first, and how often it accuses the innocent.

mod subjects;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use nmt_trace_tests::{Service, Trace, nmt_trace};
use serde_json::Value;

use self::subjects::{SUBJECTS, Truth};
use super::measure::table;

/// The subjects mostly sleep, so two cores carry this many.
const AT_ONCE: usize = 20;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The verdicts benchmark")]
pub struct Options {
    /// Only the subjects whose FILE:CASE contains one of these, such as .py or cache
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    subjects: Vec<String>,
    /// How many times to try each subject
    #[arg(long, value_name = "N", default_value_t = 5)]
    rounds: u32,
    /// Save each snapshot in this directory
    #[arg(long, value_name = "DIRECTORY")]
    keep: Option<PathBuf>,
}

struct Trial {
    service: Service,
    truth: Truth,
    round: u32,
    findings: Vec<Value>,
}

impl Trial {
    fn name(&self) -> String {
        format!("{}:{}", self.service.file, self.service.case)
    }

    fn run(&mut self, options: &Options) {
        // From 40 seconds of history on, so that each round meets batches at another phase.
        let mut subject = self.service.start(2000 + 337 * self.round);
        let pid = subject.pid().to_string();
        let trace = Trace::start(nmt_trace().args(["why", &pid, "--format", "json"]));
        subject.resume();
        let report = trace.wait();
        // A server's master has none, and its worker has them all.
        for books in report.processes() {
            self.findings.extend_from_slice(books["findings"].as_array().expect("findings"));
        }
        if let Some(directory) = &options.keep {
            let file = directory.join(format!("{}-{}.json", self.name(), self.round));
            fs::write(file, report.stdout).expect("save the snapshot");
        }
    }

    fn has_a_leak(&self) -> bool {
        self.findings.iter().any(|finding| finding["kind"] == "leak")
    }

    fn is_right(&self) -> bool {
        let first = self.findings.first().unwrap_or(&Value::Null);
        match self.truth {
            Truth::Innocent => !self.has_a_leak(),
            Truth::Line => {
                let lines = self.service.culprit_lines();
                let frames = self.findings.iter().take(lines.len()).map(|it| &it["frame"]);
                let is_own = |frame: &&Value| {
                    frame["file"].as_str().is_some_and(|it| it.ends_with(self.service.file))
                };
                lines.iter().all(|&line| frames.clone().filter(is_own).any(|it| it["line"] == line))
            }
            Truth::Container(name) | Truth::Heap(name) => {
                first["text"].as_str().is_some_and(|it| it.contains(name))
            }
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let trial = |round, &(file, case, truth)| Trial {
        service: Service { file, case },
        truth,
        round,
        findings: Vec::new(),
    };
    let rounds =
        (0..options.rounds).flat_map(|round| SUBJECTS.iter().map(move |it| trial(round, it)));
    let chosen = |it: &Trial| {
        options.subjects.is_empty() || options.subjects.iter().any(|text| it.name().contains(text))
    };
    let mut trials = Vec::from_iter(rounds.filter(chosen));
    ensure!(!trials.is_empty(), "no subject matches, or there are no rounds");
    // A JVM or Node takes much CPU to start and to name, so the languages take turns.
    let turn = |trial: &Trial| {
        let mut same_file = SUBJECTS.iter().filter(|it| it.0 == trial.service.file);
        same_file.position(|it| it.1 == trial.service.case)
    };
    trials.sort_by_key(|trial| (trial.round, turn(trial)));
    options.keep.iter().try_for_each(fs::create_dir_all)?;

    let waiting = Mutex::new(trials.iter_mut());
    let next = || waiting.lock().expect("taking a trial cannot panic").next();
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| std::iter::from_fn(next).for_each(|trial| trial.run(options)));
        }
    });
    print(&trials);
    Ok(())
}

fn print(trials: &[Trial]) {
    let mut by_file = BTreeMap::<&str, Vec<&Trial>>::new();
    trials.iter().for_each(|trial| by_file.entry(trial.service.file).or_default().push(trial));
    table(&[
        "Subjects",
        "True cause first",
        "By line or container",
        "Called a leak",
        "Innocent, given a leak",
    ]);
    for (name, trials) in by_file.into_iter().chain([("All", trials.iter().collect())]) {
        let share = |innocent: bool, counts: fn(&Trial) -> bool| {
            let among = || trials.iter().filter(|it| (it.truth == Truth::Innocent) == innocent);
            let (part, all) = (among().filter(|it| counts(it)).count(), among().count());
            format!("{part} of {all}, {:.1}%", 100.0 * part as f64 / all.max(1) as f64)
        };
        let named = share(false, Trial::is_right);
        let exactly = share(false, |it| it.is_right() && !matches!(it.truth, Truth::Heap(_)));
        let as_leak = share(false, |it| it.is_right() && it.findings[0]["kind"] == "leak");
        println!(
            "| {name} | {named} | {exactly} | {as_leak} | {} |",
            share(true, Trial::has_a_leak)
        );
    }
    table(&["Misjudged", "Round", "Findings"]);
    for trial in trials.iter().filter(|trial| !trial.is_right()) {
        let texts = trial.findings.iter().filter_map(|finding| finding["text"].as_str());
        println!("| {} | {} | {} |", trial.name(), trial.round, Vec::from_iter(texts).join(" "));
    }
}
