//! The offsets of the kernel's fields, from its BTF.

use anyhow::{Context, Result, ensure};
use btf_rs::{Backend, Btf, Struct, Type};
use tracer_common::kernel::{GAP_NODE_PIVOTS, NODE_PIVOTS, Offsets};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub fn open() -> Result<Btf> {
    // Mapping is far smaller, but sysfs allows it only from Linux 6.16.
    Btf::from_file_with_backend(PATH, Backend::Mmap)
        .or_else(|_| Btf::from_file_with_backend(PATH, Backend::Cache))
        .with_context(|| format!("cannot read {PATH}"))
}

/// What the kernel offers for seeing mapping calls at its `mmap_lock` tracepoints.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MmapLock {
    Unusable,
    /// Every page fault on the host takes the lock, and would pass the tracepoints (before Linux 6.4).
    TakenByFaults,
    Usable,
}

pub fn offsets() -> Result<(Offsets, MmapLock)> {
    let btf = open()?;
    let common = common_offsets(&btf)?;
    match with_mmap_lock(&btf, common) {
        Ok(all) if member(&btf, &find(&btf, "vm_area_struct")?, "vm_lock_seq").is_some() => {
            Ok((all, MmapLock::Usable))
        }
        Ok(all) => Ok((all, MmapLock::TakenByFaults)),
        Err(error) => {
            log::debug!("mmap_lock: {error:#}");
            Ok((common, MmapLock::Unusable))
        }
    }
}

fn common_offsets(btf: &Btf) -> Result<Offsets> {
    let (find, at) = (|name| find(btf, name), |parent: &Struct, field| at(btf, parent, field));
    let (task, signal, pid) = (find("task_struct")?, find("signal_struct")?, find("pid")?);
    let (dentry, vma) = (find("dentry")?, find("vm_area_struct")?);
    let inode = find("inode")?;
    // A `timespec64` under one name or another, until Linux 6.11 split it.
    let timespec = at(&inode, "i_mtime").or_else(|_| at(&inode, "__i_mtime")).ok();
    Ok(Offsets {
        task_tgid: at(&task, "tgid")?,
        task_mm: at(&task, "mm")?,
        task_files: at(&task, "files")?,
        task_signal: at(&task, "signal")?,
        task_blocked: at(&task, "blocked")?,
        task_exit_code: at(&task, "exit_code")?,
        task_group_leader: at(&task, "group_leader")?,
        task_thread_pid: at(&task, "thread_pid")?,
        signal_flags: at(&signal, "flags")?,
        signal_live: at(&signal, "live")?,
        signal_group_exit_code: at(&signal, "group_exit_code")?,
        signal_oom_mm: at(&signal, "oom_mm")?,
        pid_level: at(&pid, "level")?,
        pid_numbers: at(&pid, "numbers")?,
        pid_namespace_inode: at(&find("pid_namespace")?, "ns")? + at(&find("ns_common")?, "inum")?,
        files_table: at(&find("files_struct")?, "fdt")?,
        table_descriptors: at(&find("fdtable")?, "fd")?,
        file_dentry: at(&find("file")?, "f_path")? + at(&find("path")?, "dentry")?,
        dentry_name: at(&dentry, "d_name")? + at(&find("qstr")?, "name")?,
        dentry_superblock: at(&dentry, "d_sb")?,
        superblock_magic: at(&find("super_block")?, "s_magic")?,
        vma_end: at(&vma, "vm_end")?,
        task_signal_stack: at(&task, "sas_ss_sp")?,
        task_signal_stack_size: at(&task, "sas_ss_size")?,
        dentry_inode: at(&dentry, "d_inode")?,
        inode_number: at(&inode, "i_ino")?,
        inode_size: at(&inode, "i_size")?,
        inode_modified_seconds: timespec.map_or_else(|| at(&inode, "i_mtime_sec"), Ok)?,
        inode_modified_nanos: timespec
            .map_or_else(|| at(&inode, "i_mtime_nsec"), |it| Ok(it + 8))?,
        task_thread_pointer: at(&task, "thread")? + at(&find("thread_struct")?, "fsbase")?,
        ..Offsets::default()
    })
}

fn with_mmap_lock(btf: &Btf, common: Offsets) -> Result<Offsets> {
    let at = |name, field| at(btf, &find(btf, name)?, field);
    for (node, pivots) in [("maple_range_64", NODE_PIVOTS), ("maple_arange_64", GAP_NODE_PIVOTS)] {
        let layout = [at(node, "pivot")?, at(node, "slot")?];
        ensure!(layout == [8, 8 + 8 * pivots as u32], "{node} has an unknown layout");
    }
    ensure!(tracepoint_arguments(btf, "ma_write")? == 4, "ma_write has unknown arguments");
    // `write` is the last. Until Linux 6.14 the path of a cgroup comes between `mm` and it.
    let arguments = tracepoint_arguments(btf, "mmap_lock_released")?;
    ensure!(matches!(arguments, 2 | 3), "mmap_lock_released has unknown arguments");
    Ok(Offsets {
        mm_tree: at("mm_struct", "mm_mt")?,
        mm_break: at("mm_struct", "brk")?,
        tree_root: at("maple_tree", "ma_root")?,
        store_tree: at("ma_state", "tree")?,
        store_first: at("ma_state", "index")?,
        store_last: at("ma_state", "last")?,
        vma_flags: at("vm_area_struct", "vm_flags")?,
        vma_file: at("vm_area_struct", "vm_file")?,
        vma_start: at("vm_area_struct", "vm_start")?,
        lock_is_write: 8 * (arguments as u32 - 1),
        ..common
    })
}

/// A tracepoint has a type of function pointer, whose first parameter is not one of its arguments.
fn tracepoint_arguments(btf: &Btf, name: &str) -> Result<usize> {
    let types = btf.resolve_types_by_name(&format!("btf_trace_{name}"))?;
    let named = types.iter().filter_map(Type::as_btf_type);
    let count = named.flat_map(|it| btf.chained_type_iter(it)).find_map(|it| match it {
        Type::FuncProto(function) => function.parameters.len().checked_sub(1),
        _ => None,
    });
    count.with_context(|| format!("this kernel has no tracepoint {name}"))
}

fn find(btf: &Btf, name: &str) -> Result<Struct> {
    let types = btf.resolve_types_by_name(name)?.into_iter();
    let mut structs =
        types.filter_map(|it| if let Type::Struct(it) = it { Some(it) } else { None });
    structs.next().with_context(|| format!("this kernel has no struct {name}"))
}

fn at(btf: &Btf, parent: &Struct, field: &str) -> Result<u32> {
    member(btf, parent, field).with_context(|| format!("this kernel has no field {field}"))
}

/// Looks inside unnamed structs and unions too.
fn member(btf: &Btf, parent: &Struct, field: &str) -> Option<u32> {
    parent.members.iter().find_map(|it| {
        let within = match btf.resolve_name(it).unwrap_or_default().as_str() {
            "" => match btf.resolve_chained_type(it).ok()? {
                Type::Struct(inner) | Type::Union(inner) => member(btf, &inner, field)?,
                _ => return None,
            },
            name => (name == field).then_some(0)?,
        };
        Some(it.bit_offset() / 8 + within)
    })
}
