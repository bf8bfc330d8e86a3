//! JDKs, and the Java subject in `programs/java`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::{NmtReport, Program, stdout_of, target_dir};

/// Names a directory of further JDK homes.
const MORE_JDKS: &str = "NMT_TRACE_TEST_JDKS";

#[derive(Clone, Debug)]
pub struct Jdk {
    pub home: PathBuf,
    /// 8, 11, 17 and so on.
    pub version: u32,
}

impl Jdk {
    /// The JDK whose `javac` is on the path.
    pub fn system() -> Self {
        let path = env::var_os("PATH").expect("a PATH");
        let javac = env::split_paths(&path).find_map(|it| it.join("javac").canonicalize().ok());
        Self::at(javac.expect("a JDK on the path").ancestors().nth(2).expect("javac is in bin/"))
    }

    /// The system's JDK, and those in `$NMT_TRACE_TEST_JDKS`.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Jdk>> = LazyLock::new(|| {
            let more = env::var_os(MORE_JDKS).map(|it| fs::read_dir(it).expect(MORE_JDKS));
            let more = more.into_iter().flatten().map(|it| Jdk::at(&it.expect(MORE_JDKS).path()));
            [Jdk::system()].into_iter().chain(more).collect()
        });
        &ALL
    }

    pub fn at(home: &Path) -> Self {
        let output = Command::new(home.join("bin/java")).arg("-version").output();
        let output = output.unwrap_or_else(|error| panic!("{}: {error}", home.display()));
        let text = String::from_utf8_lossy(&output.stderr);
        let version = text.split('"').nth(1).expect("a quoted version").trim_start_matches("1.");
        let version = version.split(|c: char| !c.is_ascii_digit()).next().expect("a first part");
        Self { home: home.into(), version: version.parse().expect("a version number") }
    }

    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.home.join("bin").join(name))
    }

    /// Runs `Subject.java` with these JVM options and steps.
    pub fn subject(&self, options: &[&str], steps: &[&str]) -> Command {
        let mut java = self.tool("java");
        java.arg("-Xmx256m").args(options).arg("-cp").arg(subject_classes());
        java.arg("Subject").args(steps);
        java
    }

    /// What a JVM with `-XX:NativeMemoryTracking` says of itself.
    #[track_caller]
    pub fn jcmd(&self, pid: u32) -> NmtReport {
        // JDK 8 has no scale below this.
        let scale = if self.version == 8 { "scale=KB" } else { "scale=1" };
        let arguments = [&pid.to_string(), "VM.native_memory", "summary", scale];
        NmtReport::parse(&stdout_of(self.tool("jcmd").args(arguments)))
    }
}

fn subject_classes() -> &'static Path {
    static CLASSES: LazyLock<PathBuf> = LazyLock::new(|| {
        let source = Program::source("java/Subject.java");
        let mut hasher = DefaultHasher::new();
        fs::read(&source).expect("read the subject's source").hash(&mut hasher);
        let directory = target_dir().join(format!("subjects/{:016x}", hasher.finish()));
        fs::create_dir_all(&directory).expect("create the subject's directory");
        let mut javac = Jdk::system().tool("javac");
        stdout_of(javac.args(["-source", "8", "-target", "8", "-d"]).args([&directory, &source]));
        directory
    });
    &CLASSES
}
