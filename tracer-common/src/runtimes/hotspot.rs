//! HotSpot's frames: where the kernel side finds them, and the form in which it sends them.

use crate::owner::mix;

/// The code cache is one heap, or one each for stubs, profiled code and optimised code.
pub const CODE_HEAPS: usize = 3;
/// A compiled frame holds this many bits of the number of its compilation.
pub const COMPILE_ID_BITS: u32 = 23;

/// A method's fingerprint covers this much of each of its names, and of its line table.
pub const HASHED_BYTES: u64 = 128;

const WORD: u64 = 8;
const BYTECODE_BITS: u32 = 24;
const BYTECODE_MASK: u64 = (1 << BYTECODE_BITS) - 1;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub length: u64,
}

impl Span {
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CodeHeap {
    pub code: Span,
    /// A byte for each segment: how many segments to go back towards the start of its block.
    pub segment_map: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Layout {
    /// Covers all of `heaps`.
    pub code_cache: Span,
    pub interpreter: Span,
    /// The return address that stands for the frames that a virtual thread has on the Java heap.
    pub return_barrier: u64,
    pub heaps: [CodeHeap; CODE_HEAPS],
    pub segment_shift: u64,
    pub blob: BlobOffsets,
    pub method: MethodOffsets,
}

impl Layout {
    pub fn words(self) -> [u64; super::LAYOUT_WORDS] {
        // SAFETY: the struct is nothing but words.
        let fields: [u64; size_of::<Layout>() / 8] = unsafe { core::mem::transmute(self) };
        super::padded(&fields)
    }
}

/// The fields of a `CodeBlob`, and of an `nmethod`, which is the blob of a compiled method.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct BlobOffsets {
    /// From the start of a block in a code heap to its blob.
    pub in_block: u64,
    pub header_size: u64,
    /// The value of `header_size` that tells an nmethod from other blobs.
    pub nmethod_header: u64,
    pub frame_words: u64,
    pub compile_id: u64,
    /// The return addresses that a deoptimised frame is given in place of its own.
    pub deopt_handlers: [u64; 2],
    /// Not 0 if those fields are 32-bit distances from the blob, rather than addresses.
    pub handlers_are_relative: u64,
    /// This field says where in a deoptimised frame its own return address is kept.
    pub original_pc: u64,
}

/// The way from a `Method` to its names.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct MethodOffsets {
    /// The class-data archive. What is in it is never freed, and may not be paged in.
    pub archive: Span,
    pub const_method: u64,
    /// In `ConstMethod`. Its size is in words, and the line table follows the bytecodes.
    pub size: u64,
    pub pool: u64,
    pub name_index: u64,
    pub code_size: u64,
    pub bytecodes: u64,
    /// In `ConstantPool`.
    pub holder: u64,
    pub pool_entries: u64,
    /// In the pool; in the class, if `source_is_in_class` is not 0.
    pub source_index: u64,
    pub source_is_in_class: u64,
    pub class_name: u64,
    /// The bits of a `Symbol`'s first word that never change: its length, a random number and two letters.
    pub symbol_mask: u64,
    /// In that word.
    pub symbol_length: u64,
    pub symbol_text: u64,
}

/// Where the parts of a method are.
#[derive(Clone, Copy)]
pub struct Method {
    pub const_method: u64,
    pub code_size: u64,
    /// The line table and whatever follows it in the `ConstMethod`.
    pub tables: Span,
    /// The `Symbol`s of its class, of itself and of its source file.
    pub symbols: [u64; 3],
}

impl MethodOffsets {
    /// `read` gives the word at an address, or 0.
    #[inline(always)]
    pub fn locate(&self, method: u64, read: impl Fn(u64) -> u64) -> Method {
        let field = |object: u64, offset: u64| read(object.wrapping_add(offset));
        let const_method = field(method, self.const_method);
        let pool = field(const_method, self.pool);
        let class = field(pool, self.holder);
        let constant = |index: u64| field(pool, self.pool_entries + (index & 0xffff) * WORD);
        let source_holder = if self.source_is_in_class != 0 { class } else { pool };
        let symbols = [
            field(class, self.class_name),
            constant(field(const_method, self.name_index)),
            constant(field(source_holder, self.source_index)),
        ];
        let code_size = field(const_method, self.code_size) & 0xffff;
        let size = u64::from(field(const_method, self.size) as u32) * WORD;
        let before = self.bytecodes + code_size;
        let tables =
            Span { start: const_method.wrapping_add(before), length: size.saturating_sub(before) };
        Method { const_method, code_size, tables, symbols }
    }

