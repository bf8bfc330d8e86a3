//! Arranges a process's categories as HotSpot's NMT does. The sums stay as they are.

use super::category::{ARENA_CHUNK, NMT};
use crate::model::snapshot::{Category, Total, builtin};
use crate::model::usage::{Malloc, Usage};

/// Renames, nets and orders the categories to match NMT's report.
///
/// `tags` are the JVM's categories in its order; `header` is what its own NMT adds to each block.
pub fn recast(categories: &mut Vec<Category>, total: &mut Total, tags: &[&str], header: u64) {
    // The name is ours too, for memory whose owner was not seen.
    let rank =
        |it: &Category| tags.iter().position(|&tag| tag == it.name && tag != builtin::UNKNOWN);
    let (mut headers, mut arenas) = (0, 0);
    for category in categories.iter_mut().filter(|it| rank(it).is_some()) {
        headers += strip_headers(&mut category.usage, header);
        let arena = category.usage.arena.map_or(0, |arena| arena.bytes);
        grow(&mut category.usage, arena);
        arenas += arena;
    }
    if headers != 0 {
        if categories.iter().all(|it| it.name != NMT) {
            let mut usage = Usage { malloc: Malloc::ZERO, ..Usage::default() };
            usage.mmap = total.usage.mmap.zeroed();
            categories.push(Category { name: NMT.into(), usage, ..Category::default() });
        }
        categories
            .iter_mut()
            .filter(|it| it.name == NMT)
            .for_each(|it| grow(&mut it.usage, headers));
    }

    // An arena's chunks leave `Arena Chunk`; those that were pooled before attach leave the allocator.
    if let Some(chunks) = categories.iter_mut().find(|it| it.name == ARENA_CHUNK) {
        arenas -= shrink_malloc(&mut chunks.usage, arenas);
    }
    if let Some(allocator) = categories.iter_mut().find(|it| it.name == builtin::ALLOCATOR) {
        arenas -= shrink(&mut allocator.usage, arenas);
    }
    if arenas != 0 {
        *total.unreconciled.get_or_insert(0) += arenas;
    }
    categories.sort_by_key(|it| rank(it).unwrap_or(tags.len()));
}

/// Returns the bytes of the live headers.
fn strip_headers(usage: &mut Usage, header: u64) -> u64 {
    let less =
        |bytes: Option<u64>, count: Option<u64>| Some(bytes?.saturating_sub(count? * header));
    let malloc = usage.malloc;
    let stripped = shrink_malloc(usage, malloc.count.unwrap_or(0) * header);
    usage.malloc.peak_bytes = less(malloc.peak_bytes, malloc.peak_count).max(usage.malloc.bytes);
    usage.malloc.allocated_bytes = less(malloc.allocated_bytes, malloc.allocations);
    stripped
}

fn grow(usage: &mut Usage, bytes: u64) {
    usage.reserved += bytes;
    usage.committed += bytes;
}

/// Returns how much there was to take.
fn shrink(usage: &mut Usage, bytes: u64) -> u64 {
    let bytes = bytes.min(usage.committed);
    usage.reserved -= bytes;
    usage.committed -= bytes;
    bytes
}

fn shrink_malloc(usage: &mut Usage, bytes: u64) -> u64 {
    let bytes = shrink(usage, bytes.min(usage.malloc.bytes.unwrap_or(0)));
    usage.malloc.bytes = usage.malloc.bytes.map(|live| live - bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::usage::Arena;

    /// Each category's committed bytes, once the compiler's arenas hold `arena`.
    fn committed(arena: u64, header: u64) -> Vec<(String, u64)> {
        let category = |name: &str, bytes: u64, arena: Option<u64>| {
            let malloc = Malloc { bytes: Some(bytes), count: Some(2), ..Malloc::ZERO };
            let arena = arena.map(|bytes| Arena { bytes, ..Arena::default() });
            let usage =
                Usage { reserved: bytes, committed: bytes, malloc, arena, ..Usage::default() };
            Category { name: name.into(), usage, ..Category::default() }
        };
        let mut categories = vec![
            category(builtin::ALLOCATOR, 5000, None),
            category(ARENA_CHUNK, 1000, None),
            category("Compiler", 100, Some(arena)),
        ];
        recast(&mut categories, &mut Total::default(), &["Compiler", NMT, ARENA_CHUNK], header);
        assert_eq!(categories.iter().map(|it| it.usage.committed).sum::<u64>(), 6100);
        categories.into_iter().map(|it| (it.name, it.usage.committed)).collect()
    }

    #[test]
    fn an_arena_counts_once_and_under_its_owner() {
        let sizes = |arena| committed(arena, 0).into_iter().map(|it| it.1).collect::<Vec<_>>();
        assert_eq!(sizes(600), [700, 400, 5000]);
        assert_eq!(sizes(1500), [1600, 0, 4500]);
    }

    #[test]
    fn the_headers_of_the_jvms_own_nmt_are_its_overhead() {
        let expected =
            [("Compiler", 68), (NMT, 64), (ARENA_CHUNK, 968), (builtin::ALLOCATOR, 5000)];
        assert_eq!(committed(0, 16), expected.map(|(name, bytes)| (name.to_owned(), bytes)));
    }
}
