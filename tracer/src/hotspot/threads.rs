//! The JVM's own threads, and their stacks.

use std::ops::Range;

use super::memory::{WORD, pages, read_until_stable};
use super::vm::Vm;

const MOST_THREADS: usize = 100_000;
/// The largest stack that `-Xss` allows.
const LARGEST_STACK: u64 = 1 << 30;

impl Vm {
    /// Unlike the process's tasks, these leave out the launcher and the threads of native libraries.
    pub fn threads(&self) -> Option<u64> {
        let java = self.memory.count(self.structs.address("Threads::_number_of_threads")?)?;
        Some(java + read_until_stable(|| self.non_java_threads())?.len() as u64)
    }

    pub fn stacks(&self) -> Vec<Range<u64>> {
        let stack = |thread| {
            let top = self.field(thread, "JavaThread::_stack_base")?;
            let size = self.field(thread, "JavaThread::_stack_size")?;
            pages(top.checked_sub(size)?, top).filter(|_| size <= LARGEST_STACK)
        };
        let stacks = || {
            // Both kinds of thread inherit the fields that the table lists under `JavaThread`.
            let threads = self.java_threads()?.into_iter();
            let threads = threads.chain(self.non_java_threads().unwrap_or_default());
            Some(threads.filter_map(stack).collect())
        };
        read_until_stable(stacks).unwrap_or_default()
    }

    fn java_threads(&self) -> Option<Vec<u64>> {
        if let Some(head) = self.structs.address("Threads::_thread_list") {
            return self.memory.list(head, self.structs.offset("JavaThread::_next")?, MOST_THREADS);
        }
        let list = self.global("ThreadsSMRSupport::_java_thread_list")?;
        let length = self.memory.count(self.place(list, "ThreadsList::_length")?)?;
        let threads = self.field(list, "ThreadsList::_threads")?;
        (length <= MOST_THREADS as u64).then(|| {
            (0..length).map(|index| self.memory.pointer(threads + index * WORD)).collect()
        })?
    }

    fn non_java_threads(&self) -> Option<Vec<u64>> {
        let head = self.symbols.address("_ZN13NonJavaThread9_the_listE")?;
        // The link is the first field that `NonJavaThread` adds.
        let threads = self.memory.list(head, self.structs.size("Thread")?, MOST_THREADS)?;
        let has_stack = |&thread: &u64| {
            let size = self.field(thread, "JavaThread::_stack_size");
            size.is_some_and(|size| (1..=LARGEST_STACK).contains(&size))
        };
        threads.iter().all(has_stack).then_some(threads)
    }
}
