//! Which owners the pages in RAM and in swap belong to.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use procfs::FromRead;
use procfs::process::Stat;
use tracer_common::owner::Owner;

use super::maps::Mapping;
use super::pagemap::Pagemap;
use super::target::View;
use super::title;
use crate::model::pages::{Pages, Residency};
use crate::model::regions::{Regions, Source};

/// How long resident figures stay fresh, for everyone who reads them unasked.
///
/// A reading holds up the process's own mapping calls for about 6 ms a resident gigabyte and 4 µs a
/// mapping. This pause between readings keeps that to a hundredth of the time.
pub(crate) fn min_interval(resident_bytes: u64, mappings: usize) -> Duration {
    Duration::from_micros((resident_bytes >> 20) * 600 + mappings as u64 * 400)
}

/// Minor page faults so far. They are set against the pages, so read them right after `smaps`.
pub(crate) fn faults(view: View) -> u64 {
    Stat::from_file(view.path("stat")).map_or(0, |stat| stat.minflt)
}

/// `mappings` come from `smaps`. The caller fills in the faults.
pub(crate) fn read(view: View, mappings: &[Mapping], regions: &Regions) -> io::Result<Residency> {
    let sources = pages_by_source(view, mappings, regions)?;
    let stat = Stat::from_file(view.path("stat")).map_err(io::Error::other)?;
    Ok(Residency {
        page_tables: view.status().and_then(|status| Some(status.vmpte? * 1024)),
        parent_pid: u32::try_from(stat.ppid).ok().filter(|&pid| pid != 0),
        title: title::read(view, &stat),
        ..Residency::new(sources, Timestamp::now())
    })
}

/// The resident bytes of each source. The sum is that of the mappings.
pub fn by_source(
    view: View,
    mappings: &[Mapping],
    regions: &Regions,
) -> io::Result<HashMap<Source, u64>> {
    let sources = pages_by_source(view, mappings, regions)?;
    Ok(sources.into_iter().map(|(source, pages)| (source, pages.resident)).collect())
}

/// Each sum is that of the mappings. One that /proc has merged from several sources is split by its pages.
fn pages_by_source(
    view: View,
    mappings: &[Mapping],
    regions: &Regions,
) -> io::Result<HashMap<Source, Pages>> {
    let pagemap = Pagemap::open(view)?;
    let mut sources = HashMap::<Source, Pages>::new();
    for mapping in mappings {
        let whole = Pages { resident: mapping.resident, ..mapping.pages };
        if whole == Pages::default() {
            continue;
        }
        let mut pieces = regions.within(mapping.range.clone());
        pieces.sort_by_key(|(range, _)| range.end - range.start);
        // The largest piece gets what the others leave, so its pages need no reading.
        let largest = pieces.pop().map_or((Owner::UNKNOWN, 0), |(_, label)| label.source());
        let mut left = whole;
        for (range, label) in pieces.into_iter().filter(|(_, label)| label.source() != largest) {
            let share = pagemap.share(range, whole)?.zip(left, u64::min);
            *sources.entry(label.source()).or_default() += share;
            left = left.zip(share, u64::saturating_sub);
        }
        *sources.entry(largest).or_default() += left;
    }
    Ok(sources)
}