    /// Tells a method from others that were or will be at its address, once its class is unloaded.
    /// Their symbols too take each other's addresses, and those have only 16 random bits, so the
    /// texts count. `hash_bytes` is given at most [`HASHED_BYTES`], for [`hash_words`].
    #[inline(always)]
    pub fn fingerprint(
        &self,
        method: u64,
        read: impl Fn(u64) -> u64,
        mut hash_bytes: impl FnMut(u64, u64) -> u64,
    ) -> u64 {
        if self.archive.contains(method) {
            return 0;
        }
        let Method { code_size, tables, symbols, .. } = self.locate(method, &read);
        let lines = hash_bytes(tables.start, tables.length.min(HASHED_BYTES));
        let mut hash = mix(mix(code_size, tables.length << 16), lines);
        for symbol in symbols {
            let head = read(if self.archive.contains(symbol) { 0 } else { symbol });
            let length = head >> (self.symbol_length % WORD * 8) & 0xffff;
            // Generated names differ at their ends.
            let (end, hashed) =
                (symbol.wrapping_add(self.symbol_text + length), length.min(HASHED_BYTES));
            let text = hash_bytes(end.wrapping_sub(hashed), hashed);
            hash = mix(mix(mix(hash, symbol), head & self.symbol_mask), text);
        }
        hash >> BYTECODE_BITS
    }
}

/// For bytes that are padded with zeros to [`HASHED_BYTES`].
#[inline(always)]
pub fn hash_words(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(0, mix)
}

/// The meaning of a Java frame's `value` and `detail`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JavaFrame {
    /// Of `bytecode`, the address of the current one, only the low bits are kept.
    Interpreted { method: u64, fingerprint: u64, bytecode: u64 },
    /// `offset` leads from the nmethod to the return address.
    Compiled { nmethod: u64, compile_id: u64, offset: u64 },
}

impl JavaFrame {
    #[inline(always)]
    pub fn encode(self) -> (u64, u64) {
        match self {
            Self::Interpreted { method, fingerprint, bytecode } => {
                (method & !1, fingerprint << BYTECODE_BITS | bytecode & BYTECODE_MASK)
            }
            Self::Compiled { nmethod, compile_id, offset } => {
                (nmethod | 1, compile_id << 32 | offset & 0xffff_ffff)
            }
        }
    }

    pub fn decode(value: u64, detail: u64) -> Self {
        if value & 1 == 0 {
            let (fingerprint, bytecode) = (detail >> BYTECODE_BITS, detail & BYTECODE_MASK);
            Self::Interpreted { method: value, fingerprint, bytecode }
        } else {
            let (compile_id, offset) = (detail >> 32, detail & 0xffff_ffff);
            Self::Compiled { nmethod: value - 1, compile_id, offset }
        }
    }

    /// The index of an interpreted frame's `bytecode`, given the address of the method's first.
    pub fn bytecode_index(bytecode: u64, first: u64) -> u64 {
        bytecode.wrapping_sub(first) & BYTECODE_MASK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a method whose structs all lie at 0, with its class's name at 8 and its line table at 64.
    fn fingerprint(name: &[u8; 16], line_table: &[u8; 16]) -> u64 {
        const SYMBOL: u64 = 8;
        let offsets = MethodOffsets {
            size: 1,
            class_name: 2,
            bytecodes: 64,
            symbol_mask: !0,
            symbol_text: 8,
            ..MethodOffsets::default()
        };
        let read = |address| match address {
            1 => (64 + 16) / WORD,
            2 => SYMBOL,
            SYMBOL => 16,
            _ => 0,
        };
        let hash_bytes = |address, length| {
            let bytes = if address == 64 { line_table } else { name };
            hash_words(bytes[..length as usize].iter().map(|&byte| byte.into()))
        };
        offsets.fingerprint(0, read, hash_bytes)
    }

    #[test]
    fn methods_with_the_same_addresses_and_symbol_headers_differ_by_their_texts() {
        let first = fingerprint(b"shop/Plugin00035", b"line table, old.");
        assert_ne!(first, fingerprint(b"shop/Plugin00036", b"line table, old."));
        assert_ne!(first, fingerprint(b"shop/Plugin00035", b"line table, new."));
    }
}
