//! Node, and the subjects in `programs/node`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::{Program, stdout_of};

/// Names a directory of further installations, each with a `bin/node`.
const MORE_NODES: &str = "NMT_TRACE_TEST_NODES";

#[derive(Clone, Debug)]
pub struct Node {
    pub program: PathBuf,
}

impl Node {
    /// The one on the path.
    pub fn system() -> Self {
        Self { program: "node".into() }
    }

    /// That one, and those in `$NMT_TRACE_TEST_NODES`.
    pub fn all() -> Vec<Self> {
        let more = env::var_os(MORE_NODES).map(|it| fs::read_dir(it).expect(MORE_NODES));
        let more = more.into_iter().flatten().map(|it| it.expect(MORE_NODES).path());
        let more = more.map(|home| Self { program: home.join("bin/node") });
        [Self::system()].into_iter().chain(more).collect()
    }

    /// As in "Node 20.11.1".
    pub fn name(&self) -> String {
        stdout_of(Command::new(&self.program).arg("--version")).trim().replace('v', "Node ")
    }

    /// Runs a file of `programs/node`, with default flags.
    pub fn subject(&self, file: &str) -> Command {
        self.subject_with(&[], file)
    }

    pub fn subject_with(&self, options: &[&str], file: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(options).arg(Program::source("node").join(file));
        command
    }
}
