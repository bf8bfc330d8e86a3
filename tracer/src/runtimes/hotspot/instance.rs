//! One running JVM: giving its regions their owners, and reading its figures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracer_common::frame::RawFrame;
use tracer_common::jvm::JvmCall;
use tracer_common::owner::Owner;

use super::figures::JvmFigures;
use super::frames::JavaFrames;
use super::objects::Objects;
use crate::bpf::Scope;
use crate::hotspot::{self, AgeWatch, Claim, Library, Memory, Symbols, Vm, category};
use crate::model::jvm as saved;
use crate::model::regions::Regions;
use crate::model::site::Frame;
use crate::runtimes::interface::{Attachment, Claims, Instance, Request, Update};

/// Reading the JVM's figures unasked takes at most one part in this many of the time.
const POLL_SHARE: u32 = 100;
/// The tables of a libjvm that has been loaded for this long will never make sense.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Jvm {
    attachment: Attachment,
    library: Arc<Library>,
    found: Instant,
    /// None until the loader has set libjvm up.
    vm: Option<Vm>,
    ages: AgeWatch,
    objects: Option<Objects>,
    /// None until they are wanted and the JVM has started. An error says why there are none.
    frames: Option<Result<JavaFrames, String>>,
    /// When the figures were read, and how long that took.
    read: Option<(Instant, Duration)>,
    figures: JvmFigures,
}

impl Instance for Jvm {
    fn poll(&mut self, request: &Request) -> Result<Update> {
        let mut update = Update::default();
        let opening = self.vm.is_none() && self.found.elapsed() < PATIENCE;
        if opening {
            self.open(request, &mut update)?;
        }
        let is_due = |max_age: Duration| {
            self.read.is_none_or(|(at, took)| at.elapsed() >= max_age.min(took * POLL_SHARE))
        };
        let (reads, began) = (request.figures_max_age.is_some_and(is_due), Instant::now());
        if let Some(vm) = &self.vm {
            if opening || reads || request.has_new_mappings {
                update.claims.push(claim(vm.claims(), self.attachment.owner));
            }
            self.ages.poll(vm);
            if request.wants_frames && self.frames.is_none() && vm.has_started() {
                let frames = self.frames.insert(JavaFrames::open(vm));
                update.layout = frames.as_ref().ok().map(|it| it.layout.words());
                update.notices = Some(self.notices(request));
            }
        }
        if reads && self.vm.is_some() {
            self.read_figures(request)?;
            self.read = Some((Instant::now(), began.elapsed()));
        }
        if opening || reads {
            update.figures = Some(Arc::new(self.figures.clone()));
            update.notices = Some(self.notices(request));
        }
        update.poll_again = opening || self.vm.is_some();
        Ok(update)
    }

    fn name_frames(&mut self, raw: &[RawFrame]) -> Vec<Option<Vec<Arc<Frame>>>> {
        let name = |&raw| self.frames.as_mut()?.as_mut().ok()?.name(self.vm.as_ref()?, raw);
        raw.iter().map(name).collect()
    }
}

impl Jvm {
    pub fn new(library: Arc<Library>, attachment: Attachment) -> Self {
        Self {
            attachment,
            library,
            found: Instant::now(),
            vm: None,
            ages: AgeWatch::default(),
            objects: None,
            frames: None,
            read: None,
            figures: JvmFigures::default(),
        }
    }

    fn open(&mut self, request: &Request, update: &mut Update) -> Result<()> {
        update.names.extend(category::BY_ADDRESS.map(|name| (category::owner(name), name.into())));
        let symbols = Symbols { library: self.library.clone(), bias: self.attachment.bias };
        let Some(vm) = Vm::open(Memory::open(request.view.thread)?, symbols) else { return Ok(()) };
        update.names.extend((0..=u8::MAX).map(Owner::jvm_tag).zip(vm.tags().iter().cloned()));
        self.figures.tags = vm.tags().to_vec();

        // Events tell of the stacks and the views that are made from here on.
        let stacks = vm.stacks();
        let is_zgc = vm.is_on("UseZGC");
        let views = if is_zgc { hotspot::zgc_views(&request.view.mappings()?) } else { Vec::new() };
        update.claims.push(Box::new(|regions| {
            for stack in stacks {
                regions.reassign(stack, |it| it == Owner::UNKNOWN, Owner::THREAD);
            }
            for view in views {
                note_heap_at(view.start, regions);
                regions.reassign(view, |_| true, category::owner(category::JAVA_HEAP));
            }
        }));
        let names = vm.name_layout().filter(|_| request.samples_objects);
        self.vm = Some(vm);
        if let Some(names) = names.filter(|_| self.library.can_probe(JvmCall::Object)) {
            let scope = Scope { pid: self.attachment.target.pid, thread: request.view.thread };
            let probes = self.library.object_probes(names);
            self.objects =
                Some(Objects::start(request.kernel, &self.attachment.elf, probes, scope)?);
        }
        Ok(())
    }

