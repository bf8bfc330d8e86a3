//! A JVM's part of a census: the size of the Java heap, and the direct buffers.

mod fields;
mod references;

use crate::hotspot::{self, Library, Memory, SONAME, Symbols, Vm, category, read_until_stable};
use crate::model::census::{Heap, kind};
use crate::process::memory::{Budget, Inspection, Part};

/// What `java.nio.Bits` counts, and `BufferPoolMXBean` shows.
#[derive(Default)]
struct DirectBuffers {
    count: u64,
    bytes: u64,
}

pub fn take(process: Inspection) -> Option<Part> {
    let libjvm = process.open(process.code().find(|it| it.base_name() == SONAME.as_bytes())?)?;
    let library = Library::read(&libjvm.elf).ok()??.into();
    let mut part = Part { hides_pointers: Some("a JVM"), ..Part::default() };
    let memory = Memory::without_faults(process.view, process.mappings.to_vec()).ok();
    let vm = memory.and_then(|it| Vm::open(it, Symbols { library, bias: libjvm.bias }));
    let Some(vm) = vm else {
        let notes = vec!["The JVM's own tables cannot be read, so its heaps are not.".into()];
        return Some(Part { notes, is_partial: true, ..part });
    };
    add_java_heap(&vm, process, &mut part);
    match direct_buffers(&vm, process.budget) {
        Some(DirectBuffers { count, bytes }) => {
            part.heaps.push(Heap {
                kind: kind::DIRECT_BUFFERS.into(),
                used: Some(bytes),
                blocks: Some(count),
                within: Some(kind::GLIBC.into()),
                ..Heap::default()
            });
            if let Some(collector @ ("ZGC" | "Shenandoah")) = vm.collector() {
                part.is_partial = true;
                part.notes.push(format!(
                    "{collector} moves objects while the program runs, so the figures of direct \
                     buffers may be as old as its last collection."
                ));
            }
        }
        None => {
            part.is_partial = true;
            part.notes.push("The JVM's counters of direct buffers could not be read.".into());
        }
    }
    Some(part)
}

fn add_java_heap(vm: &Vm, process: Inspection, part: &mut Part) {
    let claims = vm.claims();
    let heap = claims.iter().filter(|it| it.category == category::JAVA_HEAP);
    let mut heap = Vec::from_iter(heap.map(|it| it.range.clone()));
    if vm.is_on("UseZGC") {
        heap = hotspot::zgc_views(process.mappings);
    }
    let in_heap = |address| heap.iter().any(|range| range.contains(address));
    let mappings = process.mappings.iter().filter(|it| in_heap(&it.range.start));
    let resident = (!heap.is_empty()).then(|| mappings.map(|it| it.resident).sum());
    part.heaps.push(Heap { kind: kind::JAVA.into(), resident, ..Heap::default() });
    part.notes.push(
        "The Java heap's objects are not read: `jcmd PID GC.class_histogram` lists them.".into(),
    );
    part.ranges = claims.into_iter().map(|it| it.range).chain(heap).collect();
}

fn direct_buffers(vm: &Vm, budget: &Budget) -> Option<DirectBuffers> {
    let Some(bits) = fields::boot_class(vm, "java/nio/Bits", budget)? else {
        return Some(DirectBuffers::default());
    };
    // JDK 8 has the second name of each.
    let counter = |names: [&str; 2]| {
        let offset = names.into_iter().find_map(|name| fields::offset(vm, bits, name))?;
        atomic_long(vm, || references::follow(vm, references::mirror(vm, bits)? + offset))
    };
    let count = counter(["COUNT", "count"])?;
    Some(DirectBuffers { count, bytes: counter(["RESERVED_MEMORY", "reservedMemory"])? })
}

/// The value of the `AtomicLong` that `find` leads to; 0 while there is none yet.
fn atomic_long(vm: &Vm, find: impl Fn() -> Option<u64>) -> Option<u64> {
    let mut value = 0;
    // The value may change all the time, but the collector must not have moved the object meanwhile.
    read_until_stable(|| {
        let object = find()?;
        if object != 0 {
            let class = references::class_of(vm, object)?;
            fields::class_name(vm, class)
                .filter(|it| it == b"java/util/concurrent/atomic/AtomicLong")?;
            value = vm.memory.word(object + fields::offset(vm, class, "value")?)?;
        }
        (find()? == object).then_some(object)
    })?;
    Some(value)
}
