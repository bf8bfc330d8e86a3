//! Following references on the Java heap, in each of the forms that they take.

use crate::hotspot::Vm;

/// The `Class` object, which holds a class's static fields.
pub fn mirror(vm: &Vm, class: u64) -> Option<u64> {
    let field = vm.field(class, "Klass::_java_mirror")?;
    // JDK 8 has no handle in between.
    if vm.structs.size("OopHandle").is_none() { Some(field) } else { full_width(vm, field) }
}

/// The object that the field at `address` refers to; 0 for null.
pub fn follow(vm: &Vm, address: u64) -> Option<u64> {
    if !vm.is_on("UseCompressedOops") {
        return full_width(vm, address);
    }
    let names = ["CompressedOops::", "CompressedOops::_narrow_oop.", "Universe::_narrow_oop."];
    expand(vm, &names, vm.memory.int(address)? as u32)
}

pub fn class_of(vm: &Vm, object: u64) -> Option<u64> {
    /// A compact header has the class in the top bits of its only word.
    const COMPACT_CLASS_SHIFT: u32 = 42;
    let field = vm.place(object, "oopDesc::_metadata._klass")?;
    let compressed = if vm.is_on("UseCompactObjectHeaders") {
        (vm.memory.bits(object)? >> COMPACT_CLASS_SHIFT) as u32
    } else if vm.is_on("UseCompressedClassPointers") {
        vm.memory.int(field)? as u32
    } else {
        return vm.memory.pointer(field);
    };
    let names = [
        "CompressedKlassPointers::",
        "CompressedKlassPointers::_narrow_klass.",
        "Universe::_narrow_klass.",
    ];
    expand(vm, &names, compressed)
}

/// `names` are what the base and the shift are called, from the newest JDK to the oldest.
fn expand(vm: &Vm, names: &[&str], compressed: u32) -> Option<u64> {
    let place = |part| names.iter().find_map(|name| vm.structs.address(&format!("{name}{part}")));
    let base = vm.memory.bits(place("_base")?)?;
    let shift = vm.memory.count(place("_shift")?).filter(|&shift| shift <= 16)?;
    let address = base.checked_add(u64::from(compressed) << shift).filter(|it| it >> 56 == 0)?;
    Some(if compressed == 0 { 0 } else { address })
}

fn full_width(vm: &Vm, address: u64) -> Option<u64> {
    /// One of four bits from here is set in a generational ZGC's reference; the address follows it.
    const REMAPPED_BITS: u32 = 12;
    let word = vm.memory.bits(address)?;
    let is_coloured = vm.is_on("UseZGC") && (vm.is_on("ZGenerational") || vm.jdk()? >= 24);
    let object = match word >> REMAPPED_BITS & 0xf {
        _ if !is_coloured => word,
        _ if word >> 16 == 0 => 0,
        bit => word >> (REMAPPED_BITS + bit.trailing_zeros().min(3) + 1),
    };
    (object >> 56 == 0).then_some(object)
}
