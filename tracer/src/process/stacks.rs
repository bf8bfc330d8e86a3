//! Thread stacks, told by the thread's descriptor at their top. It stays there after the thread
//! has finished, until it is joined and the C library gives up the stack.

use std::ops::Range;

use super::memory::{Memory, PAGE, words};

/// glibc and musl both keep the descriptor this near the top.
const TOP: u64 = 2 * PAGE;
const DESCRIPTOR_WORDS: usize = 0x900 / 8;
/// The usual sizes: glibc's, Rust's, the JVM's and musl's.
const USUAL_SIZES: [u64; 4] = [8 << 20, 2 << 20, 1 << 20, 136 << 10];
const LARGEST_GUARD: u64 = 1 << 20;

/// The stacks that end in an anonymous `mapping`, each with its guard, which may lie below it.
pub(super) fn within(
    memory: &impl Memory,
    mapping: Range<u64>,
    is_guarded: bool,
) -> Vec<Range<u64>> {
    let (mut stacks, mut top) = (Vec::new(), mapping.end);
    // Stacks without guards merge into one mapping.
    while top > mapping.start
        && let Some(stack) = ending_at(memory, top, mapping.start)
    {
        top = stack.start;
        stacks.push(stack);
    }
    if is_guarded && top > mapping.start {
        // Whatever was mapped just above the stack has merged with it.
        let tops =
            USUAL_SIZES.iter().flat_map(|size| [0, PAGE].map(|more| mapping.start + size + more));
        stacks.extend(
            tops.filter(|&end| end < top).find_map(|end| ending_at(memory, end, mapping.start)),
        );
    }
    stacks
}

/// A descriptor starts with its own address, and holds the start and the size of its stack.
fn ending_at(memory: &impl Memory, top: u64, bottom: u64) -> Option<Range<u64>> {
    let start = top.saturating_sub(TOP).max(bottom);
    let mut bytes = vec![0; (top - start) as usize];
    memory.read(start, &mut bytes);
    let words = Vec::from_iter(words(&bytes));
    let is_stack = |&[base, size]: &[u64; 2]| {
        base.is_multiple_of(PAGE)
            && base.checked_add(size) == Some(top)
            && (bottom.saturating_sub(LARGEST_GUARD)..start).contains(&base)
    };
    let mut descriptors = (0..words.len()).rev().filter(|&at| words[at] == start + 8 * at as u64);
    descriptors.find_map(|at| {
        let fields = &words[at..words.len().min(at + DESCRIPTOR_WORDS)];
        fields.array_windows().copied().find(is_stack).map(|[base, _]| base..top)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::memory::FakeMemory;

    const MB: u64 = 1 << 20;

    fn with_stacks(stacks: &[Range<u64>]) -> FakeMemory {
        let mut memory = FakeMemory::default();
        for stack in stacks {
            let descriptor = stack.end - 0x940;
            memory.write_words(descriptor, &[descriptor]);
            memory.write_words(descriptor + 0x690, &[stack.start, stack.end - stack.start]);
        }
        memory
    }

    #[test]
    fn stacks_are_found_beside_each_other_and_under_a_neighbour() {
        let stacks = [18 * MB..20 * MB, 16 * MB..18 * MB];
        assert_eq!(within(&with_stacks(&stacks), 10 * MB..20 * MB, false), stacks);
        let guarded = [16 * MB - PAGE..24 * MB; 1];
        assert_eq!(within(&with_stacks(&guarded), 16 * MB..90 * MB, true), guarded);
    }

    #[test]
    fn a_list_that_points_to_itself_is_no_descriptor() {
        let mut memory = FakeMemory::default();
        memory.write_words(20 * MB - 64, &[20 * MB - 64, 20 * MB - 64, 0, 20 * MB, 20 * MB, 0]);
        assert_eq!(within(&memory, 10 * MB..20 * MB, true), []);
    }
}
