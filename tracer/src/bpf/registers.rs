//! The registers of a process's threads, read by a task iterator, so that no thread is stopped.
//!
//! The kernel saves them at each entry from user space. Those of a thread that is on a processor
//! are therefore from its last system call or interrupt.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};

use super::btf;
use super::sys::create;

/// x86-64's `pt_regs`: the general registers come first.
const SAVED_WORDS: usize = 21;
const GENERAL_WORDS: usize = 15;
const STACK_POINTER_WORD: usize = 19;
const SAVED_BYTES: i32 = SAVED_WORDS as i32 * 8;

const LOAD: u8 = 0x79;
const COPY: u8 = 0xbf;
const SET: u8 = 0xb7;
const ADD: u8 = 0x07;
const JUMP_IF_EQUAL: u8 = 0x15;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const PROBE_READ_KERNEL: i32 = 113;
const SEQ_WRITE: i32 = 127;
const TASK_PT_REGS: i32 = 175;

/// The operation, the target and source registers, an offset and a constant. The program is not in
/// the kernel object, because a census must not have to create that object's tables.
const PROGRAM: [(u8, u8, u8, i16, i32); 16] = [
    // The context is a pointer to the iterator's state, then the task, which is null at the end.
    (LOAD, 6, 1, 0, 0),
    (LOAD, 1, 1, 8, 0),
    (JUMP_IF_EQUAL, 1, 0, 11, 0),
    (CALL, 0, 0, 0, TASK_PT_REGS),
    // Copy the registers to the stack.
    (COPY, 7, 10, 0, 0),
    (ADD, 7, 0, 0, -SAVED_BYTES),
    (COPY, 1, 7, 0, 0),
    (SET, 2, 0, 0, SAVED_BYTES),
    (COPY, 3, 0, 0, 0),
    (CALL, 0, 0, 0, PROBE_READ_KERNEL),
    // Write them to the iterator's file.
    (LOAD, 1, 6, 0, 0),
    (COPY, 2, 7, 0, 0),
    (SET, 3, 0, 0, SAVED_BYTES),
    (CALL, 0, 0, 0, SEQ_WRITE),
    (SET, 0, 0, 0, 0),
    (EXIT, 0, 0, 0, 0),
];

pub(crate) struct Registers {
    pub general: [u64; GENERAL_WORDS],
    pub stack_pointer: u64,
}

pub(crate) struct RegisterReader {
    link: OwnedFd,
}

impl RegisterReader {
    pub fn open(pid: u32) -> Result<Self> {
        assert_ne!(pid, 0, "pid 0 would read every process");
        let program = load().context("the kernel refuses a task iterator")?;
        // `bpf_iter_link_info` for tasks: a thread, a process, or a pidfd.
        let filter = [0, pid, 0];
        // SAFETY: the filter outlives the call, and its length is given.
        let link = unsafe {
            create(bpf_cmd::BPF_LINK_CREATE, |attr| {
                attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
                attr.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
                let iterator = &mut attr.link_create.__bindgen_anon_3.__bindgen_anon_1;
                iterator.iter_info = filter.as_ptr() as u64;
                iterator.iter_info_len = size_of_val(&filter) as u32;
            })
        }?;
        Ok(Self { link })
    }

    /// One entry a thread; none once the process has gone.
    pub fn read(&self) -> Result<Vec<Registers>> {
        // SAFETY: the command takes no address.
        let iterator = unsafe {
            create(bpf_cmd::BPF_ITER_CREATE, |attr| {
                attr.iter_create.link_fd = self.link.as_raw_fd() as u32;
            })
        }?;
        let mut bytes = Vec::new();
        File::from(iterator).read_to_end(&mut bytes)?;
        let threads = bytes.as_chunks::<8>().0.as_chunks::<SAVED_WORDS>().0.iter();
        let registers = |saved: &[[u8; 8]; SAVED_WORDS]| Registers {
            general: std::array::from_fn(|index| u64::from_ne_bytes(saved[index])),
            stack_pointer: u64::from_ne_bytes(saved[STACK_POINTER_WORD]),
        };
        Ok(threads.map(registers).collect())
    }
}

fn load() -> Result<OwnedFd> {
    // Reading the kernel's BTF takes longer than the census of a small process. The function's id is
    // the later of the two with this name.
    static TARGET: LazyLock<Option<u32>> = LazyLock::new(|| {
        btf::open().ok()?.resolve_ids_by_name("bpf_iter_task").ok()?.into_iter().max()
    });
    let target = TARGET.context("this kernel's BTF has no task iterator")?;
    let instructions = PROGRAM.map(|(operation, to, from, offset, constant)| {
        let head = u16::from_le_bytes([operation, from << 4 | to]);
        u64::from(head) | u64::from(offset as u16) << 16 | u64::from(constant as u32) << 32
    });
    // SAFETY: the instructions and the licence outlive the call, and their length is given.
    let program = unsafe {
        create(bpf_cmd::BPF_PROG_LOAD, |attr| {
            let load = &mut attr.__bindgen_anon_3;
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
            load.expected_attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
            load.attach_btf_id = target;
            load.insns = instructions.as_ptr() as u64;
            load.insn_cnt = instructions.len() as u32;
            load.license = c"Dual MIT/GPL".as_ptr() as u64;
        })
    }?;
    Ok(program)
}
