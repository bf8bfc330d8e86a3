//! The census of a small heap that is laid out by hand, as Python 3.12 would, and of damaged copies.

use std::collections::HashMap;

use proptest::prelude::*;

use super::*;
use crate::process::memory::{Block, FakeMemory};

const DATA: Range<u64> = 0x40_0000..0x41_0000;
const MALLOC: Range<u64> = 0x5500_0000_0000..0x5500_0010_0000;
const ARENA: u64 = 0x7f00_0000_0000;
const POOL: u64 = 16 << 10;
const LIST_OF_INTERPRETERS: u64 = DATA.start;
const INTERPRETER: u64 = DATA.start + 0x100;
const GC: u64 = 1 << 14;
const SESSIONS: u64 = 3000;

#[derive(Clone)]
struct Heap {
    memory: FakeMemory,
    next_static: u64,
    next_chunk: u64,
    next_pool: u64,
    /// By size: the pool being filled, and its blocks.
    pools: HashMap<u64, (u64, u64)>,
    types: HashMap<&'static str, u64>,
    /// Every word that was written.
    written: Vec<u64>,
    items: u64,
    pixels: u64,
    /// The word that holds the value of `app.SESSIONS`.
    global: u64,
}

impl Heap {
    fn write(&mut self, address: u64, words: &[u64]) {
        self.written.extend((address..).step_by(8).take(words.len()));
        self.memory.write_words(address, words);
    }

    fn add_type(&mut self, name: &'static str, basic_size: u64, flags: u64) {
        let at = self.next_static;
        self.next_static += 512;
        self.types.insert(name, at);
        self.memory.write(at + 448, name.as_bytes());
        self.write(at, &[1, self.types["type"], 0, at + 448, basic_size]);
        self.write(at + 168, &[flags]);
        self.write(
            at + 256,
            &[self.types.get("object").copied().filter(|&it| it != at).unwrap_or(0)],
        );
    }

    fn block(&mut self, words: &[u64]) -> u64 {
        let size = (words.len() as u64 * 8).next_multiple_of(16);
        let has_room = |(_, blocks): &(u64, u64)| 48 + (blocks + 1) * size <= POOL;
        let (pool, blocks) = self.pools.get(&size).copied().filter(has_room).unwrap_or_else(|| {
            self.next_pool += POOL;
            self.memory.map(self.next_pool - POOL..self.next_pool);
            (self.next_pool - POOL, 0)
        });
        self.pools.insert(size, (pool, blocks + 1));
        let offsets = (POOL - size) << 32 | (48 + (blocks + 1) * size);
        self.write(pool, &[blocks + 1, 0, 0, 0, (size / 16 - 1) << 32, offsets]);
        self.write(pool + 48 + blocks * size, words);
        pool + 48 + blocks * size
    }

    fn chunk(&mut self, words: &[u64]) -> u64 {
        let (at, size) = (self.next_chunk, (words.len() as u64 * 8 + 8).next_multiple_of(16));
        self.next_chunk += size;
        self.write(at - 8, &[size | 1]);
        self.write(at, words);
        self.write(at + size - 8, &[1]);
        at
    }

    fn tracked(&mut self, of: &str, fields: &[u64]) -> u64 {
        self.block(&[&[ARENA, ARENA, 1, self.types[of]], fields].concat()) + 16
    }

    fn string(&mut self, text: &str) -> u64 {
        let at = self.block(&[1, self.types["str"], text.len() as u64, 0, 0x64, 0, 0]);
        self.memory.write(at + 40, text.as_bytes());
        at
    }

    fn dict(&mut self, key: &str, value: u64) -> u64 {
        let mut table = [0; 15];
        table[..7].copy_from_slice(&[1, 0x01_03_03, 4, 1, 0, self.string(key), value]);
        let table = self.block(&table);
        self.tracked("dict", &[1, 0, table, 0])
    }

