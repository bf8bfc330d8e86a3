//! What the census of one heap is given.

use super::budget::Budget;
use super::read::{Memory, PAGE};
use crate::elf::ElfFile;
use crate::process::maps::Mapping;
use crate::process::target::View;

/// A process while its census is taken. It needs no tracing, and nothing here changes the process.
#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub view: View,
    /// In address order, with their resident sizes.
    pub mappings: &'a [Mapping],
    /// Each read costs two system calls: put a `PageCache` in front for small ones.
    pub memory: &'a dyn Memory,
    pub budget: &'a Budget,
}

/// A program or library in a process.
pub struct LoadedFile {
    pub elf: ElfFile,
    /// A process address less the ELF address of the same byte.
    pub bias: u64,
}

impl<'a> Inspection<'a> {
    /// One executable mapping of each program and library.
    pub fn code(&self) -> impl Iterator<Item = &'a Mapping> + use<'a> {
        let mut seen = std::collections::HashSet::new();
        let code = self.mappings.iter().filter(|it| it.executable && it.is_file() && !it.shared);
        code.filter(move |it| seen.insert((it.inode, &it.name)))
    }

    /// The executable mapping of the main program.
    pub fn program(&self) -> Option<&'a Mapping> {
        let inode = std::os::unix::fs::MetadataExt::ino(&self.view.path("exe").metadata().ok()?);
        self.code().find(|it| it.inode == inode).or_else(|| self.code().next())
    }

    /// The file behind one of [`Self::code`].
    pub fn open(&self, code: &Mapping) -> Option<LoadedFile> {
        let elf = ElfFile::open(self.view.open_mapped(code)?).ok()?;
        let segment = elf.segments().iter().find(|it| {
            let in_file = it.file_offset / PAGE * PAGE..it.file_offset + it.file_size;
            it.executable && in_file.contains(&code.file_offset)
        })?;
        let address = (segment.address + code.file_offset).wrapping_sub(segment.file_offset);
        Some(LoadedFile { bias: code.range.start.wrapping_sub(address), elf })
    }
}
