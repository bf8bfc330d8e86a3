//! How many classes are loaded.

use super::memory::read_until_stable;
use super::vm::Vm;
use crate::model::jvm::Classes;

/// Bounds the walk of a stripped JVM to about a second.
const MOST_WALKED: usize = 500_000;
const MOST_CLASSES: u64 = 1 << 31;

impl Vm {
    pub fn classes(&self) -> Option<Classes> {
        self.counted_classes().or_else(|| read_until_stable(|| self.walked_classes()))
    }

    fn counted_classes(&self) -> Option<Classes> {
        if let Some(count) = self.symbols.address("_ZN13InstanceKlass26_total_instanceKlass_countE")
        {
            return Some(Classes { instance: self.memory.count(count)?, array: None });
        }
        let count = |symbol| self.variable(symbol).filter(|&count| count < MOST_CLASSES);
        Some(Classes {
            instance: count("_ZN20ClassLoaderDataGraph21_num_instance_classesE")?,
            array: Some(count("_ZN20ClassLoaderDataGraph18_num_array_classesE")?),
        })
    }

    /// Goes through each loader's list of classes, without the lock that guards them.
    fn walked_classes(&self) -> Option<Classes> {
        let head = self.structs.address("ClassLoaderDataGraph::_head")?;
        let next_loader = self.structs.offset("ClassLoaderData::_next")?;
        let next_class = self.structs.offset("Klass::_next_link")?;
        let (mut all, mut array) = (0, 0);
        for loader in self.memory.list(head, next_loader, MOST_WALKED)? {
            let first = self.place(loader, "ClassLoaderData::_klasses")?;
            for class in self.memory.list(first, next_class, MOST_WALKED - all)? {
                all += 1;
                array +=
                    u64::from(self.memory.int(self.place(class, "Klass::_layout_helper")?)? < 0);
            }
        }
        Some(Classes { instance: all as u64 - array, array: Some(array) })
    }
}
