//! The blocks that are followed by reading them, and what has become of each site's.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use tracer_common::owner::Owner;

use super::sizes::HEADER_FLAGS;
use crate::model::floors::Floors;
use crate::model::regions::{Regions, Source};
use crate::tracing::jobs::{BlockContents, BlockToRead};

/// Past this many, every other one is dropped.
const MOST_SAMPLES: usize = 1 << 15;
/// How much of a block's start is read.
const WORDS: u64 = 16;
/// A block counts once it has been found again after this long.
const FIRST_WAIT_NANOS: u64 = 200_000_000;
/// By then the block has been read many times.
const OLD_NANOS: u64 = 2_000_000_000;

pub struct Sample {
    pub source: Source,
    pub size: u64,
    /// How many blocks of its round it stands for.
    pub copies: f64,
    /// How many times longer than its round is the time that the round stands for.
    pub weight: f64,
    pub born: u64,
    /// It stands for blocks from this long before it, its round and the gap before that.
    pub span: u64,
    /// The burst in which it was born, or 0.
    pub burst: u64,
    /// Of the mapping that it lies in.
    pub region: Owner,
    pub state: Reading,
}

#[derive(Default)]
pub struct Reading {
    words: Option<Box<[u64]>>,
    /// A bit for each word that tells it from the site's sample before it.
    distinct: u32,
    at: u64,
    is_confirmed: bool,
    /// Some words have changed, and some distinct ones have not.
    is_rewritten: bool,
}

#[derive(Default)]
pub struct SiteRecord {
    /// Estimated bytes and calls.
    pub allocated: (f64, f64),
    /// A burst has seen one of its blocks being freed.
    pub frees_blocks: bool,
    pub died: u64,
    /// Old samples that seemed alive until a burst saw their addresses in use again.
    pub seen_again: u64,
    pub floors: Option<Floors>,
    pub peak_bytes: u64,
    last_words: Box<[u64]>,
}

#[derive(Default)]
pub struct Samples {
    has_headers: bool,
    by_address: BTreeMap<u64, Sample>,
    pub sites: HashMap<Source, SiteRecord>,
}

impl Samples {
    pub fn new(has_headers: bool) -> Self {
        Self { has_headers, ..Self::default() }
    }

    pub fn site(&mut self, source: Source) -> &mut SiteRecord {
        self.sites.entry(source).or_default()
    }

    pub fn add(&mut self, address: u64, sample: Sample) {
        self.site(sample.source);
        self.by_address.insert(address, sample);
        if self.by_address.len() > MOST_SAMPLES {
            let mut keeps = false;
            self.by_address.retain(|_, sample| {
                (sample.copies, keeps) = (2.0 * sample.copies, !keeps);
                keeps
            });
        }
    }

    pub fn site_numbers(&self) -> impl Iterator<Item = u64> {
        self.by_address.values().map(|sample| sample.source.1)
    }

    /// They must have no samples.
    pub fn forget_sites(&mut self, numbers: &HashSet<u64>) {
        self.sites.retain(|source, _| !numbers.contains(&source.1));
    }

    /// Those that count as alive, with their addresses.
    pub fn alive(&self) -> impl Iterator<Item = (&u64, &Sample)> {
        self.by_address.iter().filter(|(_, sample)| {
            let Reading { is_confirmed, is_rewritten, .. } = sample.state;
            is_confirmed && !(is_rewritten && self.sites[&sample.source].frees_blocks)
        })
    }

    /// A burst has seen this address being freed or handed out.
    pub fn on_seen(&mut self, address: u64, now: u64) {
        let Some(sample) = self.remove(address) else { return };
        let site = self.site(sample.source);
        site.frees_blocks = true;
        // Where most calls are seen, so are most deaths.
        let is_old = sample.state.is_confirmed && now.saturating_sub(sample.born) >= OLD_NANOS;
        site.seen_again += u64::from(is_old && sample.weight >= 2.0);
    }

    pub fn remove_overlapping(&mut self, range: Range<u64>) {
        let below = self.by_address.range(..range.end).rev();
        let overlapping = below.take_while(|(start, it)| *start + it.size > range.start);
        for address in Vec::from_iter(overlapping.map(|(&address, _)| address)) {
            self.remove(address);
        }
    }

    /// What to read at the end of a round.
    pub fn born_at(&self, born: u64) -> Vec<BlockToRead> {
        let new = self.by_address.iter().filter(|(_, it)| it.born == born);
        new.map(|(&address, sample)| self.request(address, sample)).collect()
    }

