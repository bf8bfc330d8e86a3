//! The two halves of metaspace. No table describes their types, so the layouts are stated here, and
//! one is believed only if its nodes add up to its counter.

use std::ops::Range;

use super::memory::{WORD, pages, read_until_stable};
use super::vm::Vm;
use crate::model::jvm::MetaspaceUsage;

const MOST_NODES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Half {
    ClassSpace,
    Metadata,
}

#[derive(Debug, PartialEq)]
pub struct Space {
    pub usage: MetaspaceUsage,
    pub nodes: Vec<Range<u64>>,
}

/// Offsets in a `VirtualSpaceList` and its nodes.
struct Layout {
    first_node: u64,
    /// The committed words follow.
    reserved_words: u64,
    /// The size in bytes follows.
    node_base: u64,
}

const JDK_8: Layout = Layout { first_node: 0, reserved_words: 24, node_base: 24 };
const JDK_11: Layout = Layout { first_node: 0, reserved_words: 24, node_base: 16 };
const JDK_17: Layout = Layout { first_node: 16, reserved_words: 40, node_base: 8 };
/// Offsets in a `MetaspaceContext`.
const CONTEXT_LIST: u64 = 8;
const CONTEXT_USED_WORDS: u64 = 24;

impl Vm {
    pub fn metadata(&self) -> Option<MetaspaceUsage> {
        self.space(Half::Metadata).map(|space| space.usage)
    }

    pub fn class_space(&self) -> Option<MetaspaceUsage> {
        self.space(Half::ClassSpace).map(|space| space.usage)
    }

    pub(super) fn space(&self, half: Half) -> Option<Space> {
        let (list, used_words) = self.context(half).or_else(|| self.old_list(half))?;
        let (mut space, layout) = [JDK_17, JDK_11, JDK_8].into_iter().find_map(|layout| {
            let nodes = read_until_stable(|| self.nodes(list, &layout))?;
            Some((Space { usage: MetaspaceUsage::default(), nodes }, layout))
        })?;
        // Memory is committed before it is used, so this order holds while metaspace grows.
        let used = self.memory.word(used_words)? * WORD;
        let committed = self.memory.word(list + layout.reserved_words + WORD)? * WORD;
        let reserved = space.nodes.iter().map(|node| node.end - node.start).sum();
        space.usage = MetaspaceUsage { reserved, committed, used };
        (used <= committed && committed <= reserved).then_some(space)
    }

    /// The addresses of the list of nodes and of the count of used words, since JDK 16.
    fn context(&self, half: Half) -> Option<(u64, u64)> {
        let (context, counter) = match half {
            Half::ClassSpace => ("20_class_space_context", "19_used_class_counter"),
            Half::Metadata => ("23_nonclass_space_context", "22_used_nonclass_counter"),
        };
        let context = self.variable(&format!("_ZN9metaspace16MetaspaceContext{context}E"))?;
        let counter = self.symbols.address(&format!("_ZN9metaspace15RunningCounters{counter}E"));
        let list = self.memory.pointer(context + CONTEXT_LIST)?;
        Some((list, counter.unwrap_or(context + CONTEXT_USED_WORDS)))
    }

    fn old_list(&self, half: Half) -> Option<(u64, u64)> {
        let list = self.variable(match half {
            Half::ClassSpace => "_ZN9Metaspace17_class_space_listE",
            Half::Metadata => "_ZN9Metaspace11_space_listE",
        })?;
        let counters = ["_ZN14MetaspaceUtils11_used_wordsE", "_ZN12MetaspaceAux11_used_wordsE"];
        let counters = counters.iter().find_map(|name| self.symbols.address(name))?;
        Some((list, counters + half as u64 * WORD))
    }

    fn nodes(&self, list: u64, layout: &Layout) -> Option<Vec<Range<u64>>> {
        let extent = |node: u64| {
            let base = self.memory.word(node + layout.node_base)?;
            pages(base, base + self.memory.word(node + layout.node_base + WORD)?)
        };
        let nodes = self.memory.list(list + layout.first_node, 0, MOST_NODES)?;
        let nodes: Vec<_> = nodes.into_iter().map(extent).collect::<Option<_>>()?;
        let sum =
            nodes.iter().try_fold(0u64, |sum, node| sum.checked_add(node.end - node.start))?;
        (sum != 0 && sum == self.memory.word(list + layout.reserved_words)? * WORD).then_some(nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Memory;
    use super::*;

    const MIB: u64 = 1 << 20;

    fn metadata(reserved: u64, committed: u64, used: u64) -> Option<MetaspaceUsage> {
        let memory = Memory::of_words(&[
            (0x1000, &[0x2000]),
            (0x2000, &[0, 0x3000, 0, used / WORD]),
            (0x3000, &[0, 0, 0x4000, 0, 0, reserved / WORD, committed / WORD]),
            (0x4000, &[0x5000, 64 * MIB, 8 * MIB]),
            (0x5000, &[0, 128 * MIB, 8 * MIB]),
        ]);
        let context = "_ZN9metaspace16MetaspaceContext23_nonclass_space_contextE";
        Vm::with_variables(memory, &[(context, 0x1000)]).metadata()
    }

    #[test]
    fn figures_that_contradict_each_other_are_not_reported() {
        let usage = MetaspaceUsage { reserved: 16 * MIB, committed: 2 * MIB, used: MIB };
        assert_eq!(metadata(16 * MIB, 2 * MIB, MIB), Some(usage));
        assert_eq!(metadata(24 * MIB, 2 * MIB, MIB), None, "the nodes do not add up");
        assert_eq!(metadata(16 * MIB, 17 * MIB, MIB), None, "more committed than reserved");
        assert_eq!(metadata(16 * MIB, 2 * MIB, 3 * MIB), None, "more used than committed");
    }
}
