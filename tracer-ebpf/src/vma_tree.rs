//! Finding an address in the kernel's maple tree of mappings, while a thread holds its write lock.
//!
//! `bpf_find_vma` cannot serve: it wants that lock for itself. If the holder is another thread, the
//! tree may change during the search, and the caller must check what was found.

use tracer_common::kernel::{GAP_NODE_PIVOTS, NODE_PIVOTS};

use crate::arch::WORD;
use crate::atomic;
use crate::kernel::{self, DONE, GO_ON, field, repeat};
use crate::thread::Lookup;

/// Enough for more mappings than `vm.max_map_count` can allow.
const MOST_LEVELS: u32 = 16;
/// A pointer to a node has the node's type in these bits, from the fourth up.
const TAG: u64 = 0xff;
const LEAF: u64 = 1;
const BRANCH: u64 = 2;
const BRANCH_WITH_GAPS: u64 = 3;

/// Sets `entry` and `last`.
#[inline(never)]
pub fn find(mut lookup: &mut Lookup, address: u64) {
    let root = field(lookup.tree, |it| &it.tree_root);
    (lookup.address, lookup.entry, lookup.last, lookup.at_leaf) = (address, root, u64::MAX, 0);
    repeat(MOST_LEVELS, descend, &mut lookup);
    // A mask and not a branch, which the verifier would follow through each caller.
    let keep = atomic::load(&lookup.at_leaf).wrapping_neg();
    (lookup.entry, lookup.last) = (lookup.entry & keep, lookup.last & keep);
}

#[inline(always)]
pub fn is_mapped(lookup: &mut Lookup, address: u64) -> bool {
    find(lookup, address);
    lookup.entry != 0
}

/// Whether nothing is mapped from `start` up to `end`. The tree never has two gaps in a row.
#[inline(always)]
pub fn is_free(lookup: &mut Lookup, start: u64, end: u64) -> bool {
    !is_mapped(lookup, start) && start < end && lookup.last >= end - 1
}

/// A node is its parent, the last address of each slot but the final one, and then the slots.
extern "C" fn descend(_: u64, lookup: &mut &mut Lookup) -> u64 {
    let (node, kind) = (lookup.entry & !TAG, lookup.entry >> 3 & 0xf);
    let pivots = match kind {
        LEAF | BRANCH => NODE_PIVOTS,
        BRANCH_WITH_GAPS => GAP_NODE_PIVOTS,
        _ => return DONE,
    };
    lookup.at_leaf = (kind == LEAF).into();
    kernel::read_into(&mut lookup.pivots, node + WORD);
    let mut slot = pivots;
    for (index, &pivot) in lookup.pivots.iter().enumerate() {
        // A pivot of 0 stands for the end of the node.
        if index == pivots || pivot == 0 {
            slot = index;
            break;
        }
        if lookup.address <= pivot {
            (slot, lookup.last) = (index, pivot);
            break;
        }
    }
    lookup.entry = kernel::read(node, ((1 + pivots + slot) as u64 * WORD) as u32);
    if atomic::load(&lookup.at_leaf) != 0 { DONE } else { GO_ON }
}
