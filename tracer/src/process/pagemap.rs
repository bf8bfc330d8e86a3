//! Shares out the figures of one mapping among its parts, by what `pagemap` says of each page.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::target::View;
use crate::model::address_space::PAGE;
use crate::model::pages::Pages;

pub(super) const PRESENT: u64 = 1 << 63;
pub(super) const SWAPPED: u64 = 1 << 62;
/// Marked as swapped, but it never holds anything.
pub(super) const GUARD: u64 = 1 << 58;
const EXCLUSIVE: u64 = 1 << 56;
pub(super) const FRAME: u64 = (1 << 55) - 1;
/// Of /proc/kpageflags. MADV_FREE takes the second from an anonymous page.
const ANONYMOUS: u64 = 1 << 12;
const SWAP_BACKED: u64 = 1 << 14;

const PAGES_IN_HUGE: u64 = 512;
const PAGES_AT_ONCE: u64 = 32 * PAGES_IN_HUGE;
/// The flags of a page take a system call, so lazily freed pages are sampled.
const FLAG_SAMPLES: u64 = 256;

pub(super) struct Pagemap(File);

/// Numbers of pages.
#[derive(Default)]
struct Counts {
    present: u64,
    exclusive: u64,
    swapped: u64,
    huge: u64,
    /// The frames of some of the present pages, evenly spread.
    sampled: Vec<u64>,
}

impl Pagemap {
    pub fn open(view: View) -> io::Result<Self> {
        File::open(view.path("pagemap")).map(Self)
    }

    /// The share of `range` in `whole`, the figures of the mapping around it.
    pub fn share(&self, range: Range<u64>, whole: Pages) -> io::Result<Pages> {
        let counts = self.count(range.start / PAGE..range.end / PAGE)?;
        let (present, swap) = (counts.present * PAGE, counts.swapped * PAGE);
        let private = (counts.exclusive * PAGE).min(whole.private);
        // The zero page is present, yet in no figure.
        let all_shared = whole.resident.saturating_sub(whole.private);
        let shared = (present - private).min(all_shared);
        Ok(Pages {
            resident: private + shared,
            pss: private + scale(whole.pss.saturating_sub(whole.private), shared, all_shared),
            private,
            private_dirty: scale(whole.private_dirty, private, whole.private),
            copy_on_write: scale(whole.copy_on_write, shared, all_shared),
            swap,
            swap_pss: scale(whole.swap_pss, swap, whole.swap),
            lazy_free: match whole.lazy_free {
                0 => 0,
                _ => scale(present, lazily_freed(&counts.sampled), counts.sampled.len() as u64),
            },
            transparent_huge: counts.huge * PAGE,
            private_hugetlb: scale(whole.private_hugetlb, present, whole.hugetlb()),
            shared_hugetlb: scale(whole.shared_hugetlb, present, whole.hugetlb()),
        })
    }

    fn count(&self, pages: Range<u64>) -> io::Result<Counts> {
        let (mut counts, mut gap) = (Counts::default(), 1);
        // A huge page is told by all of its entries, so whole ones are read.
        let start = pages.start - pages.start % PAGES_IN_HUGE;
        for first in (start..pages.end).step_by(PAGES_AT_ONCE as usize) {
            let length = (pages.end - first).next_multiple_of(PAGES_IN_HUGE).min(PAGES_AT_ONCE);
            let mut entries = vec![[0; 8]; length as usize];
            // The reading comes short at the top of the address space.
            if self.0.read_at(entries.as_flattened_mut(), first * 8)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let entries: Vec<u64> = entries.into_iter().map(u64::from_le_bytes).collect();
            let starts = (first..).step_by(PAGES_IN_HUGE as usize);
            for (at, run) in starts.zip(entries.chunks(PAGES_IN_HUGE as usize)) {
                let is_huge = is_huge_page(run);
                for (_, &entry) in (at..).zip(run).filter(|(page, _)| pages.contains(page)) {
                    counts.swapped += u64::from(entry & SWAPPED != 0);
                    if entry & PRESENT != 0 {
                        counts.add_present(entry, is_huge, &mut gap);
                    }
                }
            }
        }
        Ok(counts)
    }
}

impl Counts {
    /// One page in `gap` is sampled, and the gap doubles whenever the samples run out.
    fn add_present(&mut self, entry: u64, is_huge: bool, gap: &mut u64) {
        if self.present.is_multiple_of(*gap) {
            if self.sampled.len() as u64 == FLAG_SAMPLES {
                self.sampled = self.sampled.iter().copied().step_by(2).collect();
                *gap *= 2;
            }
            self.sampled.push(entry & FRAME);
        }
        self.present += 1;
        self.exclusive += u64::from(entry & EXCLUSIVE != 0);
        self.huge += u64::from(is_huge);
    }
}

/// Whether the frames are consecutive and aligned. Only root sees them.
fn is_huge_page(entries: &[u64]) -> bool {
    let first = entries[0] & FRAME;
    first.is_multiple_of(PAGES_IN_HUGE)
        && (first..).zip(entries).all(|(frame, entry)| entry & (PRESENT | FRAME) == PRESENT | frame)
}

fn lazily_freed(frames: &[u64]) -> u64 {
    let Ok(all_flags) = File::open("/proc/kpageflags") else { return 0 };
    let is_lazy = |frame: &&u64| {
        let mut flags = [0; 8];
        all_flags.read_exact_at(&mut flags, **frame * 8).is_ok()
            && u64::from_le_bytes(flags) & (ANONYMOUS | SWAP_BACKED) == ANONYMOUS
    };
    frames.iter().filter(is_lazy).count() as u64
}

/// `bytes * part / whole`, and never more than `bytes`.
fn scale(bytes: u64, part: u64, whole: u64) -> u64 {
    let product = u128::from(bytes) * u128::from(part.min(whole));
    product.checked_div(whole.into()).unwrap_or(0) as u64
}
