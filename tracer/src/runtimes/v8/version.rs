//! Where each known version of V8 keeps things. Offsets are in bytes from the start of an object.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use tracer_common::owner::Owner;
use tracer_common::runtimes::v8::Layout;

/// The numbers that a file publishes for debuggers, by their names without `v8dbg_`.
pub type Constants = HashMap<String, i32>;

#[derive(Clone, Debug)]
pub struct Version {
    pub offsets: &'static Offsets,
    pub types: Types,
    pub baseline_kind: u32,
    pub wasm_frame: u64,
    pub regexp_frame: u64,
}

/// The types of objects. They shift with a build's options, so they come from its constants.
#[derive(Clone, Debug, Default)]
pub struct Types {
    pub shared: u16,
    pub script: u16,
    pub scope: u16,
    pub oddball: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    pub code: u16,
    pub instructions: u16,
    pub weak_list: u16,
    pub byte_arrays: [u16; 2],
}

#[derive(Debug)]
pub struct Offsets {
    pub number: (i32, i32),
    pub function_shared: u64,
    pub shared_scope: u64,
    pub shared_script: u64,
    /// A scope's flags are a plain integer, and its place in the source comes before its variables.
    pub scope_has_fixed_range: bool,
    pub function_scope_type: u64,
    pub bytecode_positions: u64,
    pub bytecode_start: u64,
    /// Of a `Code`: its deoptimisation data or bytecode, which its table of positions follows.
    pub code_data: u64,
    pub code_flags: u64,
    pub code_size: u64,
    /// The size of the header before a `Code`'s instructions.
    pub instructions_start: u64,
    /// Indexes in deoptimisation data.
    pub literals_index: u64,
    pub shared_index: u64,
    pub shared_is_wrapped: bool,
    /// What a safepoint table has before its length.
    pub safepoints_prefix: usize,
    /// None if there is no Maglev.
    pub opcodes: Option<Opcodes>,
    pub page: PageOffsets,
    /// A digit for each bytecode: its size, and how many of its operands a prefix widens.
    pub bytecode_sizes: &'static [u8],
    pub bytecode_scalables: &'static [u8],
}

/// Those of translations.
#[derive(Debug)]
pub struct Opcodes {
    /// A digit for each opcode.
    pub operand_counts: &'static [u8],
    pub begin: [u8; 2],
}

impl Opcodes {
    pub fn repeat(&self) -> u8 {
        self.operand_counts.len() as u8 - 1
    }
}

/// Of the record that describes a page of the heap.
#[derive(Debug)]
pub struct PageOffsets {
    /// The page's second word points to the record. Otherwise the page starts with it.
    pub is_indirect: bool,
    pub size: u64,
    pub heap: u64,
    pub area_start: u64,
    pub area_end: u64,
}

/// Node 20.
const V11_3: Offsets = Offsets {
    number: (11, 3),
    function_shared: 24,
    shared_scope: 16,
    shared_script: 32,
    scope_has_fixed_range: false,
    function_scope_type: 2,
    bytecode_positions: 32,
    bytecode_start: 54,
    code_data: 16,
    code_flags: 48,
    code_size: 56,
    instructions_start: 16,
    literals_index: 2,
    shared_index: 6,
    shared_is_wrapped: false,
    safepoints_prefix: 0,
    opcodes: None,
    page: PageOffsets { is_indirect: false, size: 0, heap: 16, area_start: 24, area_end: 32 },
    bytecode_sizes: b"1111123455621211111244222322211123334224424434433344454533333333333333\
        3333333333222211122245545653455564455333333332222154124143423333111422\
        2222222222222222222242335211112112454412211111111111111111",
    bytecode_scalables: b"0000012342310100000133111211100002223113313313322233333322222222222222\
        2222222222111100011134434542344232244222222221111022012022212222000311\
        1111111111111111111131224100001001343301100000000000000000",
};

/// Node 22.
const V12_4: Offsets = Offsets {
    number: (12, 4),
    function_shared: 32,
    bytecode_positions: 24,
    bytecode_start: 64,
    code_data: 8,
    code_size: 52,
    instructions_start: 32,
    opcodes: Some(Opcodes {
        operand_counts: b"5333213432103311111111111111111101111121",
        begin: [12, 13],
    }),
    page: PageOffsets { is_indirect: false, size: 16, heap: 24, area_start: 32, area_end: 40 },
    bytecode_sizes: b"1111123455621211111244222322211123334242244244344353344454533333333333\
        3333333333333222211122245545653455564455333333333122211541241434233331\
        114222222222222222222222242335211112112454412211111111111111111",
    bytecode_scalables: b"0000012342310100000133111211100002223131133133133242233333322222222222\
        2222222222222111100011134434542344232244222222222011100220120222122220\
        003111111111111111111111131224100001001343301100000000000000000",
    ..V11_3
};

