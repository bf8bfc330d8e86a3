//! A place for a probe.

use tracer_common::probe::Register;

/// An instruction to probe, and the state of the function just before it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub address: u64,
    pub arguments: Vec<Register>,
    /// How far the stack pointer is below the return address.
    pub pushed: u16,
    /// The kernel does not emulate the instruction.
    pub stepped: bool,
    /// For a branch that is an exit only one way, the x86 condition code of that way.
    pub condition: Option<u8>,
}
