//! Recognises the file that holds a CPython interpreter, from exports that stripping leaves.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use tracer_common::runtimes::python::{EVAL_RANGES, Layout};

use super::versions::{KNOWN, Version};
use crate::elf::{ElfFile, Symbol};

const EVAL: &str = "_PyEval_EvalFrameDefault";
const RUNTIME: &str = "_PyRuntime";
const CODE_TYPE: &str = "PyCode_Type";
const VERSION: &str = "Py_Version";
/// Before 3.11 there is no `Py_Version`, but each version has functions that the last had not.
const SINCE_3_10: &str = "Py_NewRef";
const SINCE_3_9: &str = "PyCMethod_New";

const TYPE_BASIC_SIZE: u64 = 32;
const DEBUG_FREE_THREADED: u64 = 16;
const RELEASE_CANDIDATE: u8 = 0xc0;

/// An interpreter whose structs we know. Addresses are as the file counts them.
#[derive(Clone, Debug)]
pub struct Binary {
    pub version: Version,
    runtime: u64,
    eval: Vec<Range<u64>>,
}

/// An interpreter that cannot be read, as in "Python 3.15".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown(String);

impl Unknown {
    pub fn unusual(minor: u8) -> Self {
        Self(format!("an unusual build of Python 3.{minor}"))
    }

    /// `what` is missing for that reason.
    pub fn notice(&self, what: &str) -> String {
        let (oldest, newest) = (KNOWN.start(), KNOWN.end());
        format!(
            "{what}: this is {}, and only the standard builds of CPython 3.{oldest} to 3.{newest} \
             can be read",
            self.0
        )
    }
}

impl Binary {
    /// None if the file is no CPython. One that is linked into another program exports its functions.
    pub fn recognise(elf: &ElfFile, name: &str) -> Option<Result<Self, Unknown>> {
        if !name.contains("python") && (elf.soname().is_some() || !elf.exports(EVAL)) {
            return None;
        }
        let wanted = [EVAL, RUNTIME, CODE_TYPE, VERSION, SINCE_3_10, SINCE_3_9];
        let symbols = elf.symbols(|name| wanted.contains(&name)).ok()?;
        let symbol = |name: &str| symbols.iter().find(|it| it.name == name);
        Some(Self::read(elf, symbol(EVAL)?, symbol))
    }

    fn read<'a>(
        elf: &ElfFile,
        eval: &Symbol,
        symbol: impl Fn(&str) -> Option<&'a Symbol>,
    ) -> Result<Self, Unknown> {
        let word = |name: &str, offset: u64| {
            let mut bytes = [0; 8];
            let at = elf.offset_of(symbol(name)?.address.checked_add(offset)?)?;
            elf.file().read_exact_at(&mut bytes, at).ok().map(|()| u64::from_le_bytes(bytes))
        };
        let [major, minor, _, release] = match word(VERSION, 0) {
            Some(version) => (version as u32).to_be_bytes(),
            None if symbol(SINCE_3_10).is_some() => [3, 10, 0, u8::MAX],
            None if symbol(SINCE_3_9).is_some() => [3, 9, 0, u8::MAX],
            None => return Err(Unknown("a Python older than 3.9".into())),
        };
        let unknown = |kind: &str| Unknown(format!("{kind}Python {major}.{minor}"));
        let mut version =
            Version::known(minor).filter(|_| major == 3).ok_or_else(|| unknown(""))?;
        if release < RELEASE_CANDIDATE {
            return Err(unknown("an alpha or beta of "));
        }
        let unusual = || Unknown::unusual(minor);
        if minor >= 13 {
            if word(RUNTIME, DEBUG_FREE_THREADED) == Some(1) {
                return Err(unknown("free-threaded "));
            }
            version = version.with_debug_offsets(|at| word(RUNTIME, at)).ok_or_else(unusual)?;
        }
        // Builds that trace references, and forks of CPython, have other fields in their objects.
        if word(CODE_TYPE, TYPE_BASIC_SIZE) != Some(version.offsets.code_bytes.into()) {
            return Err(unusual());
        }
        let runtime = symbol(RUNTIME).ok_or_else(unusual)?.address;
        Ok(Self { version, runtime, eval: elf.function_parts(eval) })
    }

    /// The address of the head of the list of interpreters, in a process that loaded the file at `bias`.
    pub fn interpreters(&self, bias: u64) -> u64 {
        self.runtime.wrapping_add(bias).wrapping_add(self.version.runtime_interpreters.into())
    }

    pub fn layout(&self, bias: u64) -> Layout {
        let mut eval = [[0; 2]; EVAL_RANGES];
        for (range, part) in eval.iter_mut().zip(&self.eval) {
            *range = [part.start, part.end].map(|address| address.wrapping_add(bias));
        }
        Layout {
            eval,
            interpreters: self.interpreters(bias),
            salt: 0,
            offsets: self.version.offsets,
        }
    }
}
