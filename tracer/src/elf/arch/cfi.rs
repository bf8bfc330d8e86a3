//! A file's `.eh_frame`, indexed by address.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, LittleEndian, UnwindContext,
    UnwindSection,
};
use object::LittleEndian as Le;
use tracer_common::unwind::{Kind, Rule};

use super::dwarf::{Frames, rule_of};
use crate::elf::file::ElfFile;

const MAX_BYTES: u64 = 64 << 20;
/// A CIE runs again for each of its functions, so a long one would make the work quadratic.
const MAX_CIE_BYTES: usize = 256;

/// The code that one FDE describes: a function, or a part that the compiler split off.
pub struct Function {
    pub addresses: Range<u64>,
    entry: usize,
}

#[derive(Default)]
pub struct Cfi {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// Sorted and disjoint.
    pub functions: Vec<Function>,
    /// Some entries could not be read, so code without one may still have no frame pointer.
    pub damaged: bool,
}

impl Cfi {
    pub fn read(elf: &ElfFile) -> Result<Self> {
        let Some((address, offset, size)) = locate(elf) else { return Ok(Self::default()) };
        ensure!(size <= MAX_BYTES, "over {} MB of unwind data", MAX_BYTES >> 20);
        let mut cfi = Self {
            bytes: elf.read(offset, size).context("unreadable unwind data")?,
            bases: BaseAddresses::default().set_eh_frame(address),
            ..Self::default()
        };
        (cfi.functions, cfi.damaged) = cfi.index(elf);
        ensure!(!cfi.damaged || !cfi.functions.is_empty(), "the unwind data is damaged");
        Ok(cfi)
    }

    fn frames(&self) -> Frames<'_> {
        EhFrame::new(&self.bytes, LittleEndian)
    }

    fn index(&self, elf: &ElfFile) -> (Vec<Function>, bool) {
        let frames = self.frames();
        let mut entries = frames.entries(&self.bases);
        let (mut functions, mut damaged) = (Vec::new(), false);
        let short_cie = |at: EhFrameOffset| {
            let length = self.bytes.get(at.0..).and_then(|it| it.first_chunk());
            length.is_some_and(|&it| u32::from_le_bytes(it) as usize <= MAX_CIE_BYTES)
        };
        loop {
            let partial = match entries.next() {
                Ok(Some(CieOrFde::Fde(partial))) => partial,
                Ok(Some(CieOrFde::Cie(_))) => continue,
                end => {
                    damaged |= end.is_err();
                    break;
                }
            };
            let fde =
                short_cie(partial.cie_offset()).then(|| partial.parse(Frames::cie_from_offset));
            let Some(Ok(fde)) = fde else {
                damaged = true;
                continue;
            };
            let addresses = fde.initial_address()..fde.end_address();
            // Linkers leave entries for code that they discarded.
            let segment = elf.segment_at(addresses.start).filter(|it| it.executable);
            if !addresses.is_empty()
                && segment.is_some_and(|it| addresses.end <= it.addresses().end)
            {
                functions.push(Function { addresses, entry: fde.offset() });
            }
        }
        functions.sort_unstable_by_key(|it| it.addresses.start);
        functions.dedup_by(|next, kept| next.addresses.start < kept.addresses.end);
        (functions, damaged)
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let index = self.functions.partition_point(|it| it.addresses.end <= address);
        self.functions.get(index).filter(|it| it.addresses.contains(&address))
    }

    /// Passes each address where the rule changes to `emit`, in order.
    pub fn rules(
        &self,
        function: &Function,
        context: &mut UnwindContext<usize>,
        emit: &mut dyn FnMut(u64, Rule),
    ) {
        let frames = self.frames();
        let mut reached = function.addresses.start;
        let mut run = || -> gimli::Result<()> {
            let entry = EhFrameOffset(function.entry);
            let fde = frames.fde_from_offset(&self.bases, entry, Frames::cie_from_offset)?;
            if fde.is_signal_trampoline() {
                emit(reached, Rule::plain(Kind::Signal));
                return Ok(());
            }
            let mut rows = fde.rows(&frames, &self.bases, context)?;
            while let Some(row) = rows.next_row()? {
                if reached < row.end_address().min(function.addresses.end) {
                    emit(reached, rule_of(row, &frames));
                    reached = row.end_address();
                }
            }
            Ok(())
        };
        if run().is_err() && reached < function.addresses.end {
            emit(reached, Rule::plain(Kind::Unsupported));
        }
    }
}

/// The address, offset and size of `.eh_frame`.
fn locate(elf: &ElfFile) -> Option<(u64, u64, u64)> {
    if let Some(section) = elf.section(".eh_frame") {
        return Some((section.address(), section.offset(), section.size()));
    }
    // Without section headers only its start is known; an entry of length zero ends it.
    let header = elf.program_headers(object::elf::PT_GNU_EH_FRAME).next()?;
    let bytes = elf.read(header.p_offset.get(Le), header.p_filesz.get(Le).min(32)).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.p_vaddr.get(Le));
    let parsed = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, 8).ok()?;
    let address = parsed.eh_frame_ptr().direct().ok()?;
    let size = elf.segment_at(address)?.addresses().end - address;
    Some((address, elf.offset_of(address)?, size.min(MAX_BYTES)))
}
