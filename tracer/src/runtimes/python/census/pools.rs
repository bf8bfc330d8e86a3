//! Counts the blocks in pymalloc's pools, by what they hold.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::rc::Rc;
use std::time::Instant;

use super::arenas::{Arena, Arenas};
use super::blocks::{Buffer, Contents, DICT_TABLES, buffers, contents, word_at};
use super::containers::length_offset;
use super::native::Native;
use super::objects::Objects;
use super::types::Type;
use crate::model::census::{Class, Heap, kind};
use crate::process::memory::{Budget, Memory, PAGE, Part, resident};

const POOL_HEADER: u64 = 48;
const SMALLEST_BLOCK: u64 = 16;
const LARGEST_BLOCK: u64 = 512;
const LONGEST_KEPT: usize = 64;
const SPARE_OBJECTS: &str = "freed objects kept for reuse";

/// Adds the heap and its classes to `part`. Returns the addresses of the longest containers.
pub fn count(
    memory: &dyn Memory,
    objects: &Objects,
    arenas: &Arenas,
    native: &mut Native,
    budget: &Budget,
    part: &mut Part,
) -> Vec<u64> {
    let counting = budget.share(0.6);
    let mut count = Count::new(objects, arenas, native, &counting);
    let (began, total) = (Instant::now(), arenas.all.len() as u64);
    let (mut next, mut read) = (0, 0);
    while let Some(arena) = arenas.all.get(next as usize) {
        budget.report("reading Python's objects", next, total);
        count.weight = counting.stride(began, read, total - next);
        count.add_arena(memory, arena);
        (next, read) = (next + count.weight, read + 1);
    }
    if read < total {
        part.notes
            .push(format!("Python's figures are estimated from {read} of its {total} arenas."));
    }
    if count.unreadable != 0 {
        part.notes.push(format!(
            "{} bytes of Python's arenas were swapped out or changing, and are in no class.",
            count.unreadable
        ));
    }
    part.is_partial |= read < total || count.unreadable != 0;
    part.classes = count.classes();
    let resident: u64 = arenas.ranges().into_iter().map(|it| resident(memory, it, budget)).sum();
    let resident = (!budget.is_spent()).then_some(resident);
    if resident.is_none() {
        part.is_partial = true;
        part.notes.push("Time ran out before Python's resident pages were counted.".into());
    }
    part.heaps.push(Heap {
        kind: kind::PYTHON.into(),
        resident,
        used: Some(count.used.bytes),
        blocks: Some(count.used.count),
        free: Some(count.free),
        free_resident: resident.map(|it| count.free_resident.min(it)),
        missed: (count.unreadable != 0).then_some(count.unreadable),
        estimated: read < total,
        ..Heap::default()
    });
    count.longest.into_iter().map(|Reverse((_, address))| address).collect()
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    bytes: u64,
    largest: u64,
}

impl Tally {
    fn add(&mut self, count: u64, size: u64) {
        self.count += count;
        self.bytes += count * size;
        self.largest = self.largest.max(if count == 0 { 0 } else { size });
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
        self.largest = self.largest.max(other.largest);
    }
}

/// A pool's blocks that do not say what they are, and how many pointers to each kind of buffer lead here.
#[derive(Clone, Copy, Default)]
struct Headless {
    size: u16,
    count: u32,
    claims: [u32; Buffer::ALL.len()],
}

struct Count<'a> {
    objects: &'a Objects<'a>,
    arenas: &'a Arenas,
    native: &'a mut Native,
    budget: &'a Budget,
    /// How many arenas the present one stands for.
    weight: u64,
    used: Tally,
    free: u64,
    free_resident: u64,
    unreadable: u64,
    by_type: HashMap<u64, (Rc<Type>, Tally)>,
    dict_tables: Tally,
    spare: Tally,
    /// By pool.
    headless: HashMap<u64, Headless>,
    longest: BinaryHeap<Reverse<(u64, u64)>>,
}

impl<'a> Count<'a> {
    fn new(
        objects: &'a Objects,
        arenas: &'a Arenas,
        native: &'a mut Native,
        budget: &'a Budget,
    ) -> Self {
        Self {
            objects,
            arenas,
            native,
            budget,
            weight: 1,
            used: Tally::default(),
            free: 0,
            free_resident: 0,
            unreadable: 0,
            by_type: HashMap::new(),
            dict_tables: Tally::default(),
            spare: Tally::default(),
            headless: HashMap::new(),
            longest: BinaryHeap::new(),
        }
    }

    fn add_arena(&mut self, memory: &dyn Memory, arena: &Arena) {
        let (pool_bytes, end) = (self.arenas.pool_bytes, arena.start + self.arenas.arena_bytes);
        let mut bytes = vec![0; (arena.pools.end - arena.pools.start) as usize];
        let is_whole = memory.read(arena.pools.start, &mut bytes) == 0;
        let runs = memory.resident_runs(arena.start..end);
        let resident = |start: u64, end: u64| -> u64 {
            runs.iter().map(|it| it.end.min(end).saturating_sub(it.start.max(start))).sum()
        };
        let (mut taken, mut taken_resident) = (0, 0);
        let addresses = arena.pools.clone().step_by(pool_bytes as usize);
        for (address, pool) in addresses.zip(bytes.chunks_exact(pool_bytes as usize)) {
            let has_header = is_whole || resident(address, address + PAGE) != 0;
            let used = has_header.then(|| self.add_pool(address, pool)).flatten();
            self.unreadable += if used.is_none() { self.weight * pool_bytes } else { 0 };
            let used = used.unwrap_or(pool_bytes);
            taken += used;
            taken_resident += used.min(resident(address, address + pool_bytes));
        }
        // An arena that is not aligned has room for one pool less.
        let room = (end - arena.pools.start) / pool_bytes * pool_bytes;
        self.free += self.weight * room.saturating_sub(taken);
        self.free_resident += self.weight * (resident(arena.start, end) - taken_resident);
    }

