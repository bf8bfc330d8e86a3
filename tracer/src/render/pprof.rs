//! A gzipped pprof heap profile.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use tracer_common::owner::is_runtime_library;

use super::pprof_schema::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};
use super::remarks;
use super::stacks::{self, Stack};
use super::view::{GroupBy, Sort, View};
use crate::model::site::{Frame, SiteKind};
use crate::model::snapshot::{Process, Snapshot};
use crate::model::{code, printable};

/// Go's four, which sum to the report's malloc figures, then the committed bytes of mappings.
const SAMPLE_TYPES: [(&str, &str); 5] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
    ("mapped_space", "bytes"),
];

pub fn snapshot(snapshot: &Snapshot, view: View) -> Result<Vec<u8>> {
    let mut builder = Builder::default();
    builder.string("");
    // pprof takes the first mapping for the program.
    if let Some(process) = snapshot.processes.first() {
        let frame = program_frame(process);
        let build_id = frame.and_then(|it| it.build_id.as_deref());
        builder.mapping(frame.map_or(&process.comm, |it| &it.module), build_id.unwrap_or(""));
    }
    for process in &snapshot.processes {
        for stack in stacks::of_process(process) {
            builder.sample(process, &stack, view.group_by);
        }
    }
    let traces_malloc = snapshot.processes.iter().any(|p| p.total.usage.malloc.bytes.is_some());
    let value_type =
        |(name, unit)| ValueType { name: builder.string(name), unit: builder.string(unit) };
    let profile = Profile {
        sample_type: SAMPLE_TYPES.map(value_type).into(),
        default_sample_type: builder.string(match view.sort {
            _ if !traces_malloc => "mapped_space",
            Sort::Allocated => "alloc_space",
            _ => "inuse_space",
        }),
        comment: remarks::doubts(snapshot).iter().map(|doubt| builder.string(doubt)).collect(),
        time_nanos: snapshot.taken_at.as_nanosecond().try_into().unwrap_or(0),
        ..builder.profile
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    Ok(gzip.finish()?)
}

/// A frame in the executable: one in a file named like the process, or else a stack's `_start`.
fn program_frame(process: &Process) -> Option<&Arc<Frame>> {
    let sites = || process.sites.iter().flatten();
    let native = |frame: &&Arc<Frame>| {
        frame.language.is_none() && !is_runtime_library(frame.module.as_bytes())
    };
    let named = |frame: &&Arc<Frame>| frame.module.starts_with(&process.comm);
    let outermost = sites().filter(|site| site.complete).filter_map(|site| site.stack.last());
    sites().flat_map(|site| &site.stack).filter(named).chain(outermost).find(native)
}

/// Writes each string, function, mapping and location once.
#[derive(Default)]
struct Builder<'a> {
    profile: Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<(i64, i64), u64>,
    mappings: HashMap<(i64, i64), u64>,
    calls: HashMap<&'a [Arc<Frame>], u64>,
    captions: HashMap<u64, u64>,
}

impl<'a> Builder<'a> {
    fn sample(&mut self, process: &Process, stack: &Stack<'a>, group_by: GroupBy) {
        let (malloc, mmap) = (stack.usage.after.malloc, stack.usage.after.mmap);
        let values = match stack.kind {
            SiteKind::Malloc => {
                [malloc.allocations, malloc.allocated_bytes, malloc.count, malloc.bytes, None]
            }
            SiteKind::Mmap => [None, None, None, None, Some(mmap.committed)],
        };
        let value = values.map(|value| value.unwrap_or(0).try_into().unwrap_or(i64::MAX));
        if value == [0; 5] {
            return;
        }
        let calls = stack.frames().split_inclusive(|frame| !frame.inlined);
        let mut location_id: Vec<u64> = calls.map(|frames| self.call(frames)).collect();
        let caption =
            if stack.site.is_some() { stack.gap() } else { Some(format!("[{}]", stack.category)) };
        location_id.extend(caption.map(|caption| self.caption(&caption)));

        let pid = process.pid.to_string();
        let labels = [("category", stack.category), ("comm", &process.comm), ("pid", &pid)];
        let frame = stack.site.and_then(|site| site.user_frame()).map(|frame| code::place(frame));
        let package =
            stack.site.filter(|_| group_by == GroupBy::Package).map(|it| group_by.name(it));
        let optional = [("frame", frame.as_deref()), ("package", package.as_deref())];
        let optional = optional.into_iter().filter_map(|(key, text)| Some((key, text?)));
        let labels = labels.into_iter().chain(optional);
        let label = labels
            .map(|(key, text)| Label { key: self.string(key), text: self.string(text) })
            .collect();
        self.profile.sample.push(Sample { location_id, value: value.into(), label });
    }

    /// One return address: the functions inlined there, then the one that holds them.
    fn call(&mut self, frames: &'a [Arc<Frame>]) -> u64 {
        if let Some(&id) = self.calls.get(frames) {
            return id;
        }
        let line = |frame: &Arc<Frame>| Line {
            function_id: self.function(&frame.name(), frame.file.as_deref().unwrap_or("")),
            line: frame.line.unwrap_or(0).into(),
        };
        let line = frames.iter().map(line).collect();
        let mapping_id =
            self.mapping(&frames[0].module, frames[0].build_id.as_deref().unwrap_or(""));
        let id = self.profile.location.len() as u64 + 1;
        self.profile.location.push(Location { id, mapping_id, address: frames[0].offset, line });
        self.calls.insert(frames, id);
        id
    }

    /// A location that is only a name.
    fn caption(&mut self, name: &str) -> u64 {
        let function_id = self.function(name, "");
        *self.captions.entry(function_id).or_insert_with(|| {
            let id = self.profile.location.len() as u64 + 1;
            let line = vec![Line { function_id, line: 0 }];
            self.profile.location.push(Location { id, line, ..Default::default() });
            id
        })
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, filename) = (self.string(name), self.string(file));
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.profile.function.len() as u64 + 1;
            self.profile.function.push(Function { id, name, filename });
            id
        })
    }

    fn mapping(&mut self, module: &str, build_id: &str) -> u64 {
        let (filename, build_id) = (self.string(module), self.string(build_id));
        *self.mappings.entry((filename, build_id)).or_insert_with(|| {
            let id = self.profile.mapping.len() as u64 + 1;
            // Names are final: pprof must not look for a local file of that name.
            self.profile.mapping.push(Mapping { id, filename, build_id, has_functions: true });
            id
        })
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.string_table.push(printable(text));
            self.profile.string_table.len() as i64 - 1
        })
    }
}
