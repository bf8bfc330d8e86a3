//! The files of code that traced processes map. Each is read once, and kept open while one needs it.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tracer_common::owner::{FileName, Owner};
use tracer_common::table::{Code, row_word};

use super::module::{Module, Rows, identity_of};
use crate::bpf::Kernel;
use crate::elf::{self, ElfFile, Role, Rules};
use crate::process::{Mapping, View};
use crate::runtimes;

const RECENTLY_WRITTEN: Duration = Duration::from_secs(600);
const LARGEST_COPY: u64 = 2 << 20;
const MOST_COPIES: usize = 16;

#[derive(Default)]
pub struct Modules {
    /// By device and identity. Closing a file can hang, so this holds the last reference to each.
    known: Mutex<HashMap<(u64, u64), Arc<Module>>>,
}

impl Modules {
    /// None if the mapping is no ELF file, as with generated code.
    pub fn of(
        &self,
        view: View,
        mapping: &Mapping,
        rules: &Rules,
    ) -> io::Result<Option<Arc<Module>>> {
        // What is checked is what is opened, whatever is mapped there by then.
        let handle = view.mapped_handle(mapping)?;
        let status = handle.metadata()?;
        let owner = Owner::file(&FileName::new(mapping.base_name()));
        let identity = identity_of(owner, &status);
        let key = (status.dev(), identity);
        if let Some(module) = self.known.lock().unwrap().get(&key) {
            return Ok(Some(module.clone()));
        }
        let Some(elf) = View::open_regular(&handle)?.map(read_elf).transpose()?.flatten() else {
            return Ok(None);
        };
        let base_name = String::from_utf8_lossy(mapping.base_name()).into_owned();
        let mut survey = elf::survey(&elf, &base_name, rules);
        let runtimes = runtimes::recognise(&elf, &mut survey);
        let (probes, allocator) = (survey.probes.len(), &survey.allocator);
        log::debug!("{base_name:?}: {probes} probes, allocator {allocator:?}");
        // An event gives only the file's base name, and its debug files are found by its path.
        let path = match mapping.is_file() {
            true => mapping.path().into(),
            false => View::path_of(&handle)?,
        };
        let module = Arc::new(Module {
            copy: self.has_room_to_copy(mapping, &status).then(|| copy(&elf).ok()).flatten(),
            elf: Arc::new(elf),
            survey,
            runtimes,
            owner,
            identity,
            base_name,
            path,
            names: Mutex::default(),
            naming_hangs: false.into(),
            rows: Default::default(),
        });
        let first = self.known.lock().unwrap().entry(key).or_insert_with(|| module.clone()).clone();
        Ok(Some(first))
    }

    /// A small file that is loaded soon after it was written may well be written again.
    fn has_room_to_copy(&self, mapping: &Mapping, status: &Metadata) -> bool {
        let age = status.modified().ok().and_then(|at| at.elapsed().ok());
        let is_loaded_now = !mapping.is_file();
        let copies = || self.known.lock().unwrap().values().filter(|it| it.copy.is_some()).count();
        is_loaded_now
            && status.len() <= LARGEST_COPY
            && age.is_none_or(|age| age < RECENTLY_WRITTEN)
            && copies() < MOST_COPIES
    }

    /// Forgets the files that nothing refers to. They are closed when the result is dropped.
    pub fn take_unused(&self) -> Vec<Arc<Module>> {
        let mut known = self.known.lock().unwrap();
        known.extract_if(|_, module| Arc::strong_count(module) == 1).map(|it| it.1).collect()
    }
}

/// None if it is no ELF file; an error if it cannot be read at all.
fn read_elf(file: File) -> io::Result<Option<ElfFile>> {
    std::os::unix::fs::FileExt::read_at(&file, &mut [0], 0)?;
    Ok(ElfFile::open(file).ok())
}

fn copy(elf: &ElfFile) -> Result<ElfFile> {
    let mut copy = elf::memory_file()?;
    io::copy(&mut elf.file().take(LARGEST_COPY), &mut copy)?;
    ElfFile::open(copy)
}

/// The rows to walk `whole` stacks with, or only as far as the owner; None if that takes none.
pub fn rows(kernel: &Arc<Kernel>, module: &Module, whole: bool) -> Result<Option<Arc<Rows>>> {
    let survey = &module.survey;
    let whole = whole || !matches!(survey.role, Role::Owner | Role::Rule(_));
    if !whole && survey.spans.is_empty() {
        return Ok(None);
    }
    let shared = &module.rows[usize::from(whole)];
    if let Some(rows) = shared.lock().unwrap().upgrade() {
        return Ok(Some(rows));
    }
    let rows = if whole {
        elf::unwind_rows(&module.elf)?
    } else {
        let spans = Vec::from_iter(survey.spans.iter().map(|(span, _)| span.clone()));
        elf::unwind_rows_within(&module.elf, &spans)?
    };
    let table = kernel.tables.publish(rows.into_iter().map(|row| [row_word(row)]))?;
    let number = table.number();
    // A file whose code all has one role needs no layout: the kernel side can use its rows at once.
    let is_uniform = survey.spans.is_empty() && module.runtimes.is_empty();
    let (owner, role) = module.classify(survey.role);
    let listing =
        is_uniform.then(|| KnownFile::list(kernel, module, Code::new(owner, role, number)));
    let rows = Arc::new(Rows { number, _in_kernel: Box::new((listing, table)) });
    *shared.lock().unwrap() = Arc::downgrade(&rows);
    Ok(Some(rows))
}

/// An entry in the kernel's list of files whose rows it has.
struct KnownFile(Arc<Kernel>, u64);

impl KnownFile {
    fn list(kernel: &Arc<Kernel>, module: &Module, code: Code) -> Self {
        // If the list is full, the file's first stacks are cut off as a new file's are.
        let _ = kernel.known_files.insert(module.identity, &code.0);
        Self(kernel.clone(), module.identity)
    }
}

impl Drop for KnownFile {
    fn drop(&mut self) {
        self.0.known_files.remove(self.1);
    }
}
