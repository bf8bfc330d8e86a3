//! Entry probes in HotSpot's libjvm.

use aya_ebpf::helpers;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::book::{Book, Loss};
use tracer_common::jvm::{CLASS_NAME_BYTES, JvmCall, NameLayout};
use tracer_common::ledger::{Flow, key};
use tracer_common::owner::{Owner, mix};

use super::burst;
use crate::arch::Hit;
use crate::kernel::read_user;
use crate::maps::{JAVA_CLASSES, JVM_ARENAS, entry, entry_or_zeros};
use crate::{atomic, ledger, target};

/// HotSpot's chunk sizes: the first of an arena, and the least that it grows by.
const FIRST_CHUNK: u64 = 984;
const NEXT_CHUNK: u64 = 32_728;
/// No arena or object is this large; such a call fails.
const IMPOSSIBLE_SIZE: u64 = 1 << 40;

fn is(hit: Hit, call: JvmCall) -> bool {
    hit.cookie.kind() == call as u8
}

fn owner(tag: u64) -> Owner {
    Owner::jvm_tag(tag as u8)
}

#[uprobe]
fn on_jvm_call(context: ProbeContext) -> u32 {
    let hit = Hit::new(context.regs);
    let Some(book) = target::heap_book(hit.cookie) else { return 0 };
    if is(hit, JvmCall::Tagged) {
        if let Some(thread) = target::thread(book) {
            thread.tag = owner(hit.argument(0));
        }
    } else if !burst::is_on(book) {
        follow_arena(book, hit);
    }
    0
}

#[inline(always)]
fn follow_arena(book: &mut Book, hit: Hit) -> Option<()> {
    let (arena, second) = (hit.argument(0), hit.argument(1));
    let size_of = |arena: u64| read_user(arena.wrapping_add(hit.cookie.extra().into()));
    let whole_words = |bytes: u64| bytes.wrapping_add(7) & !7;
    if is(hit, JvmCall::ArenaDrop) {
        forget(book, arena);
    } else if is(hit, JvmCall::ArenaNew) {
        let size = hit.cookie.argument(2).map_or(FIRST_CHUNK, |_| whole_words(hit.argument(2)));
        forget(book, arena);
        resize(book, arena, owner(second), 0, size);
    } else if is(hit, JvmCall::ArenaRetag) {
        let known = entry(&JVM_ARENAS, key(book.controls.ledger, arena))?;
        let flow = Flow { bytes: known.counted, count: 1 };
        ledger::shrink_arena(book, known.owner, flow);
        known.owner = owner(second);
        ledger::grow_arena(book, known.owner, flow);
    } else {
        let old = size_of(arena)?;
        let new = if is(hit, JvmCall::ArenaGrow) {
            old.saturating_add(whole_words(second).max(NEXT_CHUNK))
        } else if is(hit, JvmCall::ArenaResize) {
            second
        } else {
            0
        };
        resize(book, arena, owner(read_user(arena)?), old, new);
        if is(hit, JvmCall::ArenaMove) {
            resize(book, second, owner(read_user(second)?), size_of(second)?, old);
        }
    }
    Some(())
}

/// Sizes are absolute, so a change that two probes see is counted once.
#[inline(never)]
fn resize(book: &mut Book, address: u64, owner: Owner, old: u64, new: u64) {
    let key = key(book.controls.ledger, address);
    let is_new = entry(&JVM_ARENAS, key).is_none();
    if new >= IMPOSSIBLE_SIZE || is_new && new <= old {
        return;
    }
    let Some(arena) = entry_or_zeros(&JVM_ARENAS, key) else {
        return target::lose(book, Loss::Pools);
    };
    if is_new {
        (arena.owner, arena.size) = (owner, old);
    }
    // An arena from before attach can shrink by more than it was seen to grow.
    let counted = arena.counted.wrapping_add(new).saturating_sub(arena.size);
    let flow = Flow { bytes: counted.abs_diff(arena.counted), count: is_new.into() };
    if counted > arena.counted {
        ledger::grow_arena(book, arena.owner, flow);
    } else {
        ledger::shrink_arena(book, arena.owner, flow);
    }
    (arena.size, arena.counted) = (new, counted);
}

#[inline(never)]
fn forget(book: &mut Book, address: u64) {
    let key = key(book.controls.ledger, address);
    if let Some(&mut arena) = entry(&JVM_ARENAS, key)
        && JVM_ARENAS.remove(key).is_ok()
    {
        ledger::shrink_arena(book, arena.owner, Flow { bytes: arena.counted, count: 1 });
    }
}

#[uprobe]
fn on_java_object(context: ProbeContext) -> u32 {
    let hit = Hit::new(context.regs);
    if let Some(book) = target::book()
        && sample(book, hit).is_none()
    {
        target::lose(book, Loss::JavaSamples);
    }
    0
}

/// Counts by name, since a class may be unloaded and its address reused before the tracer looks.
#[inline(always)]
fn sample(book: &mut Book, hit: Hit) -> Option<()> {
    let (size, weight) = (hit.argument(1), hit.argument(2));
    let layout = NameLayout(hit.cookie.extra());
    let symbol = read_user(hit.argument(0).wrapping_add(layout.name()))?;
    let mut name = [0; CLASS_NAME_BYTES / 8];
    // A name in the class-data archive may not be paged in. It stays for good, so its address will do.
    let unread = if read_name(symbol, layout, &mut name).is_some() { 0 } else { symbol };
    let hash = name.iter().fold(unread, |hash, &word| mix(hash, word));
    let class = entry_or_zeros(&JAVA_CLASSES, key(book.controls.ledger, hash >> 16))?;
    (class.name, class.unread_name) = (name, unread);
    atomic::raise(&mut class.max_size, size);
    atomic::raise(&mut class.min_size_inverted, !size);
    atomic::add(&mut class.bytes, weight);
    atomic::add(&mut class.objects, (weight + size / 2).checked_div(size)?);
    atomic::add(&mut class.samples, 1);
    Some(())
}

#[inline(always)]
fn read_name(
    symbol: u64,
    layout: NameLayout,
    name: &mut [u64; CLASS_NAME_BYTES / 8],
) -> Option<()> {
    let length = read_user(symbol.wrapping_add(layout.length()))? & 0xffff;
    // Hidden from the compiler, which would drop the bound that the verifier wants.
    let length = core::hint::black_box(length).min(CLASS_NAME_BYTES as u64) as u32;
    let text = symbol.wrapping_add(layout.text()) as *const _;
    // SAFETY: the length is no more than the buffer's, and the helper checks the address.
    let failed =
        unsafe { helpers::generated::bpf_probe_read_user(name.as_mut_ptr().cast(), length, text) };
    (failed == 0).then_some(())
}
