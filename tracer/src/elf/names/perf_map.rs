//! The names that a JIT compiler writes to `/tmp/perf-PID.map`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, anyhow, ensure};
use rangemap::RangeMap;

use super::debug_files::open_in;
use crate::model::site::Frame;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub struct PerfMap {
    /// The start of each function and its name. A later line covers code that was replaced.
    functions: RangeMap<u64, (u64, Box<str>)>,
}

impl PerfMap {
    /// That of the process with this root directory, which knows itself by `pid`.
    pub fn find(root: &File, pid: u32) -> Option<Self> {
        Self::read(open_in(root, format!("/tmp/perf-{pid}.map").as_ref())?).ok()
    }

    /// Like `find`, for a process that runs as `user`. Anyone can write to `/tmp`, so a map that
    /// is neither that user's nor root's is refused. An error is a notice for the report.
    pub fn find_for_user(root: &File, pid: u32, user: u32) -> Result<Self> {
        let path = format!("/tmp/perf-{pid}.map");
        let Some(file) = open_in(root, path.as_ref()) else { return Ok(Self::default()) };
        let owner = file.metadata()?.uid();
        ensure!(
            owner == user || owner == 0,
            "{path} is ignored: it belongs to user {owner}, and the process runs as user {user}"
        );
        Self::read(file).map_err(|error| anyhow!("{path} is ignored: {error:#}"))
    }

    /// Lines that make no sense are skipped: the process may be writing the last one.
    pub fn read(file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "the perf map is not a regular file");
        ensure!(
            metadata.len() <= MAX_FILE_BYTES,
            "the perf map is over {} MB",
            MAX_FILE_BYTES >> 20
        );
        let mut functions = RangeMap::new();
        for line in BufReader::new(file.take(metadata.len())).split(b'\n') {
            if let Some((range, name)) = parse(&String::from_utf8_lossy(&line?)) {
                functions.insert(range.clone(), (range.start, name.into()));
            }
        }
        Ok(Self { functions })
    }

    /// The frame of a return address in generated code.
    pub fn frame(&self, address: u64) -> Frame {
        let function = self.functions.get(&address.saturating_sub(1));
        Frame {
            function: function.map(|it| it.1.to_string()),
            function_offset: function.map(|it| address - it.0),
            module: "[anonymous]".to_owned(),
            offset: address,
            ..Frame::default()
        }
    }
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim_start_matches('\u{feff}').trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let range = number(start)?..number(start)?.checked_add(number(size)?)?;
    let name = name.trim_start();
    (!range.is_empty()).then(|| (range, &name[..name.floor_char_boundary(MAX_NAME_BYTES)]))
}
