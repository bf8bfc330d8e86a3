//! Multi-uprobe links (Linux 6.6): many probes that go in and come out together.
//!
//! aya has none, and a program must be loaded for them, so the object is linked a second time here.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};

use super::point::Point;
use super::sys::create;

const MULTI: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
const SESSION: u32 = 57;
const RETURN_PROBES: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Entry,
    Return,
    /// At the entry, and at the return if the program then asks for that (Linux 6.13).
    Session,
}

impl When {
    fn attach_type(self) -> u32 {
        if self == Self::Session { SESSION } else { MULTI }
    }
}

type Program = Arc<OnceLock<Result<OwnedFd, i32>>>;

pub struct Linked {
    object: Object,
    btf: OwnedFd,
    /// Each is loaded on first use. The lock is not held for that, as the verifier takes its time.
    loaded: Mutex<HashMap<(&'static str, u32), Program>>,
    pub has_sessions: bool,
}

impl Linked {
    /// None where the links are missing, or filter by thread and not by process, as before Linux 6.10.
    pub fn new(ebpf: &Ebpf) -> Result<Option<Self>> {
        let mut object = Object::parse(super::OBJECT)?;
        let features = aya::features().btf().context("this kernel cannot load BTF")?;
        let btf =
            object.fixup_and_sanitize_btf(features)?.context("no BTF in the object")?.to_bytes();
        // SAFETY: the bytes outlive the call, and their length is given.
        let btf = unsafe {
            create(bpf_cmd::BPF_BTF_LOAD, |attr| {
                attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
                attr.__bindgen_anon_7.btf_size = btf.len() as u32;
            })
        }?;
        let maps = std::mem::take(&mut object.maps);
        let fd = |name: &str| super::map_fd(ebpf, name).map(|fd| fd.as_raw_fd());
        let maps = maps.iter().map(|(name, map)| Ok((name.as_str(), fd(name)?, map)));
        let code = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(maps.collect::<Result<Vec<_>>>()?.into_iter(), &code)?;
        object.relocate_calls(&code)?;

        let linked = Self { object, btf, loaded: Mutex::default(), has_sessions: false };
        // A directory cannot be probed; what counts is which argument the kernel finds fault with.
        let refusal = |when, pid| {
            let point = [Point { file_offset: 0, cookie: 0 }];
            linked.link("on_nothing", when, c"/", &point, pid).err()?.raw_os_error()
        };
        let is_known = |when| refusal(when, std::process::id()) == Some(libc::EBADF);
        let usable = is_known(When::Entry) && refusal(When::Entry, u32::MAX) == Some(libc::EINVAL);
        let has_sessions = usable && is_known(When::Session);
        Ok(usable.then_some(Self { has_sessions, ..linked }))
    }

    pub fn sum_over_programs(&self, figure: impl Fn(BorrowedFd) -> u64) -> u64 {
        let loaded = self.loaded.lock().unwrap();
        loaded.values().filter_map(|it| it.get()?.as_ref().ok()).map(|fd| figure(fd.as_fd())).sum()
    }

    /// Loads it on first use. The descriptor stays open for as long as `self` lives.
    pub fn program(&self, name: &'static str, when: When) -> io::Result<RawFd> {
        let attach_type = when.attach_type();
        let program = self.loaded.lock().unwrap().entry((name, attach_type)).or_default().clone();
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::ENOENT);
        let program = program.get_or_init(|| self.load(name, attach_type).map_err(errno));
        program
            .as_ref()
            .map(AsRawFd::as_raw_fd)
            .map_err(|&errno| io::Error::from_raw_os_error(errno))
    }

    pub fn link(
        &self,
        name: &'static str,
        when: When,
        path: &CStr,
        points: &[Point],
        pid: u32,
    ) -> io::Result<OwnedFd> {
        assert_ne!(pid, 0, "pid 0 would probe every process");
        let (program, attach_type) = (self.program(name, when)?, when.attach_type());
        let (offsets, cookies): (Vec<u64>, Vec<u64>) =
            points.iter().map(|point| (point.file_offset, point.cookie)).unzip();
        // SAFETY: the path and both arrays outlive the call, and their length is given.
        unsafe {
            create(bpf_cmd::BPF_LINK_CREATE, |attr| {
                attr.link_create.__bindgen_anon_1.prog_fd = program as u32;
                attr.link_create.attach_type = attach_type;
                let link = &mut attr.link_create.__bindgen_anon_3.uprobe_multi;
                (link.path, link.pid) = (path.as_ptr() as u64, pid);
                (link.offsets, link.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
                link.cnt = points.len() as u32;
                link.flags = if when == When::Return { RETURN_PROBES } else { 0 };
            })
        }
    }

    fn load(&self, name: &str, attach_type: u32) -> io::Result<OwnedFd> {
        let program = self.object.programs.get(name).ok_or(io::ErrorKind::NotFound)?;
        let function = &self.object.functions[&program.function_key()];
        let (function_info, name) = (function.func_info.func_info_bytes(), CString::new(name)?);
        // SAFETY: the instructions, the licence and the records outlive the call; lengths are given.
        unsafe {
            create(bpf_cmd::BPF_PROG_LOAD, |attr| {
                let load = &mut attr.__bindgen_anon_3;
                load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
                load.expected_attach_type = attach_type;
                load.insns = function.instructions.as_ptr() as u64;
                load.insn_cnt = function.instructions.len() as u32;
                load.license = program.license.as_ptr() as u64;
                load.prog_btf_fd = self.btf.as_raw_fd() as u32;
                load.func_info = function_info.as_ptr() as u64;
                load.func_info_cnt = function.func_info.len() as u32;
                load.func_info_rec_size = function.func_info_rec_size as u32;
                for (to, &from) in load.prog_name[..15].iter_mut().zip(name.as_bytes()) {
                    *to = from as _;
                }
            })
        }
    }
}
