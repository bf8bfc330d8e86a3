//! The files that a program has mapped as code, and how far each has been read.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use tracer_common::owner::{FileName, Owner};

use crate::process::Mapping;
use crate::tracing::jobs::{Failure, FileId, FileSource, Job, Loaded};
use crate::tracing::module::{CodeFile, Module};
use crate::tracing::state::step::Step;

/// How many unmapped files are remembered, for a plugin that comes back.
const UNMAPPED_KEPT: usize = 32;

#[derive(Clone, Default)]
pub struct Files {
    entries: BTreeMap<FileId, Entry>,
    next_id: FileId,
    /// The kind of rows that were last asked for. None while some entry needs a look.
    advanced_for: Option<bool>,
    loading: usize,
}

#[derive(Clone)]
struct Entry {
    file: Arc<CodeFile>,
    /// Unknown for a file that was found in /proc, until it has been read.
    identity: Option<u64>,
    /// Where it can be opened.
    mapping: Mapping,
    progress: Progress,
    loaded: Option<Loaded>,
    /// Whether the rows last asked for were for whole stacks.
    whole: bool,
    /// A try at reading it has failed, after which nobody waited for it.
    has_failed: bool,
}

#[derive(Clone, PartialEq, Eq)]
enum Progress {
    Wanted,
    Loading,
    /// It was mapped elsewhere while it was being opened at its old place.
    LoadingMoved,
    Read,
    /// It is no ELF file, so what runs in it was generated.
    Generated,
    Failed(Failure),
}

fn owner_of(mapping: &Mapping) -> Owner {
    Owner::file(&FileName::new(mapping.base_name()))
}

impl Files {
    pub fn for_child(&self) -> Self {
        let mut files = Self { advanced_for: None, loading: 0, ..self.clone() };
        for entry in files.entries.values_mut() {
            if entry.is_loading() || entry.progress == Progress::Failed(Failure::Stalled) {
                entry.progress = Progress::Wanted;
            }
        }
        files
    }

    pub fn find_or_add(&mut self, mapping: Mapping, identity: Option<u64>) -> FileId {
        self.advanced_for = None;
        let mut entries = self.entries.iter_mut().filter(|_| identity.is_some());
        if let Some((&id, entry)) = entries.find(|(_, it)| it.identity == identity) {
            entry.mapping = mapping;
            match entry.progress {
                Progress::Failed(Failure::Gone) => entry.progress = Progress::Wanted,
                Progress::Loading => entry.progress = Progress::LoadingMoved,
                _ => {}
            }
            return id;
        }
        let base_name = String::from_utf8_lossy(mapping.base_name()).into_owned();
        let file = CodeFile { owner: owner_of(&mapping), base_name, module: OnceLock::new() };
        let (file, progress) = (Arc::new(file), Progress::Wanted);
        self.next_id += 1;
        let entry = Entry {
            file,
            identity,
            mapping,
            progress,
            loaded: None,
            whole: false,
            has_failed: false,
        };
        self.entries.insert(self.next_id, entry);
        self.next_id
    }

    /// Whether `mapping` is of this file, as far as /proc can tell.
    pub fn is_of(&self, id: FileId, mapping: &Mapping) -> bool {
        let entry = &self.entries[&id];
        match entry.mapping.inode {
            0 => entry.file.owner == owner_of(mapping),
            inode => inode == mapping.inode,
        }
    }

