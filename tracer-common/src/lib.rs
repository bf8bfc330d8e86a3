//! What the kernel programs and the tracer must agree on.

#![cfg_attr(not(test), no_std)]

pub mod book;
pub mod event;
pub mod frame;
pub mod jvm;
pub mod kernel;
pub mod ledger;
pub mod limits;
pub mod owner;
pub mod probe;
pub mod runtimes;
pub mod sampling;
pub mod table;
pub mod unwind;
