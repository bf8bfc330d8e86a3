//! What a thread keeps while the frames of each runtime are walked.

pub mod hotspot;
pub mod python;
pub mod v8;