    /// What to read again. The older a block, the more seldom that is.
    pub fn due(&mut self, now: u64, regions: &Regions) -> Vec<BlockToRead> {
        let is_due = |it: &Sample| {
            let last = it.state.at.max(it.born);
            now >= last + FIRST_WAIT_NANOS.max((last - it.born) / 4)
        };
        let due = self.by_address.iter().filter(|(_, sample)| is_due(sample));
        let (mut requests, mut gone) = (Vec::new(), Vec::new());
        for (&address, sample) in due {
            // Whatever has been mapped in its place must not be read: it may be a device.
            let is_mapped = regions.at(address).is_some_and(|(_, label)| {
                label.committed && [sample.region, Owner::ALLOCATOR].contains(&label.owner)
            });
            match is_mapped {
                true => requests.push(self.request(address, sample)),
                false => gone.push(address),
            }
        }
        gone.into_iter().for_each(|address| _ = self.remove(address));
        requests
    }

    /// The blocks of `watched_burst` are known to be alive, since its probes are still in.
    pub fn on_read(&mut self, contents: Vec<BlockContents>, now: u64, watched_burst: Option<u64>) {
        for BlockContents { block, born, words } in contents {
            let found = self.by_address.get_mut(&block).filter(|it| it.born == born);
            let Some(Sample { state, source, burst, .. }) = found else { continue };
            let site = self.sites.entry(*source).or_default();
            state.at = now;
            // A page in swap is left there, and what lies in it has not been written to lately.
            let Some(mut words) = words else { continue };
            words.iter_mut().take(self.has_headers.into()).for_each(|it| *it &= !HEADER_FLAGS);
            let is_watched = watched_burst == Some(*burst);
            let is_alive = match &state.words {
                Some(old) if !is_watched => {
                    let same = mask(old, &words, |old, new| old == new);
                    state.is_rewritten |= **old != *words;
                    let has_header = !self.has_headers || same & 1 != 0;
                    !state.is_rewritten
                        || has_header && same & state.distinct != 0 && !site.frees_blocks
                }
                // It was not read while its death would have been seen.
                None if *burst != 0 && !is_watched => false,
                old => {
                    if old.is_none() {
                        let differs =
                            mask(&words, &site.last_words, |new, it| new != it && new != 0);
                        state.distinct = differs & !u32::from(self.has_headers);
                        site.last_words = words.clone();
                    }
                    state.words = Some(words);
                    true
                }
            };
            match is_alive {
                true => state.is_confirmed |= now - born >= FIRST_WAIT_NANOS,
                false => _ = self.remove(block),
            }
        }
    }

    /// Extends each site's history up to this tick.
    pub fn on_tick(&mut self, tick: u64) {
        let mut held = HashMap::<Source, f64>::new();
        self.alive().for_each(|(_, it)| *held.entry(it.source).or_default() += it.bytes());
        for (source, site) in &mut self.sites {
            let bytes = held.get(source).map_or(0, |&it| it as u64);
            site.peak_bytes = site.peak_bytes.max(bytes);
            if site.peak_bytes != 0 {
                let floors = site.floors.get_or_insert_with(|| Floors::starting_at(tick - 1));
                (floors.next_tick..tick).for_each(|_| floors.push(bytes, bytes));
            }
        }
    }

    fn request(&self, address: u64, sample: &Sample) -> BlockToRead {
        let header = u64::from(self.has_headers);
        let words = (header + (sample.size / 8).clamp(1, WORDS)) as usize;
        let start = address.saturating_sub(8 * header);
        BlockToRead { block: address, born: sample.born, start, words }
    }

    fn remove(&mut self, address: u64) -> Option<Sample> {
        let sample = self.by_address.remove(&address)?;
        self.site(sample.source).died += u64::from(sample.state.is_confirmed);
        Some(sample)
    }
}

impl Reading {
    pub fn confirmed() -> Self {
        Self { is_confirmed: true, ..Self::default() }
    }
}

impl Sample {
    /// The bytes that it stands for, had the process run no faster between the bursts than in them.
    pub fn bytes(&self) -> f64 {
        self.size as f64 * self.copies * self.weight
    }
}

/// A bit for each pair of words that passes the test.
fn mask(ours: &[u64], theirs: &[u64], test: fn(u64, u64) -> bool) -> u32 {
    let pairs = ours.iter().zip(theirs).enumerate();
    pairs.map(|(index, (&a, &b))| u32::from(test(a, b)) << index).sum()
}
