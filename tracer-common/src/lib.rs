//! What the kernel programs and the tracer must agree on.

#![cfg_attr(not(test), no_std)]

pub mod jvm;
pub mod probe;
pub mod unwind;
