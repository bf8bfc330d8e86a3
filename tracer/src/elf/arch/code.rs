//! Decodes a file's instructions on demand.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{
    Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};
use tracer_common::probe::Register as Probed;

use super::cfi::Cfi;
use crate::elf::file::ElfFile;
use crate::elf::symbols::Slot;

const PAGE: u64 = 4096;
const LONGEST_INSTRUCTION: u64 = 15;
const MAX_CACHED_PAGES: usize = 256;
/// Every loop over instructions draws on this, which bounds the time that one file can take.
const MAX_DECODED: usize = 4 << 20;

/// The registers that a probe can read, by their names there and in the decoder.
pub(super) const REGISTERS: [(Probed, Register); 15] = [
    (Probed::Rdi, Register::RDI),
    (Probed::Rsi, Register::RSI),
    (Probed::Rdx, Register::RDX),
    (Probed::Rcx, Register::RCX),
    (Probed::R8, Register::R8),
    (Probed::R9, Register::R9),
    (Probed::Rax, Register::RAX),
    (Probed::Rbx, Register::RBX),
    (Probed::R10, Register::R10),
    (Probed::R11, Register::R11),
    (Probed::R12, Register::R12),
    (Probed::R13, Register::R13),
    (Probed::R14, Register::R14),
    (Probed::R15, Register::R15),
    (Probed::Rbp, Register::RBP),
];

pub struct Code<'a> {
    pub elf: &'a ElfFile,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
    decoded: std::cell::Cell<usize>,
    cfi: OnceCell<Cfi>,
    import_slots: OnceCell<HashMap<u64, Slot>>,
}

/// Where a call or jump leads, seen through the procedure linkage table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// Known if the code is in this file.
    pub address: Option<u64>,
    /// Known if the loader binds it.
    pub import: Option<String>,
    /// Known if an `IFUNC` of this file chooses it: the address of that symbol.
    pub resolver: Option<u64>,
}

impl<'a> Code<'a> {
    pub fn new(elf: &'a ElfFile) -> Self {
        Self {
            elf,
            pages: RefCell::default(),
            decoded: 0.into(),
            cfi: OnceCell::new(),
            import_slots: OnceCell::new(),
        }
    }

    pub(super) fn at(&self, address: u64) -> Option<Instruction> {
        if self.decoded.replace(self.decoded.get() + 1) >= MAX_DECODED {
            return None;
        }
        let segment = self.elf.segment_at(address).filter(|it| it.executable)?.addresses();
        let start = (address - address % PAGE).max(segment.start);
        let mut pages = self.pages.borrow_mut();
        if !pages.contains_key(&start) {
            if pages.len() == MAX_CACHED_PAGES {
                pages.clear();
            }
            let size = (PAGE + LONGEST_INSTRUCTION).min(segment.end - start);
            pages.insert(start, self.elf.read(self.elf.offset_of(start)?, size).ok()?);
        }
        let bytes = pages[&start].get((address - start) as usize..)?;
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }

    /// The instructions of a range, up to the first that cannot be decoded.
    pub(super) fn within(&self, range: Range<u64>) -> impl Iterator<Item = Instruction> {
        std::iter::successors(self.at(range.start), |it| self.at(it.next_ip()))
            .take_while(move |it| it.ip() < range.end)
    }

    pub(super) fn cfi(&self) -> &Cfi {
        self.cfi.get_or_init(|| Cfi::read(self.elf).unwrap_or_default())
    }

    pub(super) fn target(&self, branch: &Instruction) -> Target {
        let Some(address) = direct_target(branch) else { return self.through_slot(branch) };
        let stub = self.within(address..u64::MAX).find(|it| it.mnemonic() != Mnemonic::Endbr64);
        match stub {
            Some(jump) if jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand() => {
                self.through_slot(&jump)
            }
            _ => Target { address: Some(address), ..Target::default() },
        }
    }

    fn through_slot(&self, branch: &Instruction) -> Target {
        if !branch.is_ip_rel_memory_operand() {
            return Target::default();
        }
        let slots = self.import_slots.get_or_init(|| self.elf.import_slots().unwrap_or_default());
        match slots.get(&branch.ip_rel_memory_address()) {
            Some(&Slot::Import(index)) => (self.elf.import(index))
                .map(|it| Target { address: it.address, import: Some(it.name), resolver: None })
                .unwrap_or_default(),
            Some(&Slot::Resolver(at)) => Target { resolver: Some(at), ..Target::default() },
            None => Target::default(),
        }
    }
}

pub(super) fn probe_register(register: Register) -> Option<Probed> {
    REGISTERS.iter().find(|it| it.1 == register).map(|it| it.0)
}

pub(super) fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub(super) fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

pub(super) fn is_jump(instruction: &Instruction) -> bool {
    use FlowControl::{ConditionalBranch, IndirectBranch, UnconditionalBranch};
    matches!(instruction.flow_control(), ConditionalBranch | UnconditionalBranch | IndirectBranch)
}

pub(super) fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        && !matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}

/// Whether every supported kernel emulates the instruction instead of single-stepping it.
/// The lengths rule out prefixes, some of which the kernel refuses.
pub(super) fn is_emulated(instruction: &Instruction) -> bool {
    let length = instruction.len();
    match instruction.code() {
        Opcode::Push_r64 => length == 1 + usize::from(instruction.op0_register() >= Register::R8),
        Opcode::Nopd => length == 1,
        Opcode::Jmp_rel8_64 => length == 2,
        Opcode::Jmp_rel32_64 | Opcode::Call_rel32_64 => length == 5,
        _ => instruction.is_jcc_short() && length == 2 || instruction.is_jcc_near() && length == 6,
    }
}

/// What an instruction changes.
pub(super) struct Effects {
    /// Whole registers, of which any part may change.
    registers: Vec<Register>,
    pub stores_outside_stack: bool,
}

impl Effects {
    pub fn of(instruction: &Instruction) -> Self {
        let writes = |access| {
            !matches!(
                access,
                OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
            )
        };
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        let registers = info.used_registers().iter().filter(|it| writes(it.access()));
        let mut stores = info.used_memory().iter().filter(|it| writes(it.access()));
        Self {
            registers: registers.map(|it| it.register().full_register()).collect(),
            stores_outside_stack: stores.any(|it| it.base() != Register::RSP),
        }
    }

    pub fn writes(&self, register: Register) -> bool {
        self.registers.contains(&register)
    }
}

/// The destination and source of a move between whole registers.
pub(super) fn register_copy(instruction: &Instruction) -> Option<(Register, Register)> {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    (instruction.mnemonic() == Mnemonic::Mov && to.is_gpr64() && from.is_gpr64())
        .then_some((to, from))
}

/// By how many bytes the stack has grown at the next instruction, if that is a constant.
pub(super) fn stack_growth(instruction: &Instruction, effects: &Effects) -> Option<i64> {
    if !effects.writes(Register::RSP) || is_call(instruction) {
        return Some(0);
    }
    let constant = || instruction.try_immediate(1).ok().map(|it| it as i64);
    match (instruction.mnemonic(), instruction.op0_register()) {
        (Mnemonic::Sub, Register::RSP) => constant(),
        (Mnemonic::Add, Register::RSP) => constant().map(|it| -it),
        (Mnemonic::Pop, Register::RSP) => None,
        (Mnemonic::Push | Mnemonic::Pop, _) => {
            Some(-i64::from(instruction.stack_pointer_increment()))
        }
        _ => None,
    }
}
