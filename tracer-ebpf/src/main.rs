//! The kernel side: probes that count blocks and report mappings.
//!
//! Programs can be preempted, so scratch space is per thread, never per CPU.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(
    internal_features,
    reason = "the BPF target has no atomic read-modify-write in `core::sync`"
)]

mod arch;
mod atomic;
mod blocks;
mod events;
mod frames;
mod kernel;
mod ledger;
mod maps;
mod nesting;
mod probes;
mod runtime_state;
mod runtimes;
mod stack;
mod stack_window;
mod tables;
mod target;
mod thread;
mod vma_tree;
mod walk;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can get here.
    loop {}
}

// SAFETY: nothing else in the object has this name or section.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
