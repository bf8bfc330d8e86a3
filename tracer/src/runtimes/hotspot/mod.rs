//! HotSpot as a runtime. `crate::hotspot` reads its structures.

pub mod census;
mod figures;
mod frames;
mod instance;
mod libjvm;
mod objects;
mod stream;

pub use libjvm::recognise;
