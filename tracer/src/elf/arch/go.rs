//! What the instructions of Go's runtime tell of it.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

/// The fixed addresses that the code at `address` reads, writes or takes.
pub fn data_references(code: &[u8], address: u64) -> Vec<u64> {
    let fixed = instructions(code, address).filter(Instruction::is_ip_rel_memory_operand);
    fixed.map(|it| it.ip_rel_memory_address()).collect()
}

/// Where on the thread's stack `asmcgocall` keeps how deep the goroutine's stack was. It works that
/// out by a subtraction of registers, and stores it just below the pointer to the goroutine.
pub fn go_depth_slot(code: &[u8]) -> Option<u64> {
    let stored = |it: &Instruction| {
        let is_store = it.mnemonic() == Mnemonic::Mov && it.op0_kind() == OpKind::Memory;
        (is_store && it.memory_base() == Register::RSP).then(|| it.memory_displacement64())
    };
    let all = Vec::from_iter(instructions(code, 0));
    all.array_windows().find_map(|[goroutine, _, subtract, depth]| {
        let subtracts =
            subtract.mnemonic() == Mnemonic::Sub && subtract.op1_kind() == OpKind::Register;
        let slot = stored(depth).filter(|&slot| subtracts && slot < 1 << 10)?;
        (stored(goroutine)? == slot + 8).then_some(slot)
    })
}