    /// `app.SESSIONS` is a list of `app.Session`s, of which the first has native memory.
    fn new() -> Self {
        let mut heap = Self {
            memory: FakeMemory::default(),
            next_static: DATA.start + 0x1000,
            next_chunk: MALLOC.start + 16,
            next_pool: ARENA,
            pools: HashMap::new(),
            types: HashMap::new(),
            written: Vec::new(),
            items: 0,
            pixels: 0,
            global: 0,
        };
        heap.memory.map(DATA);
        heap.add_type("type", 400, GC | 1 << 31);
        heap.add_type("object", 16, 0);
        heap.add_type("str", 64, 1 << 28);
        heap.add_type("list", 40, GC | 1 << 25);
        heap.add_type("dict", 48, GC | 1 << 29);
        heap.add_type("module", 56, GC);
        heap.add_type("app.Session", 96, GC);
        heap.write(heap.types["module"] + 288, &[16]);

        heap.pixels = heap.chunk(&[7; 101]);
        let image = heap.chunk(&[0, heap.pixels, 0]);
        let session = |n| heap.tracked("app.Session", &[if n == 0 { image } else { 0 }; 10]);
        let sessions = Vec::from_iter((0..SESSIONS).map(session));
        heap.items = heap.chunk(&sessions);
        let list = heap.tracked("list", &[SESSIONS, heap.items, SESSIONS]);
        let globals = heap.dict("SESSIONS", list);
        heap.global = heap.memory.u64(globals + 32).unwrap() + 48;
        let module = heap.tracked("module", &[globals, 0, 0, 0, 0]);
        let modules = heap.dict("app", module);

        let freed = heap.tracked("app.Session", &[0; 10]) - 16;
        let (pool, blocks) = heap.pools[&112];
        heap.write(pool, &[blocks - 1, freed]);
        heap.write(freed, &[0]);

        let mut table = [0; 6 * 16];
        table[..3].copy_from_slice(&[ARENA, heap.next_pool, 64 << 32]);
        let table = heap.chunk(&table);
        heap.write(DATA.end - 8, &[table]);
        heap.write(LIST_OF_INTERPRETERS, &[INTERPRETER, INTERPRETER]);
        heap.write(INTERPRETER + 944, &[modules]);
        heap.written.sort_unstable();
        heap.written.dedup();
        heap
    }

    /// Puts what `wrap` makes of the list of sessions in its place.
    fn wrap_list(&mut self, wrap: impl FnOnce(&mut Self, u64) -> u64) {
        let list = self.memory.u64(self.global).unwrap();
        let wrapped = wrap(self, list);
        self.write(self.global, &[wrapped]);
    }

    fn census(&self) -> Part<'_> {
        let (version, list) = (Version::known(12).unwrap(), LIST_OF_INTERPRETERS);
        let (data, anonymous) = (Vec::from([DATA]), Vec::from([MALLOC]));
        read(&self.memory, &Interpreter { version, list, data, anonymous }, &Budget::ample())
    }
}

#[test]
fn objects_are_counted_by_type_and_freed_ones_are_not() {
    let heap = Heap::new();
    let part = heap.census();
    let mut classes = Vec::from_iter(part.classes.iter().map(|it| (&*it.name, it.count, it.bytes)));
    classes.sort_unstable();
    let expected = [
        ("app.Session", SESSIONS, SESSIONS * 112),
        ("dict", 2, 128),
        ("dict (table)", 2, 256),
        ("list", 1, 64),
        ("module", 1, 80),
        ("str", 2, 128),
    ];
    assert_eq!(classes, expected);
    assert_eq!(part.heaps[0].used, Some(expected.iter().map(|it| it.2).sum()));
    assert_eq!(part.heaps[0].resident, Some(heap.next_pool - ARENA));
    assert!(!part.is_partial, "{:?}", part.notes);
}

#[test]
fn a_container_has_its_path_and_its_blocks_have_their_owners() {
    let heap = Heap::new();
    let mut part = heap.census();
    let [holder] = &part.holders[..] else { panic!("{:?}", part.holders) };
    assert_eq!((&*holder.path, holder.length), ("app.SESSIONS", SESSIONS));
    assert_eq!(holder.item.as_deref(), Some("app.Session"));
    assert!(holder.bytes.abs_diff(SESSIONS * 120) < SESSIONS * 4, "{}", holder.bytes);
    let namer = part.namer.as_mut().unwrap();
    let mut name = |address| namer.name(Block { address, size: 808, head: &[] }).map(str::to_owned);
    assert_eq!(name(heap.items).as_deref(), Some("list (items)"));
    assert_eq!(name(heap.pixels).as_deref(), Some("app.Session (native memory)"));
    assert_eq!(name(MALLOC.end - 1024), None);
}

#[test]
fn a_long_path_keeps_its_ends() {
    let mut heap = Heap::new();
    heap.wrap_list(|heap, list| {
        (0..40).fold(list, |next, _| heap.tracked("app.Session", &[next; 10]))
    });
    let expected = format!("app.SESSIONS{}…{}", "[…]".repeat(4), "[…]".repeat(6));
    assert_eq!(heap.census().holders[0].path, expected);
}

