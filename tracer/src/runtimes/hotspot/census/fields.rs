//! Finding a class of the JDK, and where its fields are.

use crate::hotspot::Vm;
use crate::process::memory::Budget;
use crate::runtimes::hotspot::stream::Stream;

const MOST_LOADERS: usize = 1 << 20;
const MOST_CLASSES: usize = 1 << 17;
/// The classes that are read have few fields.
const MOST_FIELDS: u64 = 256;
const WORD: u64 = 8;

/// A class of the JDK that extends `Object`. The inner None means that it has not been loaded.
pub fn boot_class(vm: &Vm, name: &str, budget: &Budget) -> Option<Option<u64>> {
    if vm.structs.offset("ClassLoaderData::_klasses").is_none() {
        // JDK 8 does not describe a loader's classes.
        let object = "SystemDictionary::_well_known_klasses[SystemDictionary::Object_klass_knum]";
        let first = vm.field(vm.global(object)?, "Klass::_subklass")?;
        return search(vm, first, "Klass::_next_sibling", name, budget);
    }
    // New loaders go to the front of the list, so the boot loader is last.
    let mut loader = vm.global("ClassLoaderDataGraph::_head")?;
    for _ in 0..MOST_LOADERS {
        match vm.field(loader, "ClassLoaderData::_next")? {
            0 => {
                let first = vm.field(loader, "ClassLoaderData::_klasses")?;
                return search(vm, first, "Klass::_next_link", name, budget);
            }
            _ if budget.is_spent() => break,
            next => loader = next,
        }
    }
    None
}

fn search(vm: &Vm, first: u64, link: &str, name: &str, budget: &Budget) -> Option<Option<u64>> {
    let mut class = first;
    for _ in (0..MOST_CLASSES).take_while(|_| !budget.is_spent()) {
        if class == 0 || class_name(vm, class)? == name.as_bytes() {
            return Some((class != 0).then_some(class));
        }
        class = vm.field(class, link)?;
    }
    None
}

pub fn class_name(vm: &Vm, class: u64) -> Option<Vec<u8>> {
    vm.name(vm.field(class, "Klass::_name")?)
}

/// The offset of a field in an object of the class or, if it is static, in the class's `Class` object.
pub fn offset(vm: &Vm, class: u64, name: &str) -> Option<u64> {
    let constants =
        vm.field(class, "InstanceKlass::_constants")? + vm.structs.size("ConstantPool")?;
    let is_named = |&(index, _): &(u64, u64)| {
        let text = vm.memory.pointer(constants + index * WORD).and_then(|symbol| vm.name(symbol));
        text.is_some_and(|text| text == name.as_bytes())
    };
    let array = |field, item_bytes: u64| {
        let array = vm.field(class, field)?;
        let length = vm.memory.count(array).filter(|&it| it <= MOST_FIELDS * 16)?;
        vm.memory.bytes(vm.place(array, "Array<u1>::_data")?, (length * item_bytes) as usize)
    };
    let fields = match array("InstanceKlass::_fieldinfo_stream", 1) {
        Some(bytes) => from_stream(Stream::new(&bytes, vm.jdk()?))?,
        None => from_table(&array("InstanceKlass::_fields", 2)?),
    };
    fields.into_iter().find(is_named).map(|(_, offset)| offset)
}

/// Each field's name, as an index of the constant pool, and its offset; from JDK 21.
fn from_stream(mut stream: Stream) -> Option<Vec<(u64, u64)>> {
    /// Each of these flags adds a number: an initial value, a generic type, a contention group.
    const OPTIONAL: u64 = 0b1_0101;
    let mut number = || stream.unsigned().map(u64::from);
    let (declared, _injected) = (number()?, number()?);
    let field = |_| {
        let [name, _type, offset, _access, flags] = [(); 5].map(|()| number());
        for _ in 0..(flags? & OPTIONAL).count_ones() {
            number()?;
        }
        name.zip(offset)
    };
    (0..declared.min(MOST_FIELDS)).map(field).collect()
}

/// The same before JDK 21: six 16-bit numbers for each field, the last two its offset and two flags.
fn from_table(bytes: &[u8]) -> Vec<(u64, u64)> {
    let field = |&[_, _, n0, n1, _, _, _, _, o0, o1, o2, o3]: &[u8; 12]| {
        (u16::from_le_bytes([n0, n1]).into(), (u32::from_le_bytes([o0, o1, o2, o3]) >> 2).into())
    };
    bytes.as_chunks().0.iter().map(field).collect()
}
