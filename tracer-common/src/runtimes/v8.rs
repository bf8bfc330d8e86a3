//! V8's frames, as the kernel side records them.
//!
//! A function is known by the address of its `SharedFunctionInfo`. The collector moves and frees
//! those, so a frame also carries numbers that tell the function from any later one at that address.

/// Where the kernel side finds a frame's function, and how it knows the objects on the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Layout {
    /// The owner that V8's file is. Its built-in functions are there; its other code is in no file.
    pub owner: u64,
    /// The offset of the `SharedFunctionInfo` in a `JSFunction`.
    pub function_shared: u64,
    /// The index of the word of a `SharedFunctionInfo` that points to its script.
    pub shared_script_word: u64,
    pub shared_type: u64,
    pub script_type: u64,
    /// The type of `undefined`, which a built-in function has for a script.
    pub oddball_type: u64,
    /// The marks of the frames of WebAssembly and of regular expressions.
    pub wasm_mark: u64,
    pub regexp_mark: u64,
}

impl Layout {
    pub fn words(self) -> [u64; super::LAYOUT_WORDS] {
        // SAFETY: the struct is nothing but words, and the sizes are checked to be equal.
        let fields: [u64; 8] = unsafe { core::mem::transmute(self) };
        super::padded(&fields)
    }
}

/// A pointer to an object has this in its low two bits.
pub const OBJECT_TAG: u64 = 1;
/// Where a map, which an object's first word points to, has the object's type.
pub const MAP_TYPE: u64 = 12;
/// The word of a script that holds its number.
pub const SCRIPT_ID_WORD: usize = 8;
/// A function's number in its script is in the top half of this word, counted from its script's.
pub const LITERAL_ID_WORD: usize = 2;

pub const fn is_object(word: u64) -> bool {
    word & 3 == OBJECT_TAG && word >> ADDRESS_BITS == 0
}

const ADDRESS_BITS: u32 = 47;
/// Objects are aligned to eight bytes.
const SHARED_BITS: u32 = ADDRESS_BITS - 3;
const SPARE_BITS: u32 = 11;
const COMPILED: u64 = 1 << (SHARED_BITS + SPARE_BITS);
const CALL_SHIFT: u32 = 56;

const fn low(value: u64, bits: u32) -> u64 {
    value & ((1 << bits) - 1)
}

/// One function of one script. A script's number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// A pointer to its `SharedFunctionInfo`.
    pub shared: u64,
    pub script_id: u32,
    pub literal_id: u32,
}

/// Where in its function a frame stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The interpreter's offset from the pointer to the function's bytecode.
    Interpreted(u32),
    /// A return address, and the [`call_check`] of the code before it.
    Compiled { pc: u64, call: u8 },
}

/// Sums up the call among the eight bytes before a return address. The bytes before the call may be
/// part of a pointer, which the collector changes.
pub const fn call_check(before: u64) -> u8 {
    ((before >> 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

/// The value and the detail of a frame.
#[inline(always)]
pub const fn pack(function: Identity, place: Place) -> (u64, u64) {
    let (shared, script) = (low(function.shared >> 3, SHARED_BITS), function.script_id as u64);
    let literal = function.literal_id as u64;
    match place {
        Place::Interpreted(offset) => {
            (shared | low(literal, SPARE_BITS) << SHARED_BITS, script << 32 | offset as u64)
        }
        Place::Compiled { pc, call } => {
            let check = script.wrapping_add(literal.wrapping_mul(0x9e377));
            let rest = low(check >> SPARE_BITS, CALL_SHIFT - ADDRESS_BITS);
            let value = COMPILED | shared | low(check, SPARE_BITS) << SHARED_BITS;
            (value, low(pc, ADDRESS_BITS) | rest << ADDRESS_BITS | (call as u64) << CALL_SHIFT)
        }
    }
}

pub const fn is_compiled(value: u64) -> bool {
    value & COMPILED != 0
}

/// The pointer to a frame's function, and its place. The function is still the frame's if packing
/// them gives the frame again.
pub const fn unpack(value: u64, detail: u64) -> (u64, Place) {
    let place = if is_compiled(value) {
        Place::Compiled { pc: low(detail, ADDRESS_BITS), call: (detail >> CALL_SHIFT) as u8 }
    } else {
        Place::Interpreted(detail as u32)
    };
    (low(value, SHARED_BITS) << 3 | OBJECT_TAG, place)
}
