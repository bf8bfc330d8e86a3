//! Compiles the subjects in `tests/programs`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{stdout_of, target_dir, workspace_root};

/// A C or C++ subject, built with `-O2` and no frame pointers unless its flags say otherwise.
#[derive(Clone, Hash)]
pub struct Program {
    source: PathBuf,
    name: String,
    compiler: String,
    flags: Vec<String>,
}

impl Program {
    /// The program is named after `file` without its extension, which is so its category too.
    pub fn new(file: &str) -> Self {
        let source = Self::source(file);
        let name = source.file_stem().expect("a file name").to_string_lossy().into_owned();
        let compiler = if file.ends_with(".c") { "gcc" } else { "g++" };
        Self { source, name, compiler: compiler.into(), flags: Vec::new() }
    }

    /// The path of a file in `tests/programs`.
    pub fn source(file: &str) -> PathBuf {
        workspace_root().join("tests/programs").join(file)
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn compiler(self, compiler: &str) -> Self {
        Self { compiler: compiler.into(), ..self }
    }

    /// Flags come after the source, so libraries can be among them.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.into()));
        self
    }

    /// Builds a shared library with this file name and SONAME.
    pub fn library(self, soname: &str) -> Self {
        self.named(soname).flags(&["-shared", "-fPIC", &format!("-Wl,-soname,{soname}")])
    }

    /// Links a library that `build` returned.
    pub fn link(self, library: &Path) -> Self {
        let rpath = format!("-Wl,-rpath,{}", library.parent().expect("a directory").display());
        self.flags(&[&library.to_string_lossy(), &rpath])
    }

    /// Compiles, or finds the same build from before. The file is shared: copy it to change it.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        let text = fs::read(&self.source).expect("read the subject's source");
        (self, text, include_str!("../programs/subject.h"), include_str!("../programs/pace.h"))
            .hash(&mut hasher);
        let directory = target_dir().join(format!("subjects/{:016x}", hasher.finish()));
        let program = directory.join(&self.name);
        fs::create_dir_all(&directory).expect("create the subject's directory");
        let lock = fs::File::open(&directory).expect("open the subject's directory");
        lock.lock().expect("lock the subject's directory");
        if !program.exists() {
            let partial = directory.join("partial");
            stdout_of(
                Command::new(&self.compiler)
                    .args(["-O2", "-g", "-Wall", "-fomit-frame-pointer", "-pthread"])
                    .args([&self.source, Path::new("-o"), &partial])
                    .args(&self.flags),
            );
            fs::rename(partial, &program).expect("rename the subject");
        }
        program
    }

    /// Builds, and returns a command that runs the program.
    #[track_caller]
    pub fn command(&self) -> Command {
        Command::new(self.build())
    }
}
