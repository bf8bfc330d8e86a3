//! Works out what the kernel side needs to walk this JVM's frames.

use tracer_common::runtimes::hotspot::{
    BlobOffsets, CODE_HEAPS, CodeHeap, Layout, MethodOffsets, Span,
};

use crate::hotspot::Vm;

pub fn read(vm: &Vm) -> Option<Layout> {
    let objects = vm.code_heap_objects()?;
    let heap = |&heap: &u64| {
        let code = vm.code_heap_space(heap, "CodeHeap::_memory")?;
        let segment_map = vm.code_heap_space(heap, "CodeHeap::_segmap")?.start;
        Some(CodeHeap { code: span(code.start, code.end)?, segment_map })
    };
    let mut heaps: Vec<CodeHeap> = objects.iter().map(heap).collect::<Option<_>>()?;
    heaps.sort_by_key(|heap| heap.code.start);
    let (first, last) = (*heaps.first()?, *heaps.last()?);
    heaps.resize(heaps.len().max(CODE_HEAPS), last);
    let code_cache = span(first.code.start, last.code.start + last.code.length)?;

    let queue = vm.global("AbstractInterpreter::_code")?;
    let interpreter = Span {
        start: vm.field(queue, "StubQueue::_stub_buffer").filter(|&it| code_cache.contains(it))?,
        length: vm.memory.count(vm.place(queue, "StubQueue::_buffer_limit")?)?,
    };
    Some(Layout {
        code_cache,
        interpreter,
        return_barrier: vm.return_barrier().unwrap_or(0),
        heaps: heaps.try_into().ok()?,
        segment_shift: vm.memory.count(vm.place(objects[0], "CodeHeap::_log2_segment_size")?)?,
        blob: blob_offsets(vm)?,
        method: method_offsets(vm)?,
    })
}

fn span(start: u64, end: u64) -> Option<Span> {
    Some(Span { start, length: end.checked_sub(start)? })
}

fn blob_offsets(vm: &Vm) -> Option<BlobOffsets> {
    let offset = |field: &str| vm.structs.offset(field);
    let handlers = |class: &str, form: &str| {
        let field = |name: &str| offset(&format!("{class}::_{name}_handler_{form}"));
        Some([field("deopt")?, field("deopt_mh")?])
    };
    let relative = handlers("nmethod", "offset");
    Some(BlobOffsets {
        in_block: vm.structs.size("HeapBlock")?,
        header_size: offset("CodeBlob::_header_size")?,
        nmethod_header: vm.structs.size("nmethod")?,
        frame_words: offset("CodeBlob::_frame_size")?,
        compile_id: offset("nmethod::_compile_id")?,
        deopt_handlers: relative.or_else(|| handlers("CompiledMethod", "begin"))?,
        handlers_are_relative: relative.is_some().into(),
        original_pc: offset("nmethod::_orig_pc_offset")?,
    })
}

fn method_offsets(vm: &Vm) -> Option<MethodOffsets> {
    let offset = |field| vm.structs.offset(field);
    let in_class = offset("InstanceKlass::_source_file_name_index");
    // Where the count of references shares an `int`, it is the low half of the first one.
    let references = offset("Symbol::_refcount").unwrap_or(0).min(6);
    let names = vm.name_layout()?;
    Some(MethodOffsets {
        archive: vm.archive_bounds().and_then(|it| span(it.start, it.end)).unwrap_or_default(),
        const_method: offset("Method::_constMethod")?,
        size: offset("ConstMethod::_constMethod_size")?,
        pool: offset("ConstMethod::_constants")?,
        name_index: offset("ConstMethod::_name_index")?,
        code_size: offset("ConstMethod::_code_size")?,
        bytecodes: vm.structs.size("ConstMethod")?,
        holder: offset("ConstantPool::_pool_holder")?,
        pool_entries: vm.structs.size("ConstantPool")?,
        source_index: in_class.or_else(|| offset("ConstantPool::_source_file_name_index"))?,
        source_is_in_class: in_class.is_some().into(),
        class_name: names.name(),
        symbol_mask: !(0xffff << (references * 8)),
        symbol_length: Some(names.length()).filter(|&it| it <= 6)?,
        symbol_text: names.text(),
    })
}
