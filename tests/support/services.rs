//! The leaking and innocent services in `programs/verdicts`.

use std::collections::HashMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::{Jdk, Program, Subject, stdout_of, target_dir};

/// One case of one language's file.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    pub file: &'static str,
    pub case: &'static str,
}

impl Service {
    /// Starts it, and returns when it has taken `earlier_steps` and waits to be resumed.
    #[track_caller]
    pub fn start(self, earlier_steps: u32) -> Subject {
        let source = self.source();
        let mut command = match self.file.rsplit('.').next() {
            Some("py") => with_argument(Command::new("/usr/bin/python3"), &source),
            Some("js") => with_argument(Command::new("node"), &source),
            Some("rs") => Command::new(compiled(&source, rustc).join("cases")),
            Some("java") => {
                let mut java = Jdk::system().tool("java");
                java.args(["-Xmx128m", "-cp"]).arg(compiled(&source, javac)).arg("Cases");
                java
            }
            _ => Program::new(&format!("verdicts/{}", self.file)).command(),
        };
        Subject::start(command.arg(self.case).arg(earlier_steps.to_string()))
    }

    /// For a case with one culprit.
    #[track_caller]
    pub fn culprit_line(self) -> u64 {
        self.culprit_lines()[0]
    }

    /// The numbers of the lines that are marked as this case's culprits.
    #[track_caller]
    pub fn culprit_lines(self) -> Vec<u64> {
        let text = fs::read_to_string(self.source()).expect("read the service's source");
        let mark = format!("culprit: {}", self.case);
        let marked = |line: &str| line.trim_end_matches(" */").ends_with(&mark);
        let lines = (1..).zip(text.lines()).filter(|(_, line)| marked(line));
        let numbers = Vec::from_iter(lines.map(|(number, _)| number));
        assert!(!numbers.is_empty(), "no line is marked {mark}");
        numbers
    }

    fn source(self) -> PathBuf {
        Program::source("verdicts").join(self.file)
    }
}

fn with_argument(mut command: Command, argument: &Path) -> Command {
    command.arg(argument);
    command
}

fn rustc() -> Command {
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition=2024", "-O", "-g", "--out-dir"]);
    rustc
}

fn javac() -> Command {
    let mut javac = Jdk::system().tool("javac");
    javac.arg("-d");
    javac
}

/// The directory that `compiler`, given it and then the source, has filled.
fn compiled(source: &Path, compiler: fn() -> Command) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashMap<PathBuf, PathBuf>>> = LazyLock::new(Mutex::default);
    let build = || {
        let mut hasher = DefaultHasher::new();
        fs::read(source).expect("read the service's source").hash(&mut hasher);
        let directory = target_dir().join(format!("subjects/{:016x}", hasher.finish()));
        fs::create_dir_all(&directory).expect("create the service's directory");
        stdout_of(compiler().args([&directory, source]));
        directory
    };
    BUILT.lock().expect("no compiler failed").entry(source.into()).or_insert_with(build).clone()
}