    fn read_figures(&mut self, request: &Request) -> Result<()> {
        let (Some(vm), figures) = (&self.vm, &mut self.figures) else { return Ok(()) };
        if let Some(objects) = &mut self.objects {
            figures.jvm.java_heap = Some(objects.read(request.kernel, request.ledger, vm)?);
        }
        let (classes, nmt_header) = (vm.classes(), vm.nmt_header());
        let (threads, metadata, class_space) = (vm.threads(), vm.metadata(), vm.class_space());
        let collector = vm.collector().map(String::from);
        // Read last: if it is there, the process was still alive for the rest. If not, the old figures stand.
        if let version @ Some(_) = vm.version() {
            let (age_table, java_heap) = (self.ages.table(), figures.jvm.java_heap.take());
            figures.jvm = saved::Jvm {
                version,
                collector,
                threads,
                metadata,
                class_space,
                age_table,
                java_heap,
            };
            (figures.classes, figures.nmt_header) = (classes, nmt_header);
        }
        Ok(())
    }

    /// What this JVM does not give.
    fn notices(&self, request: &Request) -> Vec<String> {
        let Some(vm) = &self.vm else {
            return vec![
                "The JVM's own tables cannot be read, so its regions have no names.".into(),
            ];
        };
        let (library, JvmFigures { jvm, classes, .. }) = (&self.library, &self.figures);
        let (heap, has_tags) = (request.traces_heap, library.can_probe(JvmCall::Tagged));
        let parts = [
            ("malloc by tag (see libjvm.so)", heap && !has_tags),
            ("the names of its tags", heap && has_tags && vm.tags().is_empty()),
            ("arenas", heap && !library.can_probe(JvmCall::ArenaGrow)),
            ("metaspace", jvm.metadata.is_none()),
            ("class counters", classes.is_none()),
            ("array classes", classes.is_some_and(|it| it.array.is_none())),
            ("its own thread count (the process's is shown)", jvm.threads.is_none()),
            ("Java allocation samples", request.samples_objects && jvm.java_heap.is_none()),
        ];
        let missing = Vec::from_iter(parts.iter().filter(|it| it.1).map(|it| it.0)).join(", ");
        let why =
            if library.is_stripped() { "its libjvm is stripped" } else { "not readable in it" };
        let missing =
            (!missing.is_empty()).then(|| format!("Missing for this JVM ({why}): {missing}."));
        let no_frames = self.frames.as_ref().and_then(|it| it.as_ref().err()).map(|why| {
            format!("Stacks have no Java frames, as {why}. -XX:+PreserveFramePointer and a perf map give compiled ones.")
        });
        missing.into_iter().chain(no_frames).collect()
    }
}

fn claim(claims: Vec<Claim>, libjvm: Owner) -> Claims {
    // The JVM runs on while it is read, so a range that is plainly another's by now is left alone.
    let open = [Owner::UNKNOWN, Owner::MAPPED_FILES, Owner::SHARED_MEMORY, libjvm];
    Box::new(move |regions| {
        for Claim { range, category } in claims {
            let is_open = |it: Owner| it.is_jvm() || open.contains(&it);
            regions.reassign(range, is_open, category::owner(category));
        }
    })
}

/// ZGC maps one heap several times. Only the view at `address` or below counts as committed.
pub fn note_heap_at(address: u64, regions: &mut Regions) {
    if let Some(aliases) = hotspot::first_alias(address) {
        regions.alias_from(aliases, category::owner(category::JAVA_HEAP));
    }
}
