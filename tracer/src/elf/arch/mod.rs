//! All that is known here about x86-64 registers and instructions.

mod cfi;
mod code;
mod dwarf;
mod exits;
mod go;
mod inferred;
mod point;
mod prologue;
mod sweep;

pub use cfi::{Cfi, Function};
pub use code::{Code, Target};
pub use exits::exit_points;
pub use go::{data_references, go_depth_slot};
pub use inferred::{end_of_start_code, infer_rules};
pub use point::Point;
pub use prologue::{Stack, entry_point};
pub use sweep::{Escape, Sweep, forwards_to, only_wraps};
