//! The names and lines of one method.

use tracer_common::runtimes::hotspot::{
    HASHED_BYTES, JavaFrame, Method, MethodOffsets, hash_words,
};

use crate::hotspot::{Vm, source_name};
use crate::model::printable;
use crate::model::site::{Frame, Language};
use crate::process::memory::words;
use crate::runtimes::hotspot::stream::Stream;

const MODULE: &str = "[java]";
const HAS_LINE_TABLE: u64 = 1;
/// The line table of the largest method that a class file can hold.
const LONGEST_LINE_TABLE: u64 = 1 << 19;
const LONGEST_NAME: usize = 1024;

/// A frame, or None for a method that Java's own stack traces leave out, such as a lambda's glue.
pub type Call = Option<Frame>;

pub struct Methods<'a> {
    pub vm: &'a Vm,
    pub offsets: &'a MethodOffsets,
    pub jdk: u64,
}

impl Methods<'_> {
    /// None unless the method at `address` is still the one that the kernel side saw.
    pub fn interpreted(&self, address: u64, fingerprint: u64, bytecode: u64) -> Option<Call> {
        let method = self.locate(address);
        let first = method.const_method.wrapping_add(self.offsets.bytecodes);
        let index = JavaFrame::bytecode_index(bytecode, first);
        let call = self.call(address, (method.code_size != 0).then_some(index))?;
        // Checked last: if the method is there now, it was there while it was read.
        (self.fingerprint(address) == fingerprint).then_some(call)
    }

    /// The method at `address`, at one of its bytecodes if that is known.
    pub fn call(&self, address: u64, bytecode_index: Option<u64>) -> Option<Call> {
        let method = self.locate(address);
        if bytecode_index.is_some_and(|index| index >= method.code_size) {
            return None;
        }
        let [class, name, source] = method.symbols;
        let function = format!("{}.{}", source_name(&self.text(class)?), self.utf8(name)?);
        let file = if source == 0 { None } else { Some(printable(&self.utf8(source)?)) };
        let (flags, is_hidden) = self.flags(address, &method)?;
        let line = bytecode_index.filter(|_| flags & HAS_LINE_TABLE != 0).and_then(|index| {
            let length = method.tables.length.min(LONGEST_LINE_TABLE) as usize;
            Stream::new(&self.vm.memory.bytes(method.tables.start, length)?, self.jdk)
                .line_at(index)
        });
        Some((!is_hidden).then(|| Frame {
            function: Some(printable(&function)),
            module: MODULE.into(),
            file,
            line,
            language: Some(Language::Java),
            ..Frame::default()
        }))
    }

    fn word(&self, address: u64) -> u64 {
        self.vm.memory.bits(address).unwrap_or(0)
    }

    fn fingerprint(&self, address: u64) -> u64 {
        let hash_bytes = |at, length| {
            let mut bytes = self.vm.memory.bytes(at, length as usize).unwrap_or_default();
            bytes.resize(HASHED_BYTES as usize, 0);
            hash_words(words(&bytes))
        };
        self.offsets.fingerprint(address, |at| self.word(at), hash_bytes)
    }

    fn locate(&self, address: u64) -> Method {
        self.offsets.locate(address, |at| self.word(at))
    }

    fn text(&self, symbol: u64) -> Option<Vec<u8>> {
        // The JVM's own form of UTF-8 has no zero byte.
        let mut text = self.vm.name(symbol).filter(|it| !it.is_empty() && !it.contains(&0))?;
        text.truncate(LONGEST_NAME);
        Some(text)
    }

    fn utf8(&self, symbol: u64) -> Option<String> {
        Some(String::from_utf8_lossy(&self.text(symbol)?).into_owned())
    }

    /// The flags of its `ConstMethod`, and whether it is hidden: a flag that moved there in JDK 21.
    fn flags(&self, address: u64, method: &Method) -> Option<(u64, bool)> {
        const HIDDEN_IN_METHOD: u64 = 1 << 3;
        const HIDDEN_IN_CONST_METHOD: u64 = 1 << 12;
        let read = |object, field| self.vm.memory.bits(self.vm.place(object, field)?);
        if let Some(flags) = read(method.const_method, "ConstMethod::_flags._flags") {
            return Some((flags, flags & HIDDEN_IN_CONST_METHOD != 0));
        }
        let is_hidden = read(address, "Method::_flags")? & HIDDEN_IN_METHOD != 0;
        Some((read(method.const_method, "ConstMethod::_flags")?, is_hidden))
    }
}
