//! Python interpreters, and the subjects in `programs/python`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::{Program, stdout_of};

/// Names a directory of further installations, each with a `bin/python3`.
const MORE_PYTHONS: &str = "NMT_TRACE_TEST_PYTHONS";

#[derive(Clone, Debug)]
pub struct Python {
    pub program: PathBuf,
}

impl Python {
    /// Debian's, which is stripped and linked statically.
    pub fn system() -> Self {
        Self { program: "/usr/bin/python3".into() }
    }

    /// Debian's libpython, under a small program.
    pub fn shared() -> Self {
        let program = Program::new("python/embedded.c").flags(&["-l:libpython3.11.so.1.0"]);
        Self { program: program.build() }
    }

    /// Those two, and those in `$NMT_TRACE_TEST_PYTHONS`.
    pub fn all() -> Vec<Self> {
        let more = env::var_os(MORE_PYTHONS).map(|it| fs::read_dir(it).expect(MORE_PYTHONS));
        let more = more.into_iter().flatten().map(|it| it.expect(MORE_PYTHONS).path());
        let mut homes = Vec::from_iter(more);
        homes.sort_by_key(|it| (it.as_os_str().len(), it.clone()));
        let more = homes.iter().map(|home| Self { program: home.join("bin/python3") });
        [Self::system(), Self::shared()].into_iter().chain(more).collect()
    }

    /// `Python 3.11.2`, and whether that is in a library.
    pub fn name(&self) -> String {
        let script = "import sys; print('Python', sys.version.split()[0], \
            end=', libpython' * ('libpython' in open('/proc/self/maps').read()))";
        stdout_of(Command::new(&self.program).args(["-c", script]))
    }

    /// Runs a file of `programs/python`, and leaves no bytecode beside it.
    pub fn subject(&self, file: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("-B").arg(Program::source("python").join(file));
        command
    }
}
