//! What the kernel knows of a running process, for the search for unreachable blocks.

use std::fs;
use std::time::Duration;

use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;

use super::reach::{Holdings, NoVerdict, Observer};
use crate::bpf::RegisterReader;
use crate::process::View;

pub struct LiveObserver {
    pid: u32,
    view: View,
    registers: RegisterReader,
    epoll_descriptors: Vec<String>,
}

impl LiveObserver {
    pub fn open(pid: u32, view: View) -> Result<Self, NoVerdict> {
        let mut epoll_descriptors = Vec::new();
        for descriptor in fs::read_dir(view.path("fd")).map_err(|_| ended())?.flatten() {
            match fs::read_link(descriptor.path()).unwrap_or_default().to_str() {
                Some("anon_inode:[eventpoll]") => {
                    epoll_descriptors.extend(descriptor.file_name().into_string());
                }
                Some("anon_inode:[io_uring]") => {
                    return Err(NoVerdict("io_uring may hold pointers in the kernel".into()));
                }
                _ => {}
            }
        }
        let registers = RegisterReader::open(pid).map_err(no_registers)?;
        let observer = Self { pid, view, registers, epoll_descriptors };
        observer.check_swap().map(|()| observer)
    }

    fn check_swap(&self) -> Result<(), NoVerdict> {
        match self.view.status().ok_or_else(ended)?.vmswap {
            None | Some(0) => Ok(()),
            Some(_) => Err(NoVerdict("pointers may lie in pages that are swapped out".into())),
        }
    }

    fn epoll_data(&self) -> Vec<u64> {
        let info = |descriptor| fs::read_to_string(self.view.path(&format!("fdinfo/{descriptor}")));
        let data = |line: &str| {
            u64::from_str_radix(line.split_once(" data:")?.1.split_whitespace().next()?, 16).ok()
        };
        let infos = self.epoll_descriptors.iter().flat_map(info);
        infos.flat_map(|info| Vec::from_iter(info.lines().filter_map(data))).collect()
    }
}

impl Observer for LiveObserver {
    fn holdings(&self) -> Result<Holdings, NoVerdict> {
        self.check_swap()?;
        let mappings = self.view.mappings().map_err(|_| ended())?;
        let threads = self.registers.read().map_err(no_registers)?;
        if threads.is_empty() {
            return Err(ended());
        }
        Ok(Holdings {
            mappings,
            stack_pointers: threads.iter().map(|thread| thread.stack_pointer).collect(),
            registers: threads.iter().flat_map(|thread| thread.general).collect(),
            epoll_data: self.epoll_data(),
        })
    }

    fn cpu_time(&self) -> Option<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.pid as i32)).ok()?;
        let total = Duration::from(clock_gettime(clock).ok()?);
        // The time of a thread that is on a processor is added up only at each tick.
        let is_running = |thread: fs::DirEntry| {
            let stat = fs::read(thread.path().join("stat")).unwrap_or_default();
            memchr::memrchr(b')', &stat)
                .is_some_and(|name_end| stat.get(name_end + 2) == Some(&b'R'))
        };
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid)).ok()?.flatten();
        (!threads.any(is_running)).then_some(total)
    }
}

fn no_registers(error: anyhow::Error) -> NoVerdict {
    NoVerdict(format!("pointers may lie in registers, which cannot be read ({error:#})"))
}

fn ended() -> NoVerdict {
    NoVerdict("the process ended".into())
}