    /// /proc shows the file at `mapping`, which may not be the range that its event gave.
    /// If `may_be_new`, it is opened again; what is known of it stands meanwhile.
    pub fn on_seen(&mut self, id: FileId, mapping: &Mapping, may_be_new: bool) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let has_moved = entry.mapping.range != mapping.range;
        match entry.progress {
            Progress::Failed(Failure::Gone) if has_moved => {
                (entry.progress, self.advanced_for) = (Progress::Wanted, None);
            }
            Progress::Failed(Failure::Gone) | Progress::Read if may_be_new => {
                (entry.progress, self.advanced_for) = (Progress::Wanted, None);
            }
            Progress::Loading if has_moved || may_be_new => entry.progress = Progress::LoadingMoved,
            _ => {}
        }
        entry.mapping = mapping.clone();
    }

    pub fn on_loaded(&mut self, id: FileId, loaded: Option<Loaded>) -> Option<Arc<Module>> {
        let entry = self.finish(id)?;
        let Some(loaded) = loaded else {
            entry.progress = Progress::Generated;
            return None;
        };
        let module = loaded.module.clone();
        if entry.identity.is_some_and(|it| it != module.identity) {
            // Another build has taken its place. Stacks from before must not get that one's names.
            let CodeFile { owner, base_name, .. } = &*entry.file;
            let (owner, base_name) = (*owner, base_name.clone());
            entry.file = Arc::new(CodeFile { owner, base_name, module: OnceLock::new() });
        }
        entry.file.module.get_or_init(|| module.clone());
        entry.identity = Some(module.identity);
        (entry.progress, entry.loaded) = (Progress::Read, Some(loaded));
        Some(module)
    }

    /// Returns whether the file may still be mapped, in a range that only /proc knows.
    pub fn on_not_loaded(&mut self, id: FileId, failure: Failure) -> bool {
        let Some(entry) = self.finish(id) else { return false };
        entry.has_failed = true;
        let is_gone = failure == Failure::Gone;
        let tries_again = is_gone && entry.progress == Progress::LoadingMoved;
        entry.progress = if tries_again { Progress::Wanted } else { Progress::Failed(failure) };
        is_gone && !tries_again
    }

    pub fn has_work(&self, whole: bool) -> bool {
        self.advanced_for != Some(whole)
    }

    pub fn are_loading(&self) -> bool {
        self.loading != 0
    }

    /// Starts the loading of those files `in_use` that need it, and forgets old ones that are not.
    pub fn advance(&mut self, step: &mut Step, in_use: &HashSet<FileId>, whole: bool) {
        self.advanced_for = Some(whole);
        let mut unmapped = 0;
        let mut forgotten = Vec::new();
        for (&id, entry) in self.entries.iter_mut().rev().filter(|(_, it)| !it.is_loading()) {
            let has_wrong_rows = entry.progress == Progress::Read && entry.whole != whole;
            if !in_use.contains(&id) {
                unmapped += 1;
                let is_awaited = entry.progress == Progress::Failed(Failure::Stalled);
                if (unmapped > UNMAPPED_KEPT || has_wrong_rows) && !is_awaited {
                    forgotten.push(id);
                }
            } else if has_wrong_rows || entry.progress == Progress::Wanted {
                let source = match &entry.loaded {
                    Some(loaded) if has_wrong_rows => FileSource::Read(loaded.module.clone()),
                    _ => FileSource::Mapped(entry.mapping.clone()),
                };
                (entry.progress, entry.whole) = (Progress::Loading, whole);
                self.loading += 1;
                step.start(Job::LoadFile { id, source, whole });
            }
        }
        forgotten.iter().for_each(|id| drop(self.entries.remove(id)));
    }

    pub fn code_file(&self, id: FileId) -> &Arc<CodeFile> {
        &self.entries[&id].file
    }

    pub fn loaded(&self, id: FileId) -> Option<&Loaded> {
        self.entries[&id].loaded.as_ref()
    }

    pub fn is_overdue(&self, id: FileId) -> bool {
        self.entries.get(&id).is_some_and(|it| it.has_failed && it.loaded.is_none())
    }

    pub fn is_generated(&self, id: FileId) -> bool {
        self.entries[&id].progress == Progress::Generated
    }

    pub fn unread(&self) -> impl Iterator<Item = String> {
        self.entries.values().filter_map(|entry| {
            let name = &entry.file.base_name;
            match &entry.progress {
                Progress::Failed(Failure::Gone) => None,
                Progress::Failed(failure) if entry.loaded.is_none() => Some(format!(
                    "{name} cannot be read ({failure}), so its frames have no names, and an allocator in it would not be traced."
                )),
                _ => None,
            }
        })
    }

    fn finish(&mut self, id: FileId) -> Option<&mut Entry> {
        self.advanced_for = None;
        let entry = self.entries.get_mut(&id)?;
        self.loading -= usize::from(entry.is_loading());
        Some(entry)
    }
}

impl Entry {
    fn is_loading(&self) -> bool {
        matches!(self.progress, Progress::Loading | Progress::LoadingMoved)
    }
}
