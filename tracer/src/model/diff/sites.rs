//! Matches call sites across snapshots, runs and builds.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::{Pair, same_process};
use crate::model::site::{Frame, Site, SiteKind};
use crate::model::snapshot::Process;
use crate::model::usage::{Malloc, Usage};

pub struct SiteDiff<'a> {
    /// The later snapshot's, if it has one.
    pub site: &'a Site,
    /// Summed over the sites that only their offsets tell apart. Without peaks, which do not add up.
    pub usage: Pair<Usage>,
    pub vanished: bool,
}

impl SiteDiff<'_> {
    pub fn live_bytes(&self) -> Pair<u64> {
        self.usage.map(|usage| self.site.kind.live_bytes(usage))
    }
}

/// Module or source file, function, and offset or line, as far as each means the same on both sides.
type FrameKey<'a> = (&'a str, Option<&'a str>, Option<u64>);

pub fn compare<'a>(sides: Pair<Option<&'a Process>>, with_malloc: bool) -> Vec<SiteDiff<'a>> {
    let sites = sides.map(|side| side.and_then(|process| process.sites.as_deref()).unwrap_or(&[]));
    let builds = sites.map(|sites| build_ids(sites));
    let one_process = sides.before.zip(sides.after).is_none_or(|(old, new)| same_process(old, new));
    let frame_key = |frame: &'a Arc<Frame>| -> FrameKey<'a> {
        if let Some((function, file, line)) = frame.source_position() {
            // Between two runs the source may have been edited.
            return (file.unwrap_or(""), function, line.filter(|_| one_process).map(u64::from));
        }
        let (module, function) = (frame.module.as_str(), frame.function.as_deref());
        let ids = builds.map(|ids| ids.get(module).copied());
        let offsets_hold = match (ids.before, ids.after) {
            _ if one_process => true,
            (Some(old), Some(new)) => old == new,
            // Of an unknown build a name is the surer; generated code moves with every run.
            _ => function.is_none() && !module.starts_with('['),
        };
        if offsets_hold { (module, None, Some(frame.offset)) } else { (module, function, None) }
    };

    let mut diffs: Vec<SiteDiff> = Vec::new();
    let mut index = HashMap::new();
    for (list, is_baseline) in [(sites.after, false), (sites.before, true)] {
        for site in list.iter().filter(|site| with_malloc || site.kind == SiteKind::Mmap) {
            // Inlined frames repeat their caller's offset, and come and go with debug files.
            let frames = site.stack.iter().filter(|it| !it.inlined || it.language.is_some());
            let frames: Vec<FrameKey> = frames.map(frame_key).collect();
            let at = *index.entry((site.kind, &site.category, &site.label, frames)).or_insert_with(
                || {
                    let malloc = if site.kind == SiteKind::Malloc {
                        Malloc::ZERO
                    } else {
                        Malloc::default()
                    };
                    let usage = Pair::same(Usage { malloc, ..Default::default() });
                    diffs.push(SiteDiff { site, usage, vanished: is_baseline });
                    diffs.len() - 1
                },
            );
            let usage = &mut diffs[at].usage;
            if is_baseline { &mut usage.before } else { &mut usage.after }.add_current(&site.usage);
        }
    }
    diffs.sort_by_key(|diff| {
        let bytes = diff.live_bytes();
        (with_malloc && diff.site.backs_malloc(), Reverse((bytes.delta().abs(), bytes.after)))
    });
    diffs
}

fn build_ids(sites: &[Site]) -> HashMap<&str, &str> {
    let frames = sites.iter().flat_map(|site| &site.stack);
    frames.filter_map(|frame| Some((frame.module.as_str(), frame.build_id.as_deref()?))).collect()
}
