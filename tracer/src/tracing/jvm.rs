//! A traced process that is a HotSpot JVM: giving its regions their owners, and reading its figures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracer_common::book::flag;
use tracer_common::event::{Event, Kind};
use tracer_common::jvm::JvmCall;
use tracer_common::owner::Owner;

use super::jvm_objects::Objects;
use super::modules::Module;
use super::program::Program;
use super::traced::Traced;
use super::workshop::Workshop;
use crate::hotspot::{self, AgeWatch, Claim, Memory, Symbols, Vm, category};
use crate::model::address_space::page_up;
use crate::model::jvm::{self as saved, Classes};
use crate::model::regions::Regions;
use crate::model::snapshot::{Category, Total};

/// Reading the JVM unasked takes at most one part in this many of the time.
const POLL_SHARE: u32 = 100;
/// The tables of a libjvm that has been loaded for this long will never make sense.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Jvm {
    module: Arc<Module>,
    symbols: Symbols,
    found: Instant,
    /// None until the loader has set libjvm up.
    vm: Option<Vm>,
    /// Something may have been mapped that the JVM's structures can put a name to.
    unclaimed: bool,
    ages: AgeWatch,
    objects: Option<Objects>,
    nmt_header: u64,
    /// When the figures were read, and how long that took.
    read: Option<(Instant, Duration)>,
    pub classes: Option<Classes>,
    pub figures: saved::Jvm,
}

impl Jvm {
    fn find(program: &Program) -> Option<Self> {
        let (placed, library) =
            program.code.iter().find_map(|it| Some((it, it.module.jvm.clone()?)))?;
        let code = placed.module.elf.segments().iter().find(|it| it.executable)?;
        let bias = placed.bias.wrapping_add(code.file_offset).wrapping_sub(code.address);
        Some(Self {
            module: placed.module.clone(),
            symbols: Symbols { library, bias },
            found: Instant::now(),
            vm: None,
            unclaimed: true,
            ages: AgeWatch::default(),
            objects: None,
            nmt_header: 0,
            read: None,
            classes: None,
            figures: saved::Jvm::default(),
        })
    }

    /// Called before the regions learn of `event`.
    pub fn before_mapping(&mut self, kind: Kind, event: &Event, regions: &mut Regions) {
        let is = |name| event.owner == category::owner(name);
        if kind != Kind::Map {
            return;
        }
        if event.flags & libc::MAP_FIXED as u64 == 0 {
            self.unclaimed |= event.owner == self.module.owner || event.owner.is_jvm();
            if is(category::JAVA_HEAP) {
                note_heap_at(event.address, regions);
            }
        } else if is(category::SHARED_CLASSES) {
            // The archive goes into the front of what was reserved as class space.
            let range = event.address..page_up(event.address.saturating_add(event.length));
            regions.reassign(range, |it| it == category::owner(category::CLASS), event.owner);
        }
    }

    pub fn recast(&self, categories: &mut Vec<Category>, total: &mut Total) {
        let tags = self.vm.as_ref().map_or(&[][..], Vm::tags).iter().map(String::as_str);
        let tags = if tags.len() == 0 { category::BY_ADDRESS.into() } else { Vec::from_iter(tags) };
        hotspot::recast(categories, total, &tags, self.nmt_header);
    }

    /// What this JVM does not give.
    pub fn notices(&self, traced: &Traced) -> Vec<String> {
        let Some(vm) = &self.vm else {
            return vec![
                "The JVM's own tables cannot be read, so its regions have no names.".into(),
            ];
        };
        let (library, figures) = (&self.symbols.library, &self.figures);
        let (heap, sampled) = (traced.program.heap.is_some(), traced.plan.java_heap);
        let parts = [
            ("malloc by tag (see libjvm.so)", heap && !library.can_probe(JvmCall::Tagged)),
            (
                "the names of its tags",
                heap && library.can_probe(JvmCall::Tagged) && vm.tags().is_empty(),
            ),
            ("arenas", heap && !library.can_probe(JvmCall::ArenaGrow)),
            ("metaspace", figures.metadata.is_none()),
            ("class counters", self.classes.is_none()),
            ("array classes", self.classes.is_some_and(|it| it.array.is_none())),
            ("its own thread count (the process's is shown)", figures.threads.is_none()),
            ("Java allocation samples", sampled && figures.java_heap.is_none()),
        ];
        let missing = Vec::from_iter(parts.iter().filter(|it| it.1).map(|it| it.0)).join(", ");
        let why =
            if library.is_stripped() { "its libjvm is stripped" } else { "not readable in it" };
        let mut notices = Vec::from_iter(
            (!missing.is_empty()).then(|| format!("Missing for this JVM ({why}): {missing}.")),
        );
        if traced.program.memory.space.regions.has_aliases() {
            notices.push("ZGC maps the Java heap three times: it is committed once, but resident figures count every view.".into());
        }
        notices
    }

