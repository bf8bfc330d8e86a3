//! Which owners the resident pages belong to.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use tracer_common::owner::Owner;

use super::maps::Mapping;
use super::target::View;
use crate::model::address_space::PAGE;
use crate::model::regions::{Regions, Source};

const PRESENT: u64 = 1 << 63;
const PAGES_AT_ONCE: u64 = 1 << 14;

/// The sum is that of the mappings. One that /proc has merged from several sources is split by its pages.
pub fn by_source(
    view: View,
    mappings: &[Mapping],
    regions: &Regions,
) -> io::Result<HashMap<Source, u64>> {
    let pagemap = File::open(view.path("pagemap"))?;
    let mut resident = HashMap::new();
    for mapping in mappings.iter().filter(|mapping| mapping.resident != 0) {
        let mut pieces = regions.within(mapping.range.clone());
        pieces.sort_by_key(|(range, _)| range.end - range.start);
        // The largest piece gets what the others leave, so its pages need no reading.
        let largest = pieces.pop().map_or((Owner::UNKNOWN, 0), |(_, label)| label.source());
        let mut left = mapping.resident;
        for (range, label) in pieces.into_iter().filter(|(_, label)| label.source() != largest) {
            let bytes = present_bytes(&pagemap, range)?.min(left);
            *resident.entry(label.source()).or_default() += bytes;
            left -= bytes;
        }
        *resident.entry(largest).or_default() += left;
    }
    Ok(resident)
}

fn present_bytes(pagemap: &File, range: Range<u64>) -> io::Result<u64> {
    let (mut present, end) = (0, range.end / PAGE);
    for first in (range.start / PAGE..end).step_by(PAGES_AT_ONCE as usize) {
        let mut entries = vec![[0; 8]; (end - first).min(PAGES_AT_ONCE) as usize];
        pagemap.read_exact_at(entries.as_flattened_mut(), first * 8)?;
        present += entries.into_iter().filter(|&it| u64::from_le_bytes(it) & PRESENT != 0).count();
    }
    Ok(present as u64 * PAGE)
}
