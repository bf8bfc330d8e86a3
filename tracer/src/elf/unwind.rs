//! Flattens a file's unwind data into the rows that the kernel searches.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use gimli::UnwindContext;
use object::LittleEndian as Le;
use tracer_common::unwind::{Kind, Row, Rule};

use super::arch::{self, Cfi, Code, Function};
use super::file::{ElfFile, Segment};
use super::go;

const MAX_ROWS: usize = 4 << 20;
/// Less than this between two functions is padding.
const MIN_GAP: u64 = 32;
/// How much code without unwind data is worth a look for musl, and how much is too much to decode.
const INFERRED_BYTES: Range<u64> = 4 << 10..2 << 20;

/// Sorted by offset, with no two equal rules in a row.
pub fn unwind_rows(elf: &ElfFile) -> Result<Vec<Row>> {
    unwind_rows_within(elf, std::slice::from_ref(&(0..u64::MAX)))
}

/// Rows that are right only within some sorted, disjoint ranges of the file, and so are far fewer.
pub fn unwind_rows_within(elf: &ElfFile, offsets: &[Range<u64>]) -> Result<Vec<Row>> {
    let cfi = Cfi::read(elf)?;
    let mut segments: Vec<&Segment> = elf.segments().iter().filter(|it| it.executable).collect();
    segments.sort_by_key(|it| it.file_offset);
    segments.dedup_by(|next, kept| next.file_offset < kept.file_offset + kept.file_size);

    let inferred = infer(elf, &cfi, &segments)?;
    let uncovered = Rule::plain(if cfi.damaged { Kind::Unsupported } else { Kind::FramePointer });
    let mut context = UnwindContext::new();
    let mut rows = Vec::new();
    for segment in segments {
        ensure!(
            segment.file_offset + segment.file_size <= u32::MAX.into(),
            "code lies past the first 4 GB of the file"
        );
        let offset = |address: u64| address - segment.address + segment.file_offset;
        let wanted = |code: &Range<u64>| {
            let next = offsets.get(offsets.partition_point(|it| it.end <= offset(code.start)));
            !code.is_empty() && next.is_some_and(|it| it.start < offset(code.end))
        };
        let mut emit =
            |address, rule| push(&mut rows, Row { file_offset: offset(address) as u32, rule });
        for (gap, function) in layout(&cfi, segment) {
            if wanted(&gap) {
                emit(gap.start, uncovered);
                let first = inferred.partition_point(|it| it.0 < gap.start);
                let inside = inferred[first..].iter().take_while(|it| it.0 < gap.end);
                inside.for_each(|&(address, rule)| emit(address, rule.unwrap_or(uncovered)));
            }
            if let Some(function) = function.filter(|it| wanted(&it.addresses)) {
                cfi.rules(function, &mut context, &mut emit);
            }
        }
    }
    ensure!(rows.len() <= MAX_ROWS, "over {MAX_ROWS} unwind rows");
    rows.shrink_to_fit();
    Ok(rows)
}

fn push(rows: &mut Vec<Row>, row: Row) {
    if rows.len() > MAX_ROWS {
        return;
    }
    rows.pop_if(|last| last.file_offset == row.file_offset);
    if rows.last().is_none_or(|last| last.rule != row.rule) {
        rows.push(row);
    }
}

/// Each function of a segment with the gap before it, then the gap after the last.
fn layout<'a>(
    cfi: &'a Cfi,
    segment: &Segment,
) -> impl Iterator<Item = (Range<u64>, Option<&'a Function>)> + use<'a> {
    let Range { start: mut reached, end } = segment.addresses();
    let first = cfi.functions.partition_point(|it| it.addresses.start < reached);
    let functions = cfi.functions[first..].iter().take_while(move |it| it.addresses.end <= end);
    functions.map(Some).chain([None]).map(move |function| {
        let next = function.map_or(end..end, |it| it.addresses.clone());
        (std::mem::replace(&mut reached, next.end)..next.start, function)
    })
}

/// Sorted rules for code that has no unwind data; `None` where nothing is known.
fn infer(elf: &ElfFile, cfi: &Cfi, segments: &[&Segment]) -> Result<Vec<(u64, Option<Rule>)>> {
    let mut rules = BTreeMap::new();
    let text = elf.section(".text").map(|it| it.address()..it.address().saturating_add(it.size()));
    let text = text.unwrap_or_default();
    let mut gaps: Vec<Range<u64>> = (segments.iter().flat_map(|it| layout(cfi, it)))
        .map(|(gap, _)| gap.start.max(text.start)..gap.end.min(text.end))
        .filter(|gap| gap.end.saturating_sub(gap.start) >= MIN_GAP)
        .collect();
    gaps.sort_by_key(|gap| gap.start);
    let code = Code::new(elf);
    // musl has neither unwind data nor frame pointers, and every thread starts in it.
    if INFERRED_BYTES.contains(&gaps.iter().map(|gap| gap.end - gap.start).sum()) {
        let (mut musl, mut starts) = (false, Vec::new());
        let readable = elf.each_definition(|it| {
            musl |= matches!(it.name, "__dls3" | "__copy_tls");
            starts.extend(it.function.then_some(it.address));
        });
        if musl && readable.is_ok() {
            let inferred = arch::infer_rules(elf, &gaps, starts)?;
            rules.extend(inferred.into_iter().map(|(address, rule)| (address, Some(rule))));
        }
    }
    rules.extend(go::Table::read(elf).iter().flat_map(go::rules));
    let entry = elf.header.e_entry.get(Le);
    if let Some(end) = arch::end_of_start_code(&code, entry) {
        let after = rules.range(..=end).next_back().and_then(|(_, rule)| *rule);
        rules.retain(|address, _| !(entry..end).contains(address));
        rules.extend([(entry, Some(Rule::plain(Kind::Outermost))), (end, after)]);
    }
    Ok(rules.into_iter().collect())
}