    /// Returns the bytes that are not free, overhead included; None if the header makes no sense.
    fn add_pool(&mut self, address: u64, pool: &[u8]) -> Option<u64> {
        let used = u64::from(word_at(pool, 0)? as u32);
        if used == 0 {
            return Some(0);
        }
        let size = ((word_at(pool, 32)? >> 32) + 1) * SMALLEST_BLOCK;
        let room = (pool.len() as u64 - POOL_HEADER) / size;
        let carved = u64::from(word_at(pool, 40)? as u32).checked_sub(POOL_HEADER)? / size;
        if size > LARGEST_BLOCK || used > carved || carved > room {
            return None;
        }
        let mut is_free = vec![false; carved as usize];
        let mut link = word_at(pool, 8)?;
        while let Some(offset) = link.checked_sub(address + POOL_HEADER)
            && let Some(slot @ false) = is_free.get_mut((offset / size) as usize)
        {
            *slot = true;
            link = word_at(pool, POOL_HEADER + offset).unwrap_or(0);
        }
        self.used.add(self.weight * used, size);
        // Most pools hold long runs of one type.
        let mut last: Option<Rc<Type>> = None;
        let blocks =
            (0..).zip(pool[POOL_HEADER as usize..].chunks_exact(size as usize)).zip(is_free);
        for ((index, block), _) in blocks.filter(|(_, is_free)| !is_free).take(used as usize) {
            let type_at = |at| {
                last.clone().filter(|it| it.address == at).or_else(|| self.objects.type_at(at))
            };
            match contents(self.objects.version.minor, block, size, type_at) {
                Contents::Object(of) => {
                    self.add_object(address + POOL_HEADER + index * size, &of, block);
                    last = Some(of);
                }
                Contents::DictTable => self.dict_tables.add(self.weight, size),
                Contents::Spare => self.spare.add(self.weight, size),
                Contents::Unknown => {
                    let headless = self.headless.entry(address).or_default();
                    headless.size = size as u16;
                    headless.count = headless.count.saturating_add(self.weight as u32);
                }
            }
        }
        Some(pool.len() as u64 - (room - used) * size)
    }

    fn add_object(&mut self, block_address: u64, of: &Rc<Type>, block: &[u8]) {
        let tally =
            self.by_type.entry(of.address).or_insert_with(|| (of.clone(), Tally::default()));
        tally.1.add(self.weight, block.len() as u64);
        if of.kind.is_plain_data() {
            return;
        }
        let address = block_address + of.header;
        for (buffer, at) in buffers(self.objects.version.minor, of, block) {
            if self.native.is_in_arena(at) {
                let pool =
                    self.headless.entry(at / self.arenas.pool_bytes * self.arenas.pool_bytes);
                let claims = &mut pool.or_default().claims[buffer as usize];
                *claims = claims.saturating_add(self.weight as u32);
            } else {
                self.native.add_buffer(at, buffer, self.budget);
            }
        }
        self.native.add_owner(address, of, block, self.budget);
        let length = length_offset(of.kind).and_then(|it| word_at(block, of.header + it));
        let shortest = self.longest.peek().filter(|_| self.longest.len() == LONGEST_KEPT);
        if let Some(length) = length.filter(|&it| shortest.is_none_or(|least| it > least.0.0)) {
            self.longest.push(Reverse((length, address)));
            if self.longest.len() > LONGEST_KEPT {
                self.longest.pop();
            }
        }
    }

    fn classes(&self) -> Vec<Class> {
        let mut by_name: HashMap<String, Tally> = HashMap::new();
        by_name.insert(DICT_TABLES.into(), self.dict_tables);
        by_name.insert(SPARE_OBJECTS.into(), self.spare);
        for (of, tally) in self.by_type.values() {
            by_name.entry(of.name.clone()).or_default().merge(*tally);
        }
        for pool in self.headless.values() {
            let (size, mut left) = (u64::from(pool.size), pool.count);
            for buffer in Buffer::ALL {
                let count = pool.claims[buffer as usize].min(left);
                by_name.entry(buffer.name().into()).or_default().add(count.into(), size);
                left -= count;
            }
            by_name.entry(Class::name_of_size(size)).or_default().add(left.into(), size);
        }
        let class = |(name, Tally { count, bytes, largest })| Class {
            heap: kind::PYTHON.into(),
            name,
            count,
            bytes,
            size: (bytes == count * largest).then_some(largest),
            ..Class::default()
        };
        by_name.into_iter().filter(|(_, it)| it.count != 0).map(class).collect()
    }
}
