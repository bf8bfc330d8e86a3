//! The files of code that traced processes map. Each is read once, and kept open while one needs it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use tracer_common::owner::{FileName, Owner};
use tracer_common::table::row_word;

use crate::bpf::{Table, Tables};
use crate::elf::{self, ElfFile, Role, Rules, Survey};
use crate::hotspot;
use crate::model::site::Frame;
use crate::process::{Mapping, View};

/// Device, inode, and the time of the last change.
type Identity = (u64, u64, i64, i64);

pub struct Module {
    pub elf: ElfFile,
    pub survey: Survey,
    /// Only HotSpot's libjvm has one.
    pub jvm: Option<Arc<hotspot::Library>>,
    pub owner: Owner,
    pub base_name: String,
    /// In the mount namespace of the process that first mapped it.
    pub path: PathBuf,
    /// The frames named so far, by the file offset of their return address.
    pub names: Mutex<HashMap<u64, Vec<Arc<Frame>>>>,
    /// The unwind rows of its runtime parts, and of all of it.
    rows: [Mutex<Weak<Table>>; 2],
}

#[derive(Default)]
pub struct Modules {
    known: HashMap<(Identity, Owner), Weak<Module>>,
}

impl Modules {
    /// None if the mapping is no ELF file, as with generated code.
    pub fn of(
        &mut self,
        view: View,
        mapping: &Mapping,
        rules: &Rules,
    ) -> io::Result<Option<Arc<Module>>> {
        let path = view.mapped_file(mapping);
        let metadata = fs::metadata(&path)?;
        let owner = Owner::file(&FileName::new(mapping.base_name()));
        let key =
            ((metadata.dev(), metadata.ino(), metadata.mtime(), metadata.mtime_nsec()), owner);
        if let Some(module) = self.known.get(&key).and_then(Weak::upgrade) {
            return Ok(Some(module));
        }
        // Opening a device can have effects.
        if !metadata.is_file() {
            return Ok(None);
        }
        let Ok(elf) = ElfFile::open(File::open(path)?) else { return Ok(None) };
        let base_name = String::from_utf8_lossy(mapping.base_name()).into_owned();
        let mut survey = elf::survey(&elf, &base_name, rules);
        let jvm = (survey.category == hotspot::SONAME).then(|| hotspot::Library::read(&elf));
        let jvm = jvm.transpose().unwrap_or_else(|error| {
            survey.notices.push(format!("{base_name} is not read as a JVM: {error:#}."));
            None
        });
        let jvm = jvm.flatten().map(Arc::new);
        log::debug!(
            "{base_name:?}: {} probes, allocator {:?}",
            survey.probes.len(),
            survey.allocator
        );
        let (path, names, rows) = (mapping.path().into(), Mutex::default(), Default::default());
        let module = Arc::new(Module { elf, survey, jvm, owner, base_name, path, names, rows });
        self.known.retain(|_, module| module.strong_count() != 0);
        self.known.insert(key, Arc::downgrade(&module));
        Ok(Some(module))
    }
}

impl Module {
    /// The rows to walk `whole` stacks with, or only as far as the owner; None if that takes none.
    pub fn rows(&self, tables: &Arc<Tables>, whole: bool) -> Result<Option<Arc<Table>>> {
        let whole = whole || !matches!(self.survey.role, Role::Owner | Role::Rule(_));
        if !whole && self.survey.spans.is_empty() {
            return Ok(None);
        }
        let mut shared = self.rows[usize::from(whole)].lock().unwrap();
        if let Some(table) = shared.upgrade() {
            return Ok(Some(table));
        }
        let rows = if whole {
            elf::unwind_rows(&self.elf)?
        } else {
            let spans = Vec::from_iter(self.survey.spans.iter().map(|(span, _)| span.clone()));
            elf::unwind_rows_within(&self.elf, &spans)?
        };
        let table = Arc::new(tables.publish(rows.into_iter().map(|row| [row_word(row)]))?);
        *shared = Arc::downgrade(&table);
        Ok(Some(table))
    }
}
