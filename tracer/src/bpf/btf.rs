//! The offsets of the kernel's fields, from its BTF.

use anyhow::{Context, Result};
use btf_rs::{Backend, Btf, Struct, Type};
use tracer_common::kernel::Offsets;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub fn open() -> Result<Btf> {
    // Mapping is far smaller, but sysfs allows it only from Linux 6.16.
    Btf::from_file_with_backend(PATH, Backend::Mmap)
        .or_else(|_| Btf::from_file_with_backend(PATH, Backend::Cache))
        .with_context(|| format!("cannot read {PATH}"))
}

pub fn offsets() -> Result<Offsets> {
    let btf = open()?;
    let find = |name: &str| -> Result<Struct> {
        let types = btf.resolve_types_by_name(name)?.into_iter();
        let mut structs =
            types.filter_map(|it| if let Type::Struct(it) = it { Some(it) } else { None });
        structs.next().with_context(|| format!("this kernel has no struct {name}"))
    };
    let at = |parent: &Struct, field: &str| {
        member(&btf, parent, field).with_context(|| format!("this kernel has no field {field}"))
    };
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
    })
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
