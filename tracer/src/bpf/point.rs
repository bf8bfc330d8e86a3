//! Where in a file a uprobe goes, and what its program is told there.

use crate::elf::Probe;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub file_offset: u64,
    pub cookie: u64,
}

impl From<Probe> for Point {
    fn from(probe: Probe) -> Self {
        Self { file_offset: probe.file_offset, cookie: probe.cookie.0 }
    }
}
