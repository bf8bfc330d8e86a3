//! The functions of libjvm that take a probe. Entry probes only: HotSpot walks its own stacks, and a
//! replaced return address can crash it.

use iced_x86::{Decoder, DecoderOptions, Register};
use tracer_common::jvm::JvmCall;

/// What the tag's type has been called.
const TAG_TYPES: [&str; 3] = ["10MemoryType", "8MEMFLAGS", "6MemTag"];
pub const SET_ARENA_SIZE: &str = "_ZN5Arena17set_size_in_bytesEm";

/// Whole mangled names, so that a changed signature loses its probe and is never misread. `@` is the
/// tag's type; the numbers are the arguments that the call needs, with `this` as 0.
const FUNCTIONS: [(&str, JvmCall, &[usize]); 22] = [
    ("_ZN2os6mallocEm@", JvmCall::Tagged, &[1]),
    ("_ZN2os6mallocEm@RK15NativeCallStack", JvmCall::Tagged, &[1]),
    ("_ZN2os7reallocEPvm@", JvmCall::Tagged, &[2]),
    ("_ZN2os7reallocEPvm@RK15NativeCallStack", JvmCall::Tagged, &[2]),
    ("_ZN2os6strdupEPKc@", JvmCall::Tagged, &[1]),
    ("_ZN2os16strdup_check_oomEPKc@", JvmCall::Tagged, &[1]),
    ("_ZN5ArenaC1E@", JvmCall::ArenaNew, &[0, 1]),
    ("_ZN5ArenaC1E@m", JvmCall::ArenaNew, &[0, 1, 2]),
    ("_ZN5ArenaC1E@NS_3TagE", JvmCall::ArenaNew, &[0, 1]),
    ("_ZN5ArenaC1E@NS_3TagEm", JvmCall::ArenaNew, &[0, 1, 3]),
    ("_ZN5Arena4growEmN17AllocFailStrategy13AllocFailEnumE", JvmCall::ArenaGrow, &[0, 1]),
    (SET_ARENA_SIZE, JvmCall::ArenaResize, &[0, 1]),
    ("_ZN5Arena17destruct_contentsEv", JvmCall::ArenaResize, &[0]),
    ("_ZN5ArenaD1Ev", JvmCall::ArenaDrop, &[0]),
    ("_ZN12ResourceArea7bias_toE@", JvmCall::ArenaRetag, &[0, 1]),
    ("_ZN5Arena13move_contentsEPS_", JvmCall::ArenaMove, &[0, 1]),
    // An object that starts a thread-local buffer stands for the whole buffer; any other, for itself.
    (
        "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWordmmP6Thread",
        JvmCall::Object,
        &[0, 3, 2],
    ),
    (
        "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassP8HeapWordmmP6Thread",
        JvmCall::Object,
        &[0, 3, 2],
    ),
    (
        "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassPP12HeapWordImplmmP10JavaThread",
        JvmCall::Object,
        &[0, 3, 2],
    ),
    (
        "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWordmP6Thread",
        JvmCall::Object,
        &[0, 2, 2],
    ),
    (
        "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassP8HeapWordmP6Thread",
        JvmCall::Object,
        &[0, 2, 2],
    ),
    (
        "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassPP12HeapWordImplmP10JavaThread",
        JvmCall::Object,
        &[0, 2, 2],
    ),
];

pub fn of_function(mangled: &str) -> Option<(JvmCall, &'static [usize])> {
    let matches = |pattern: &str| match pattern.split_once('@') {
        Some((before, after)) => mangled
            .strip_prefix(before)
            .and_then(|rest| rest.strip_suffix(after))
            .is_some_and(|tag_type| TAG_TYPES.contains(&tag_type)),
        None => mangled == pattern,
    };
    let (_, call, arguments) = FUNCTIONS.iter().find(|(pattern, ..)| matches(pattern))?;
    Some((*call, arguments))
}

/// Where an arena keeps its size. No table says, but it is the first word that the setter touches.
pub fn arena_size_offset(setter: &[u8]) -> Option<u16> {
    /// An arena has a tag and five words; with more, the tag may not be its first byte.
    const LAST_FIELD: u32 = 40;
    let mut code = Decoder::new(64, setter, DecoderOptions::NONE).into_iter();
    let access = code.find(|instruction| instruction.memory_base() == Register::RDI)?;
    let offset = access.memory_displacement32();
    (access.memory_size().size() == 8 && (8..=LAST_FIELD).contains(&offset))
        .then_some(offset as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_signature_is_probed() {
        assert_eq!(of_function("_ZN2os6mallocEm6MemTag"), Some((JvmCall::Tagged, &[1][..])));
        assert_eq!(of_function("_ZN2os6mallocEm6MemTag.part.0"), None);
        assert_eq!(of_function("_ZN2os6mallocEmb6MemTag"), None);
    }

    #[test]
    fn the_size_of_an_arena_is_where_its_setter_looks() {
        let (push_rbp, load_word, load_int) = (0x55, [0x48, 0x8b, 0x57], [0x8b, 0x57, 0x28]);
        let setter = |offset| [&[push_rbp][..], &load_word, &[offset]].concat();
        assert_eq!(arena_size_offset(&setter(0x28)), Some(0x28));
        assert_eq!(arena_size_offset(&setter(0x30)), None);
        assert_eq!(arena_size_offset(&load_int), None);
    }
}
