//! An open ELF file and its headers.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, ensure};
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;
use object::{LittleEndian as Le, Pod};

pub(super) type Header = FileHeader64<Le>;
pub(super) type SectionHeader = SectionHeader64<Le>;

/// The most that is read of the section names, a note or the dynamic table.
const MAX_SMALL_TABLE: u64 = 1 << 20;
const MAX_SEGMENTS: u16 = 256;
pub(super) const MAX_NAME: usize = 4096;

/// A `PT_LOAD` entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub file_offset: u64,
    pub file_size: u64,
    pub address: u64,
    pub memory_size: u64,
    pub executable: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Section {
    pub name: String,
    pub header: SectionHeader,
}

impl Section {
    pub fn kind(&self) -> u32 {
        self.header.sh_type.get(Le)
    }

    pub fn address(&self) -> u64 {
        self.header.sh_addr.get(Le)
    }

    pub fn offset(&self) -> u64 {
        self.header.sh_offset.get(Le)
    }

    pub fn size(&self) -> u64 {
        self.header.sh_size.get(Le)
    }
}

#[derive(Debug)]
pub struct ElfFile {
    file: File,
    length: u64,
    pub(super) header: Header,
    program_headers: Vec<ProgramHeader64<Le>>,
    segments: Vec<Segment>,
    pub(super) sections: Vec<Section>,
    soname: Option<String>,
    build_id: Option<String>,
}

impl ElfFile {
    pub fn open(file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "not a regular file");
        let header = read_header(&file)?;
        let mut elf = Self {
            file,
            length: metadata.len(),
            header,
            program_headers: Vec::new(),
            segments: Vec::new(),
            sections: Vec::new(),
            soname: None,
            build_id: None,
        };
        let count = header.e_phnum.get(Le);
        ensure!(count <= MAX_SEGMENTS, "{count} program headers; the limit is {MAX_SEGMENTS}");
        elf.program_headers = elf
            .read_array(header.e_phoff.get(Le), count.into())
            .context("damaged program headers")?;
        elf.segments = elf.program_headers(elf::PT_LOAD).map(segment).collect::<Result<_>>()?;
        // A program runs without any of these, so damage to them must not hide its segments.
        elf.sections = elf.read_sections().unwrap_or_default();
        elf.soname = elf.read_soname();
        elf.build_id = elf.read_build_id();
        Ok(elf)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn soname(&self) -> Option<&str> {
        self.soname.as_deref()
    }

    /// In lower-case hexadecimal.
    pub fn build_id(&self) -> Option<&str> {
        self.build_id.as_deref()
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Where the file keeps the byte that is loaded at an ELF address.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segment_at(address).map(|it| address - it.address + it.file_offset)
    }

