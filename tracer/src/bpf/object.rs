//! The compiled kernel programs, and their parts by name once they are loaded.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map as AyaMap;

pub static OBJECT: &[u8] = aya::include_bytes_aligned!("tracer.bpf.o");

pub fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut aya::programs::Program> {
    ebpf.program_mut(name).with_context(|| format!("the kernel object has no program {name}"))
}

pub fn map_fd<'a>(ebpf: &'a Ebpf, name: &str) -> Result<BorrowedFd<'a>> {
    fd_of(ebpf.map(name).with_context(|| format!("the kernel object has no map {name}"))?)
}

pub fn fd_of(map: &AyaMap) -> Result<BorrowedFd<'_>> {
    match map {
        AyaMap::Array(data)
        | AyaMap::ArrayOfMaps(data)
        | AyaMap::HashMap(data)
        | AyaMap::RingBuf(data) => Ok(data.fd().as_fd()),
        _ => bail!("the kernel object has a map of an unexpected type"),
    }
}
