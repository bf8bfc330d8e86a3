//! Copies a file's symbols and debug information into memory of our own.
//!
//! blazesym maps what it reads, follows the paths that it finds there and inflates without limit.
//! The copy cannot be truncated under it, holds no path of the target's and is already inflated.

mod reservation;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use object::LittleEndian as Le;
use object::elf::{self, CompressionHeader64};

use self::reservation::Reservation;
use crate::elf::file::{ElfFile, Section};

/// The most that is copied of one file and its supplement together.
pub const MAX_BYTES: u64 = 384 << 20;

const DWARF: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];
const SYMBOLS: [&str; 5] = [".symtab", ".strtab", ".dynsym", ".dynstr", ".note.gnu.build-id"];

pub struct Extract {
    file: File,
    _supplement: Option<File>,
    _reservation: Reservation,
}

pub fn memory_file() -> Result<File> {
    Ok(memfd_create("nmt-trace-symbols", MFdFlags::MFD_CLOEXEC)?.into())
}

impl Extract {
    pub fn symbols(elf: &ElfFile) -> Result<Self> {
        let _reservation = Reservation::of(size(elf, &SYMBOLS), MAX_BYTES)?;
        Ok(Self { file: copy(elf, &SYMBOLS, None)?, _supplement: None, _reservation })
    }

    /// `supplement` is the file into which `dwz` moved what several files share.
    pub fn dwarf(elf: &ElfFile, supplement: Option<&ElfFile>) -> Result<Self> {
        let wanted = [&SYMBOLS[..], &DWARF].concat();
        let sizes = supplement.into_iter().chain([elf]).map(|it| size(it, &wanted));
        let _reservation = Reservation::of(sizes.fold(0, u64::saturating_add), MAX_BYTES)?;
        let extract = supplement.map(|it| copy(it, &wanted, None)).transpose()?;
        let link = extract.as_ref().zip(supplement.and_then(ElfFile::build_id)).map(|(it, id)| {
            let mut link = path_of(it).into_os_string().into_encoded_bytes();
            link.push(0);
            link.extend(
                (0..id.len()).step_by(2).flat_map(|at| u8::from_str_radix(&id[at..at + 2], 16)),
            );
            link
        });
        let file = copy(elf, &wanted, link.as_deref())?;
        Ok(Self { file, _supplement: extract, _reservation })
    }

    pub fn path(&self) -> PathBuf {
        path_of(&self.file)
    }
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn is_wanted(section: &Section, wanted: &[&str]) -> bool {
    wanted.contains(&&*section.name) && section.kind() != elf::SHT_NOBITS
}

fn compression(elf: &ElfFile, section: &Section) -> Result<Option<CompressionHeader64<Le>>> {
    let compressed = section.header.sh_flags.get(Le) & u64::from(elf::SHF_COMPRESSED) != 0;
    compressed.then(|| Ok(elf.read_array(section.offset(), 1)?[0])).transpose()
}

/// The size of the `wanted` sections once they are inflated.
fn size(elf: &ElfFile, wanted: &[&str]) -> u64 {
    let inflated = |section: &Section| match compression(elf, section) {
        Ok(Some(header)) => header.ch_size.get(Le),
        _ => section.size(),
    };
    let sections = elf.sections.iter().filter(|it| is_wanted(it, wanted));
    sections.map(inflated).fold(0, u64::saturating_add)
}

/// Sections keep their indices; those not `wanted` become nameless and empty.
fn copy(elf: &ElfFile, wanted: &[&str], link: Option<&[u8]>) -> Result<File> {
    let mut file = memory_file()?;
    let mut header = elf.header;
    file.write_all(object::bytes_of(&header))?;
    let mut names = vec![0];
    let mut sections = Vec::new();
    for section in &elf.sections {
        let mut entry = section.header;
        let start = align(&mut file)?;
        match link.filter(|_| section.name == ".gnu_debugaltlink") {
            Some(link) => file.write_all(link)?,
            None if is_wanted(section, wanted) => {
                copy_section(elf, section, &mut file, MAX_BYTES.saturating_sub(start))?;
            }
            None => {}
        }
        let size = file.stream_position()? - start;
        entry.sh_name.set(Le, if size == 0 { 0 } else { names.len() as u32 });
        entry.sh_flags.set(Le, entry.sh_flags.get(Le) & !u64::from(elf::SHF_COMPRESSED));
        entry.sh_offset.set(Le, start);
        entry.sh_size.set(Le, size);
        if size == 0 {
            entry.sh_type.set(Le, elf::SHT_NULL);
        } else {
            names.extend(section.name.bytes().chain([0]));
        }
        sections.push(entry);
    }
    // The names are ours too: the file's own may have changed since they were checked.
    let mut table = *sections.first().context("no sections")?;
    table.sh_type.set(Le, elf::SHT_STRTAB);
    table.sh_offset.set(Le, align(&mut file)?);
    table.sh_size.set(Le, names.len() as u64);
    file.write_all(&names)?;
    header.e_shstrndx.set(Le, sections.len().try_into()?);
    sections.push(table);
    header.e_shnum.set(Le, sections.len().try_into()?);
    header.e_shoff.set(Le, align(&mut file)?);
    header.e_phnum.set(Le, 0);
    header.e_phoff.set(Le, 0);
    file.write_all(object::bytes_of_slice(&sections))?;
    file.write_all_at(object::bytes_of(&header), 0)?;
    Ok(file)
}

fn align(file: &mut File) -> io::Result<u64> {
    let position = file.stream_position()?.next_multiple_of(8);
    file.seek(io::SeekFrom::Start(position))
}

fn copy_section(elf: &ElfFile, section: &Section, to: &mut File, room: u64) -> Result<()> {
    let mut bytes = Bytes::of(elf, section);
    let mut size = section.size();
    let mut source: Box<dyn Read> = match compression(elf, section)? {
        None => Box::new(bytes),
        Some(header) => {
            ensure!(header.ch_type.get(Le) == elf::ELFCOMPRESS_ZLIB, "not compressed with zlib");
            size = header.ch_size.get(Le);
            bytes.read_exact(&mut [0; size_of::<CompressionHeader64<Le>>()])?;
            Box::new(flate2::read::ZlibDecoder::new(bytes))
        }
    };
    ensure!(
        size <= room && section.size() <= room,
        "over {} MB of debug information",
        MAX_BYTES >> 20
    );
    let mut to = io::BufWriter::with_capacity(128 << 10, to);
    ensure!(io::copy(&mut source.by_ref().take(size), &mut to)? == size, "the file is truncated");
    Ok(to.flush()?)
}

/// Reads a part of a file without moving its position, which other threads share.
pub struct Bytes<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub left: u64,
}

impl<'a> Bytes<'a> {
    pub fn of(elf: &'a ElfFile, section: &Section) -> Self {
        Self { file: elf.file(), offset: section.offset(), left: section.size().min(MAX_BYTES) }
    }
}

impl Read for Bytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.left as usize);
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        self.left -= count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_its_supplement_share_one_limit_and_nothing_is_copied_past_it() {
        let mut elf = ElfFile::open(File::open("/bin/sh").unwrap()).unwrap();
        let mut section = elf.section(".text").unwrap().clone();
        section.name = ".debug_info".into();
        section.header.sh_size.set(Le, 200 << 20);
        elf.sections.push(section);
        let refusal = |supplement| Extract::dwarf(&elf, supplement).err().unwrap().to_string();
        assert_eq!(refusal(None), "the file is truncated");
        assert!(refusal(Some(&elf)).contains("the limit is 384 MB"));
    }
}
