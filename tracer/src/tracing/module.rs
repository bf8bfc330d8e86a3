//! A file of code, read once for all the processes that map it.

use std::collections::HashMap;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use tracer_common::event::file_identity;
use tracer_common::owner::Owner;
use tracer_common::table;

use crate::elf::{ElfFile, Role, Survey};
use crate::model::site::Frame;
use crate::runtimes::Runtime;

pub struct Module {
    pub elf: Arc<ElfFile>,
    /// For naming frames, if the file looks like a plugin that may be overwritten in place.
    pub copy: Option<ElfFile>,
    pub survey: Survey,
    pub runtimes: Vec<Arc<dyn Runtime>>,
    pub owner: Owner,
    /// Tells one build of the file from another.
    pub identity: u64,
    pub base_name: String,
    /// In the mount namespace of the process that first mapped it.
    pub path: PathBuf,
    /// The frames named so far, by the file offset of their return address.
    pub names: Mutex<HashMap<u64, Vec<Arc<Frame>>>>,
    /// Reading its symbols hangs, so nobody should wait for that again.
    pub naming_hangs: AtomicBool,
    /// The unwind rows of its runtime parts, and of all of it.
    pub rows: [Mutex<Weak<Rows>>; 2],
}

/// A table of unwind rows in the kernel.
pub struct Rows {
    pub number: u64,
    /// Takes the table out of the kernel when it is dropped.
    pub _in_kernel: Box<dyn Send + Sync>,
}

/// A file that a process has mapped as code. Stacks can refer to it before it has been read.
pub struct CodeFile {
    pub owner: Owner,
    pub base_name: String,
    pub module: OnceLock<Arc<Module>>,
}

/// A range of file offsets, and what a frame in it says about who owns the memory.
pub type Span = (Range<u64>, Owner, table::Role);

pub fn identity_of(owner: Owner, status: &Metadata) -> u64 {
    let (seconds, nanos) = (status.mtime() as u64, status.mtime_nsec() as u32);
    file_identity(owner, status.ino(), status.size(), seconds, nanos)
}

impl Module {
    /// The build that the process ran. None if that has been overwritten since.
    pub fn original(&self) -> Option<&ElfFile> {
        let status = || self.elf.file().metadata().ok();
        let is_unchanged =
            || status().is_some_and(|it| identity_of(self.owner, &it) == self.identity);
        self.copy.as_ref().or_else(|| is_unchanged().then_some(&*self.elf))
    }

    pub fn has_probes(&self) -> bool {
        !self.survey.probes.is_empty() || self.runtimes.iter().any(|it| it.heap_probes().is_some())
    }

    /// The owner and the role of frames in code with this role.
    pub fn classify(&self, role: Role) -> (Owner, table::Role) {
        match role {
            Role::Owner => (self.owner, table::Role::Owner),
            Role::Runtime => (self.owner, table::Role::Runtime),
            Role::Allocator => (self.owner, table::Role::Allocator),
            Role::ThreadStart => (self.owner, table::Role::ThreadStart),
            Role::Rule(index) => (Owner::rule(index), table::Role::Rule),
        }
    }

    /// Spans that cover `offsets`, in order.
    pub fn spans(&self, offsets: Range<u64>) -> Vec<Span> {
        let mut spans = Vec::new();
        let exceptions = self.survey.spans.iter().cloned();
        for (range, role) in fill_gaps(offsets, exceptions, self.survey.role) {
            let (owner, role) = self.classify(role);
            let runtimes = self.runtimes.iter().filter(|_| role == table::Role::Owner);
            let parts = runtimes.flat_map(|runtime| runtime.mapping_owners(&range));
            let parts = parts.map(|(part, owner)| (part, (owner, table::Role::JvmPart)));
            let filled = fill_gaps(range.clone(), parts, (owner, role));
            spans.extend(filled.into_iter().map(|(range, (owner, role))| (range, owner, role)));
        }
        spans
    }

    /// A process address less the ELF address of the same byte, for code that is mapped at `start`.
    /// `bias` is `start` less its file offset.
    pub fn load_bias(&self, start: u64, bias: u64) -> Option<u64> {
        let offset = start.wrapping_sub(bias);
        let code = self.elf.segments().iter().find(|it| {
            let first_page = it.file_offset - it.file_offset % crate::model::address_space::PAGE;
            it.executable
                && (first_page..it.file_offset.saturating_add(it.file_size)).contains(&offset)
        })?;
        Some(bias.wrapping_add(code.file_offset).wrapping_sub(code.address))
    }
}

/// The sorted `parts`, cut to `whole`, with `rest` wherever none lies.
fn fill_gaps<T: Copy>(
    whole: Range<u64>,
    parts: impl Iterator<Item = (Range<u64>, T)>,
    rest: T,
) -> Vec<(Range<u64>, T)> {
    let (mut filled, mut covered) = (Vec::new(), whole.start);
    for (part, value) in parts {
        let [start, end] = [part.start, part.end].map(|it| it.clamp(covered, whole.end));
        filled.extend([(covered..start, rest), (start..end, value)]);
        covered = end;
    }
    filled.push((covered..whole.end, rest));
    filled.retain(|(range, _)| !range.is_empty());
    filled
}

#[cfg(test)]
mod tests {
    #[test]
    fn parts_are_cut_to_the_whole_and_the_gaps_are_filled() {
        let parts = [(0..12, 'a'), (14..16, 'b'), (16..18, 'c'), (30..40, 'd')];
        assert_eq!(
            super::fill_gaps(10..20, parts.into_iter(), '-'),
            [(10..12, 'a'), (12..14, '-'), (14..16, 'b'), (16..18, 'c'), (18..20, '-')]
        );
    }
}
