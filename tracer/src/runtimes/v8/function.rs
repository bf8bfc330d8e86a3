//! A function as it was written: a `SharedFunctionInfo` and its scope.

use std::ops::RangeInclusive;

use tracer_common::runtimes::v8::{Identity, LITERAL_ID_WORD};

use super::heap::Heap;
use super::liveness::Liveness;
use super::script::ScriptKey;
use super::tables;

/// A function's bytecode, or else what points to it.
const DATA: u64 = 8;

const FLAGS_AFTER_SCRIPT: u64 = 16;
const KIND: u32 = 0x1f;
const MEMBERS_INITIALIZER: u32 = 24;
const STATIC_INITIALIZER: u32 = 25;

/// Flags of a scope, each of which adds fields to it.
const SCOPE_TYPE: u64 = 0xf;
const HAS_CLASS_VARIABLE: u64 = 1 << 10;
const HAS_NAME: u64 = 3 << 12;
const HAS_INFERRED_NAME: u64 = 1 << 14;
const SCOPE_VARIABLE_COUNT: u64 = 24;
/// From this many variables on, their names take one field.
const MANY_VARIABLES: u64 = 75;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub identity: Identity,
    pub script: ScriptKey,
    /// Empty for a script's top level, and for a function that has none.
    pub name: String,
    /// Its place in the source.
    pub range: RangeInclusive<u32>,
}

impl Function {
    pub fn read(heap: Heap, liveness: &mut Liveness, shared: u64) -> Option<Self> {
        let (offsets, types) = (heap.version.offsets, &heap.version.types);
        heap.expect(shared, types.shared)?;
        let script = ScriptKey::read(heap, heap.word(shared, offsets.shared_script)?)?;
        let literal_id =
            heap.u32(shared, offsets.shared_script + 8 * LITERAL_ID_WORD as u64 + 4)?;
        let scope = heap.expect(heap.word(shared, offsets.shared_scope)?, types.scope)?;
        let (name, range) = read_scope(heap, scope)?;
        // From Node 24 these have their class's name, which `Error.stack` does not show.
        let name = match heap.u32(shared, offsets.shared_script + FLAGS_AFTER_SCRIPT)? & KIND {
            MEMBERS_INITIALIZER => "<instance_members_initializer>".into(),
            STATIC_INITIALIZER => "<static_initializer>".into(),
            _ => name,
        };
        liveness.check_function(heap, shared, script.pointer, literal_id)?;
        let identity = Identity { shared, script_id: script.id, literal_id };
        Some(Self { identity, script, name, range })
    }

    pub fn bytecode(&self, heap: Heap) -> Option<u64> {
        let types = &heap.version.types;
        let mut data = heap.word(self.identity.shared, DATA)?;
        if heap.type_of(data)? == types.code {
            data = heap.word(data, heap.version.offsets.code_data)?;
        }
        if heap.type_of(data)? == types.interpreter_data {
            data = heap.word(data, DATA)?;
        }
        heap.expect(data, types.bytecode)
    }

    /// The place in the source of an offset in the bytecode. Node's own modules may lack the table.
    pub fn position_at(&self, heap: Heap, offset: i64) -> Option<u32> {
        let table = heap.word(self.bytecode(heap)?, heap.version.offsets.bytecode_positions)?;
        Some(tables::position_at(&heap.byte_array(table)?, offset)?.offset)
    }
}

/// The name that a function was given, else the one that V8 infers from where it is stored.
fn read_scope(heap: Heap, scope: u64) -> Option<(String, RangeInclusive<u32>)> {
    let offsets = heap.version.offsets;
    let fixed_range = offsets.scope_has_fixed_range;
    let flags = u64::from(heap.u32(scope, if fixed_range { 8 } else { 12 })?);
    if flags & SCOPE_TYPE != offsets.function_scope_type {
        return Some((String::new(), 0..=u32::MAX));
    }
    let variables = heap.count(scope, SCOPE_VARIABLE_COUNT)?;
    let mut next = SCOPE_VARIABLE_COUNT + 8;
    let mut field = |is_there: bool, words: u64| {
        let at = next;
        next += 8 * words * u64::from(is_there);
        is_there.then_some(at)
    };
    let early_range = field(fixed_range, 2);
    field(true, variables + if variables < MANY_VARIABLES { variables } else { 1 });
    field(flags & HAS_CLASS_VARIABLE != 0, 1);
    let names = [field(flags & HAS_NAME != 0, 2), field(flags & HAS_INFERRED_NAME != 0, 1)];
    let range = early_range.or_else(|| field(true, 2))?;
    let range = heap.integer(scope, range)?.max(0) as u32..=heap.integer(scope, range + 8)? as u32;
    for at in names.into_iter().flatten() {
        let name = heap.word(scope, at)?;
        if name != 0 && heap.type_of(name)? != heap.version.types.oddball {
            let name = heap.text(name)?;
            if !name.is_empty() {
                return Some((name, range));
            }
        }
    }
    Some((String::new(), range))
}
