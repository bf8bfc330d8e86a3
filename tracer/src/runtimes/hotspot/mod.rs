//! HotSpot as a runtime. `crate::hotspot` reads its structures.

mod census;
mod figures;
mod frames;
mod instance;
mod libjvm;
mod objects;
mod stream;

pub use census::take as census;
pub use libjvm::recognise;