/// Node 24.
const V13_6: Offsets = Offsets {
    number: (13, 6),
    shared_scope: 24,
    shared_script: 40,
    scope_has_fixed_range: true,
    function_scope_type: 4,
    code_flags: 52,
    code_size: 56,
    literals_index: 3,
    shared_index: 7,
    shared_is_wrapped: true,
    safepoints_prefix: 4,
    opcodes: Some(Opcodes {
        operand_counts: b"643321343331003311101111111111111111101111121",
        begin: [14, 15],
    }),
    page: PageOffsets { is_indirect: true, size: 48, heap: 64, area_start: 72, area_end: 56 },
    bytecode_sizes: b"1111123455621211111244422223222111233342422444244434435334445453333333\
        3333333333333333322221122224554565345556445533333333312221154124143423\
        33311142222222222422222222222244235211112112454412211111111111111111",
    bytecode_scalables: b"0000012342310100000133311112111000022231311333133313324223333332222222\
        2222222222222222211110011113443454234423224422222222201110022012022212\
        22200031111111111311111111111133124100001001343301100000000000000000",
    ..V12_4
};

pub const KNOWN: [&Offsets; 3] = [&V11_3, &V12_4, &V13_6];

impl Version {
    /// The error completes "V8 12.4 is not read, as".
    pub fn new(number: (i32, i32), constants: &Constants) -> Result<Self> {
        let Some(offsets) = KNOWN.into_iter().find(|it| it.number == number) else {
            bail!("only those of Node 20, 22 and 24 are known");
        };
        let constant = |name: &str| {
            let value = constants.get(name).and_then(|&it| u16::try_from(it).ok());
            value.with_context(|| format!("it was built without v8dbg_{name}"))
        };
        let type_of = |class: &str, name: &str| constant(&format!("type_{class}__{name}_TYPE"));
        ensure!(constant("TaggedSize")? == 8, "it was built with compressed pointers");
        let expected = [
            ("class_JSFunction__shared__SharedFunctionInfo", offsets.function_shared),
            ("class_SharedFunctionInfo__flags__int", offsets.shared_script + 16),
            ("class_BytecodeArray__data__uintptr_t", offsets.bytecode_start),
            ("class_InstructionStream__instruction_start__uintptr_t", offsets.instructions_start),
            ("class_Script__eval_from_position__SMI", 80),
        ];
        for (name, offset) in expected {
            ensure!(u64::from(constant(name)?) == offset, "its objects are laid out differently");
        }
        let bytes = type_of("ByteArray", "BYTE_ARRAY")?;
        let trusted_bytes = type_of("TrustedByteArray", "TRUSTED_BYTE_ARRAY").unwrap_or(bytes);
        let types = Types {
            shared: type_of("SharedFunctionInfo", "SHARED_FUNCTION_INFO")?,
            script: type_of("Script", "SCRIPT")?,
            scope: type_of("ScopeInfo", "SCOPE_INFO")?,
            oddball: type_of("Oddball", "ODDBALL")?,
            bytecode: type_of("BytecodeArray", "BYTECODE_ARRAY")?,
            interpreter_data: type_of("InterpreterData", "INTERPRETER_DATA")?,
            code: type_of("Code", "CODE")?,
            instructions: type_of("InstructionStream", "INSTRUCTION_STREAM")?,
            weak_list: type_of("WeakArrayList", "WEAK_ARRAY_LIST")?,
            byte_arrays: [bytes, trusted_bytes],
        };
        Ok(Self {
            offsets,
            types,
            baseline_kind: constant("CodeKindBaseline")?.into(),
            wasm_frame: constant("frametype_WasmFrame")?.into(),
            regexp_frame: constant("frametype_IrregexpFrame")?.into(),
        })
    }

    pub fn layout(&self, file: Owner) -> Layout {
        Layout {
            owner: file.0.into(),
            function_shared: self.offsets.function_shared,
            shared_script_word: self.offsets.shared_script / 8,
            shared_type: self.types.shared.into(),
            script_type: self.types.script.into(),
            oddball_type: self.types.oddball.into(),
            wasm_mark: 2 * self.wasm_frame,
            regexp_mark: 2 * self.regexp_frame,
        }
    }
}