    fn claim(&mut self, regions: &mut Regions) {
        let Some(vm) = &self.vm else { return };
        self.unclaimed = false;
        // The JVM runs on while it is read, so a range that is plainly another's by now is left alone.
        let libjvm = self.module.owner;
        let open = [Owner::UNKNOWN, Owner::MAPPED_FILES, Owner::SHARED_MEMORY, libjvm];
        for Claim { range, category } in vm.claims() {
            regions.reassign(
                range,
                |it| it.is_jvm() || open.contains(&it),
                category::owner(category),
            );
        }
        regions.settle();
    }
}

fn note_heap_at(address: u64, regions: &mut Regions) {
    if let Some(aliases) = hotspot::first_alias(address) {
        regions.alias_from(aliases, category::owner(category::JAVA_HEAP));
    }
}

impl Traced {
    /// Recognises a JVM, and keeps up with it. Cheap when nothing has changed.
    pub fn follow_jvm(&mut self, workshop: &Workshop) -> Result<()> {
        if self.program.jvm.is_none() {
            let Some(jvm) = Jvm::find(&self.program) else { return Ok(()) };
            self.program.jvm = Some(jvm);
            self.book.control(|it| it.flags |= flag::JVM);
        }
        if self
            .program
            .jvm
            .as_ref()
            .is_some_and(|it| it.vm.is_none() && it.found.elapsed() < PATIENCE)
        {
            self.open_jvm(workshop)?;
        }
        let Program { jvm: Some(jvm), memory, .. } = &mut self.program else { return Ok(()) };
        if jvm.unclaimed {
            jvm.claim(&mut memory.space.regions);
        }
        jvm.vm.iter().for_each(|vm| jvm.ages.poll(vm));
        Ok(())
    }

    fn open_jvm(&mut self, workshop: &Workshop) -> Result<()> {
        let view = self.view()?;
        let Program { jvm: Some(jvm), memory, names, .. } = &mut self.program else {
            return Ok(());
        };
        names.extend(category::BY_ADDRESS.map(|name| (category::owner(name), name.into())));
        let Some(vm) = Vm::open(Memory::open(view.thread)?, jvm.symbols.clone()) else {
            return Ok(());
        };
        names.extend((0..=u8::MAX).map(Owner::jvm_tag).zip(vm.tags().iter().cloned()));

        // Events tell of the stacks and the views that are made from here on.
        let regions = &mut memory.space.regions;
        for stack in vm.stacks() {
            regions.reassign(stack, |it| it == Owner::UNKNOWN, Owner::THREAD);
        }
        if vm.is_on("UseZGC") {
            for view in hotspot::zgc_views(&view.mappings()?) {
                note_heap_at(view.start, regions);
                regions.reassign(view, |_| true, category::owner(category::JAVA_HEAP));
            }
        }
        memory.unknown_changed = true;
        let names = vm.name_layout().filter(|_| self.plan.java_heap);
        jvm.vm = Some(vm);
        if let Some(names) = names.filter(|_| jvm.symbols.library.can_probe(JvmCall::Object)) {
            let probes = jvm.symbols.library.object_probes(names);
            jvm.objects =
                Some(Objects::start(workshop, &jvm.module, probes, self.target.pid, view)?);
        }
        Ok(())
    }

    /// Reads the JVM's figures, unless they are younger than `max_age` and dear to read.
    pub fn read_jvm(&mut self, workshop: &Workshop, max_age: Duration) -> Result<()> {
        let Some(jvm) = &mut self.program.jvm else { return Ok(()) };
        if jvm.read.is_some_and(|(at, took)| at.elapsed() < max_age.min(took * POLL_SHARE)) {
            return Ok(());
        }
        let began = Instant::now();
        jvm.unclaimed = true;
        self.follow_jvm(workshop)?;
        let Some(jvm) = &mut self.program.jvm else { return Ok(()) };
        let Some(vm) = &jvm.vm else { return Ok(()) };
        if let Some(objects) = &mut jvm.objects {
            jvm.figures.java_heap = Some(objects.read(workshop, self.ledger.number(), vm)?);
        }
        let (classes, nmt_header) = (vm.classes(), vm.nmt_header());
        let (threads, metadata, class_space) = (vm.threads(), vm.metadata(), vm.class_space());
        let collector = vm.collector().map(String::from);
        // Read last: if it is there, the process was still alive for the rest. If not, the old figures stand.
        if let version @ Some(_) = vm.version() {
            let (age_table, java_heap) = (jvm.ages.table(), jvm.figures.java_heap.take());
            jvm.figures = saved::Jvm {
                version,
                collector,
                threads,
                metadata,
                class_space,
                age_table,
                java_heap,
            };
            (jvm.classes, jvm.nmt_header) = (classes, nmt_header);
        }
        jvm.read = Some((Instant::now(), began.elapsed()));
        Ok(())
    }
}
