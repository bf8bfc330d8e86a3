//! JDKs, and the Java subjects in `programs/java`.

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
        let mut java = self.java(options, subject_classes(), "Subject");
        java.args(steps);
        java
    }

    /// Runs `Buffers.java` with these JVM options.
    pub fn buffers(&self, options: &[&str]) -> Command {
        self.java(options, subject_classes(), "Buffers")
    }

    /// Runs a class of package `shop`, on JDK 11 or later. Its first argument is `libshop.so`.
    pub fn shop(&self, options: &[&str], class: &str) -> Command {
        static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
            let headers = format!("-I{}/include", Jdk::system().home.display());
            let program = Program::new("java/shop.c").library("libshop.so");
            program.flags(&[&headers, &format!("{headers}/linux")]).build()
        });
        let mut java = self.java(options, shop_classes(), &format!("shop.{class}"));
        java.arg(&*LIBRARY);
        java
    }

    fn java(&self, options: &[&str], classes: &Path, class: &str) -> Command {
        let mut java = self.tool("java");
        java.arg("-Xmx256m").args(options).arg("-cp").arg(classes).arg(class);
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
    static CLASSES: LazyLock<PathBuf> = LazyLock::new(|| compile(&["Subject", "Buffers"], "8"));
    &CLASSES
}

fn shop_classes() -> &'static Path {
    static CLASSES: LazyLock<PathBuf> =
        LazyLock::new(|| compile(&["Gateway", "Loaders", "Pairs", "Stacks"], "11"));
    &CLASSES
}

/// Compiles these classes for a version of Java, or finds the same build from before.
fn compile(classes: &[&str], version: &str) -> PathBuf {
    let sources = classes.iter().map(|class| Program::source(&format!("java/{class}.java")));
    let sources = Vec::from_iter(sources);
    let mut hasher = DefaultHasher::new();
    for source in &sources {
        fs::read(source).expect("read the subject's source").hash(&mut hasher);
    }
    let directory = target_dir().join(format!("subjects/{:016x}", hasher.finish()));
    fs::create_dir_all(&directory).expect("create the subject's directory");
    let lock = fs::File::open(&directory).expect("open the subject's directory");
    lock.lock().expect("lock the subject's directory");
    let finished = directory.join("finished");
    if !finished.exists() {
        let mut javac = Jdk::system().tool("javac");
        javac.args(["-source", version, "-target", version, "-d"]).arg(&directory);
        stdout_of(javac.args(&sources));
        fs::write(finished, "").expect("mark the build as finished");
    }
    directory
}