#[test]
fn the_keys_of_a_dict_that_is_its_own_attributes_are_withheld() {
    let mut heap = Heap::new();
    heap.add_type("app.AttrDict", 56, GC | 1 << 29);
    heap.write(heap.types["app.AttrDict"] + 288, &[48]);
    heap.wrap_list(|heap, list| {
        let plain = heap.dict("alice", list);
        let dict =
            heap.tracked("app.AttrDict", &[1, 0, heap.memory.u64(plain + 32).unwrap(), 0, 0]);
        heap.write(dict + 48, &[dict]);
        dict
    });
    assert_eq!(heap.census().holders[0].path, "app.SESSIONS[…]");
}

#[test]
fn types_stop_at_the_memory_budget() {
    let mut heap = Heap::new();
    let members = heap.chunk(&[heap.types["str"] + 448, 6, 16, 0, 0].repeat(256));
    let first = DATA.end;
    heap.memory.map(first..first + 512 * 512);
    heap.next_static = first;
    let types = Vec::from_iter((first..).step_by(512).take(512));
    for at in &types {
        heap.add_type("app.Wide", 16, 0);
        heap.write(at + 240, &[members]);
    }
    let read_within = |bytes| {
        let budget = Budget::new(std::time::Duration::from_secs(3600), bytes, |_| true);
        let (cache, version) = (PageCache::new(&heap.memory), Version::known(12).unwrap());
        let objects = Objects::new(cache, version, LIST_OF_INTERPRETERS, budget).unwrap();
        let bytes: u64 = types.iter().filter_map(|&it| Some(objects.type_at(it)?.bytes())).sum();
        (bytes >> 20, objects.is_out_of_room())
    };
    assert_eq!(read_within(1 << 20), (4, true));
    assert!(matches!(read_within(1 << 30), (10.., false)));
}

#[test]
fn a_table_of_types_at_low_addresses_is_no_object() {
    let mut heap = Heap::new();
    heap.block(&[0, 0, heap.types["str"], heap.types["list"], heap.types["dict"], 0]);
    let part = heap.census();
    assert_eq!(part.classes.iter().find(|it| it.name == "list").unwrap().count, 1);
    assert_eq!(part.holders.len(), 1, "{:?}", part.holders);
}

#[test]
fn an_arena_is_not_read_with_pools_of_another_size() {
    let mut heap = Heap::new();
    for pool in (ARENA..heap.next_pool).step_by(POOL as usize) {
        let last_block = heap.memory.u32(pool + 44).unwrap();
        heap.memory.write(pool + 44, &(last_block - (12 << 10)).to_le_bytes());
    }
    assert_eq!(heap.census().heaps, []);
}

#[test]
fn a_pool_that_is_swapped_out_makes_the_census_partial() {
    let mut heap = Heap::new();
    heap.memory.swap_out(ARENA + POOL);
    let part = heap.census();
    assert!(part.is_partial && part.notes[0].starts_with("16384 bytes"), "{:?}", part.notes);
}

#[test]
fn no_damage_causes_a_panic_or_a_hang() {
    let sound = Heap::new();
    // All but the sessions, which are alike, and a few of those.
    let is_session = |at: &u64| (ARENA + 1024..ARENA + 20 * POOL).contains(at);
    let is_item = |at: &u64| (sound.items + 256..sound.items + SESSIONS * 8).contains(at);
    let places =
        Vec::from_iter(sound.written.iter().copied().filter(|it| !is_session(it) && !is_item(it)));
    let place = proptest::sample::select(places);
    let value = prop_oneof![
        place.clone(),
        0u64..600,
        any::<u64>(),
        (0u32..64).prop_map(|bits| u64::MAX >> bits),
        (0u32..64).prop_map(|bit| 1 << bit),
    ];
    let config = ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    };
    proptest!(config, |(damage in proptest::collection::vec((place, value), 1..12))| {
        let mut heap = sound.clone();
        damage.iter().for_each(|&(at, value)| heap.memory.write_words(at, &[value]));
        let part = heap.census();
        let counted: u64 = part.classes.iter().map(|it| it.bytes).sum();
        prop_assert!(counted <= part.heaps.first().and_then(|it| it.used).unwrap_or(0));
    });
}
