//! All that is known here about x86-64 registers and instructions.

mod code;
mod dwarf;
mod exits;
mod go;
mod inferred;
mod prologue;
mod sweep;

pub use code::{Code, Target};
pub use dwarf::rule_of;
pub use exits::exit_points;
pub use go::{data_references, go_depth_slot};
pub use inferred::{end_of_start_code, infer_rules};
pub use prologue::entry_point;
pub use sweep::{Escape, Sweep, forwards_to, only_wraps};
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
