//! Where a process has which code, and telling the kernel side.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use tracer_common::owner::Owner;
use tracer_common::table::{self, Code, SPAN_WORDS};

use super::modules::Module;
use super::workshop::Workshop;
use crate::bpf::{BookSlot, Table};
use crate::elf::Role;
use crate::model::address_space::{PAGE, page_up};
use crate::model::regions::Regions;
use crate::process::{Mapping, View};

/// One executable mapping of a file.
#[derive(Clone)]
pub struct Placed {
    pub range: Range<u64>,
    /// An address less its file offset.
    pub bias: u64,
    pub module: Arc<Module>,
}

/// Code stays listed after it is unmapped, until its place is taken: stacks through it may be on their way.
#[derive(Default)]
pub struct CodeMap {
    placed: BTreeMap<u64, Placed>,
    /// The book's code generation before the last scan.
    pub generation: u64,
    pub changed: bool,
    pub notices: BTreeSet<String>,
    /// The layout, then the rows that it refers to.
    published: Vec<Arc<Table>>,
    /// The same of the last layout, which a probe may still be reading.
    superseded: Vec<Arc<Table>>,
}

impl CodeMap {
    pub fn at(&self, address: u64) -> Option<&Placed> {
        let (_, placed) = self.placed.range(..=address).next_back()?;
        placed.range.contains(&address).then_some(placed)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Placed> {
        self.placed.values()
    }

    pub fn forget(&mut self, range: &Range<u64>) {
        while let Some((&start, placed)) = self.placed.range(..range.end).next_back()
            && placed.range.end > range.start
        {
            self.placed.remove(&start);
            self.changed = true;
        }
    }

    /// Lists the files that `mappings` execute.
    pub fn scan(
        &mut self,
        workshop: &mut Workshop,
        view: View,
        mappings: &[Mapping],
    ) -> Result<()> {
        self.changed = true;
        for mapping in mappings.iter().filter(|it| it.executable && it.is_file()) {
            let module = match workshop.modules.of(view, mapping, &workshop.config.rules) {
                Ok(Some(module)) => module,
                Ok(None) => continue,
                // It has been unmapped or split since, and then an event is on its way.
                Err(error) if error.kind() == ErrorKind::NotFound || !view.is_alive() => continue,
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot open {:?}", mapping.path()));
                }
            };
            let (range, bias) =
                (mapping.range.clone(), mapping.range.start.wrapping_sub(mapping.file_offset));
            self.forget(&range);
            self.notices.extend(module.survey.notices.iter().cloned());
            self.placed.insert(range.start, Placed { range, bias, module });
        }
        Ok(())
    }

    /// Gives the kernel side the spans, and the unwind rows for `whole` stacks or for finding owners.
    pub fn publish(&mut self, workshop: &mut Workshop, book: &BookSlot, whole: bool) -> Result<()> {
        let (mut spans, mut tables) = (Vec::new(), Vec::new());
        for placed in self.placed.values() {
            let rows = placed.module.rows(&workshop.kernel.tables, whole).unwrap_or_else(|error| {
                let name = &placed.module.base_name;
                self.notices.insert(format!("Stacks through {name} may be cut off: {error:#}."));
                None
            });
            placed.add_spans(rows.as_ref().map_or(0, |rows| rows.number()), &mut spans);
            tables.extend(rows);
        }
        let layout = workshop.kernel.tables.publish(spans.into_iter())?;
        let epoch = workshop.new_layout_epoch();
        book.control(|it| {
            (it.layout, it.code_generation, it.epoch) = (layout.number(), self.generation, epoch)
        });
        tables.insert(0, Arc::new(layout));
        self.superseded.append(&mut self.published);
        (self.published, self.changed) = (tables, false);
        Ok(())
    }

    pub fn has_superseded(&self) -> bool {
        !self.superseded.is_empty()
    }

    pub fn drop_superseded(&mut self) {
        self.superseded.clear();
    }
}

impl Placed {
    /// Labels all of the file's segments, its bss too, and the holes between them.
    pub fn label_as_binary(&self, regions: &mut Regions) {
        let elf = &self.module.elf;
        let offset = self.range.start.wrapping_sub(self.bias);
        let holds_offset = |it: &&crate::elf::Segment| {
            it.executable
                && (it.file_offset / PAGE * PAGE..it.file_offset.saturating_add(it.file_size))
                    .contains(&offset)
        };
        let Some(code) = elf.segments().iter().find(holds_offset) else { return };
        let base = self.bias.wrapping_add(code.file_offset).wrapping_sub(code.address);
        let mut last_end = None;
        for segment in elf.segments() {
            let start = base.wrapping_add(segment.address);
            let pages = start / PAGE * PAGE..page_up(start.saturating_add(segment.memory_size));
            let hole = last_end.replace(pages.end).unwrap_or(pages.start)..pages.start;
            regions.reassign(hole, |owner| owner == Owner::MAPPED_FILES, Owner::BINARIES);
            regions.reassign(
                pages,
                |owner| [Owner::MAPPED_FILES, Owner::UNKNOWN].contains(&owner),
                Owner::BINARIES,
            );
        }
    }

    fn add_spans(&self, rows: u64, spans: &mut Vec<[u64; SPAN_WORDS as usize]>) {
        let Module { survey, owner, jvm, .. } = &*self.module;
        let mut add = |start: u64, end: u64, role: Role| {
            let (owner, role) = match role {
                Role::Owner => (*owner, table::Role::Owner),
                Role::Runtime => (*owner, table::Role::Runtime),
                Role::Allocator => (*owner, table::Role::Allocator),
                Role::ThreadStart => (*owner, table::Role::ThreadStart),
                Role::Rule(index) => (Owner::rule(index), table::Role::Rule),
            };
            let mut push = |start, end, owner, role| {
                spans.extend(
                    (start < end).then(|| [start, end, self.bias, Code::new(owner, role, rows).0]),
                );
            };
            let (offsets, mut covered) =
                (start.wrapping_sub(self.bias)..end.wrapping_sub(self.bias), start);
            let parts = jvm.iter().filter(|_| role == table::Role::Owner && !offsets.is_empty());
            for (part, &category) in parts.flat_map(|library| library.parts.overlapping(&offsets)) {
                let [from, to] =
                    [part.start, part.end].map(|it| it.wrapping_add(self.bias).clamp(covered, end));
                push(covered, from, owner, role);
                push(from, to, category, table::Role::JvmPart);
                covered = to;
            }
            push(covered, end, owner, role);
        };
        let mut covered = self.range.start;
        for (span, role) in &survey.spans {
            let address =
                |offset: u64| offset.wrapping_add(self.bias).clamp(covered, self.range.end);
            let (start, end) = (address(span.start), address(span.end));
            add(covered, start, survey.role);
            add(start, end, *role);
            covered = end;
        }
        add(covered, self.range.end, survey.role);
    }
}