    /// The ELF address at which a byte of the file is loaded.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let holds =
            |it: &&Segment| (it.file_offset..it.file_offset + it.file_size).contains(&offset);
        self.segments.iter().find(holds).map(|it| offset - it.file_offset + it.address)
    }

    pub(super) fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|it| it.addresses().contains(&address))
    }

    pub(super) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|it| it.name == name && it.kind() != elf::SHT_NOBITS)
    }

    pub(super) fn program_headers(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        self.program_headers.iter().filter(move |it| it.p_type.get(Le) == kind)
    }

    /// Callers bound `size`; the length of the file is no bound, as it may be sparse.
    pub(super) fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        ensure!(offset.saturating_add(size) <= self.length, "the file is truncated");
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).context("the file is truncated")?;
        Ok(bytes)
    }

    pub(super) fn read_array<T: Pod>(&self, offset: u64, count: u64) -> Result<Vec<T>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let bytes = self.read(offset, count * size_of::<T>() as u64)?;
        let items = object::slice_from_all_bytes(&bytes).map_err(|()| anyhow!("misaligned"))?;
        Ok(items.to_vec())
    }

    pub(super) fn read_string(&self, offset: u64) -> Option<String> {
        let size = self.length.checked_sub(offset)?.min(MAX_NAME as u64);
        string_at(&self.read(offset, size).ok()?, 0).map(str::to_owned)
    }

    fn read_sections(&self) -> Option<Vec<Section>> {
        let (offset, count) = (self.header.e_shoff.get(Le), self.header.e_shnum.get(Le));
        let headers: Vec<SectionHeader> = self.read_array(offset, count.into()).ok()?;
        let names = headers.get(usize::from(self.header.e_shstrndx.get(Le)))?;
        let size = names.sh_size.get(Le).min(MAX_SMALL_TABLE);
        let names = self.read(names.sh_offset.get(Le), size).ok()?;
        let named = |header: SectionHeader| {
            let name = string_at(&names, header.sh_name.get(Le) as usize);
            Section { name: name.filter(|it| it.len() <= 64).unwrap_or("").to_owned(), header }
        };
        Some(headers.into_iter().map(named).collect())
    }

    fn read_soname(&self) -> Option<String> {
        let dynamic = self.program_headers(elf::PT_DYNAMIC).next()?;
        let count = dynamic.p_filesz.get(Le).min(MAX_SMALL_TABLE) / size_of::<Dyn64<Le>>() as u64;
        let entries: Vec<Dyn64<Le>> = self.read_array(dynamic.p_offset.get(Le), count).ok()?;
        let value = |tag| {
            let mut live = entries.iter().take_while(|it| it.d_tag.get(Le) != elf::DT_NULL);
            live.find(|it| it.d_tag.get(Le) == tag).map(|it| it.d_val.get(Le))
        };
        let address = value(elf::DT_STRTAB)?.checked_add(value(elf::DT_SONAME)?)?;
        self.read_string(self.offset_of(address)?).filter(|name| !name.is_empty())
    }

    fn read_build_id(&self) -> Option<String> {
        let section = self.section(".note.gnu.build-id").map(|it| (it.offset(), it.size(), 4));
        let segments = self
            .program_headers(elf::PT_NOTE)
            .map(|it| (it.p_offset.get(Le), it.p_filesz.get(Le), it.p_align.get(Le)));
        section.into_iter().chain(segments).find_map(|(offset, size, align)| {
            let bytes = self.read(offset, size.min(MAX_SMALL_TABLE)).ok()?;
            let mut notes = NoteIterator::<Header>::new(Le, align, &bytes).ok()?;
            loop {
                let note = notes.next().ok()??;
                if note.name() == elf::ELF_NOTE_GNU && note.n_type(Le) == elf::NT_GNU_BUILD_ID {
                    return (2..=64).contains(&note.desc().len()).then(|| hex(note.desc()));
                }
            }
        })
    }
}

impl Segment {
    /// The addresses whose bytes come from the file.
    pub(super) fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.file_size
    }
}

fn read_header(file: &File) -> Result<Header> {
    let mut words = [0u64; 8];
    let bytes = object::bytes_of_slice_mut(&mut words);
    let whole = file.read_exact_at(bytes, 0).is_ok();
    ensure!(whole && bytes.starts_with(&elf::ELFMAG), "not an ELF file");
    let (header, _) = object::from_bytes::<Header>(bytes).map_err(|()| anyhow!("misaligned"))?;
    ensure!(
        header.e_ident.class == elf::ELFCLASS64,
        "a 32-bit ELF file; only x86-64 programs can be traced"
    );
    ensure!(
        header.e_ident.data == elf::ELFDATA2LSB && header.e_machine.get(Le) == elf::EM_X86_64,
        "an ELF file for another processor; only x86-64 programs can be traced"
    );
    Ok(*header)
}

fn segment(header: &ProgramHeader64<Le>) -> Result<Segment> {
    let segment = Segment {
        file_offset: header.p_offset.get(Le),
        file_size: header.p_filesz.get(Le),
        address: header.p_vaddr.get(Le),
        memory_size: header.p_memsz.get(Le),
        executable: header.p_flags.get(Le) & elf::PF_X != 0,
    };
    // With this, sums of a segment's figures cannot overflow.
    let bits = segment.file_offset | segment.file_size | segment.address | segment.memory_size;
    ensure!(bits >> 56 == 0, "a segment lies outside the address space");
    Ok(segment)
}

pub(super) fn string_at(table: &[u8], start: usize) -> Option<&str> {
    let rest = table.get(start..)?;
    let end = memchr::memchr(0, &rest[..rest.len().min(MAX_NAME)])?;
    str::from_utf8(&rest[..end]).ok()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
