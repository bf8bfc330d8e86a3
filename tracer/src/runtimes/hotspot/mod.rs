//! HotSpot as a runtime. `crate::hotspot` reads its structures.

mod figures;
mod instance;
mod libjvm;
mod objects;

pub use libjvm::recognise;
