//! The collector's table of bytes by age, and the survival rates between one table and the next.

use super::memory::read_until_stable;
use super::vm::Vm;
use crate::model::jvm::CollectorAge;

const AGES: usize = 16;

/// The table as one young collection left it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Table {
    young_collections: u64,
    full_collections: u64,
    /// Objects of this age or more are promoted, and so leave the table although they live.
    threshold: u64,
    bytes: [u64; AGES],
}

/// Where the counters of a table are.
struct Counters {
    young_collections: u64,
    young_started: u64,
    young_ended: u64,
    full_collections: u64,
    threshold: u64,
    bytes: Vec<u64>,
}

/// Must be polled: a rate needs the tables of two collections in a row.
#[derive(Default)]
pub struct AgeWatch {
    counters: Option<Counters>,
    last: Option<Table>,
    /// By age: the bytes that faced a collection, and those that came through it.
    fates: [(u64, u64); AGES],
}

impl AgeWatch {
    pub fn poll(&mut self, vm: &Vm) {
        if self.counters.is_none() && matches!(vm.collector(), Some("G1" | "Serial" | "CMS")) {
            self.counters = Counters::find(vm).filter(|_| vm.is_on("UsePerfData"));
        }
        let Some(counters) = &self.counters else { return };
        let seen = self.last.map(|last| last.young_collections);
        if vm.memory.word(counters.young_collections) != seen
            && let Some(table) = read_until_stable(|| counters.read(vm))
        {
            self.record(table);
        }
    }

    /// The ages that hold bytes or have a rate; `None` where the collector keeps no table.
    pub fn table(&self) -> Option<Vec<CollectorAge>> {
        let last = self.last?;
        let age = |age: usize| {
            let (faced, survived) = self.fates[age];
            let survival = (faced != 0).then(|| survived as f64 / faced as f64);
            CollectorAge { age: age as u32, bytes: last.bytes[age], survival }
        };
        Some((1..AGES).map(age).filter(|age| age.bytes != 0 || age.survival.is_some()).collect())
    }

    fn record(&mut self, table: Table) {
        let Some(last) = self.last.replace(table) else { return };
        if table.young_collections != last.young_collections + 1
            || table.full_collections != last.full_collections
        {
            return;
        }
        // Collectors differ in whether they set the threshold before or after a collection.
        let threshold = last.threshold.min(table.threshold).min(AGES as u64 - 1) as usize;
        for age in 1..threshold {
            let (faced, survived) = &mut self.fates[age];
            *faced = faced.saturating_add(last.bytes[age]);
            *survived = survived.saturating_add(table.bytes[age + 1].min(last.bytes[age]));
        }
    }
}

impl Counters {
    fn find(vm: &Vm) -> Option<Self> {
        let counters = vm.counters("sun.gc.")?;
        let find = |name: &str| counters.get(name).copied();
        let age = |age| find(&format!("generation.0.agetable.bytes.{age:02}"));
        Some(Self {
            young_collections: find("collector.0.invocations")?,
            young_started: find("collector.0.lastEntryTime")?,
            young_ended: find("collector.0.lastExitTime")?,
            full_collections: find("collector.1.invocations")?,
            threshold: find("policy.tenuringThreshold")?,
            bytes: (0..AGES).map(age).collect::<Option<_>>()?,
        })
    }

    /// `None` during a collection, which is counted at its start but writes the table near its end.
    fn read(&self, vm: &Vm) -> Option<Table> {
        let read = |address| vm.memory.word(address);
        let young_collections = read(self.young_collections)?;
        (read(self.young_started)? <= read(self.young_ended)?).then_some(())?;
        let bytes: Vec<u64> = self.bytes.iter().map(|&age| read(age)).collect::<Option<_>>()?;
        Some(Table {
            young_collections,
            full_collections: read(self.full_collections)?,
            threshold: read(self.threshold)?,
            bytes: bytes.try_into().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(tables: &[(u64, u64, [u64; 3])]) -> Vec<Option<f64>> {
        let mut watch = AgeWatch::default();
        for &(young_collections, full_collections, ages) in tables {
            let mut bytes = [0; AGES];
            bytes[1..4].copy_from_slice(&ages);
            watch.record(Table { young_collections, full_collections, threshold: 3, bytes });
        }
        watch.table().unwrap().iter().map(|age| age.survival).collect()
    }

    #[test]
    fn a_rate_follows_one_cohort_through_one_collection() {
        let (before, after) = ([1000, 100, 50], [7, 250, 100]);
        assert_eq!(rates(&[(4, 0, before), (5, 0, after)]), [Some(0.25), Some(1.0), None]);
        assert_eq!(rates(&[(4, 0, before), (6, 0, after)]), [None; 3], "one was missed");
        assert_eq!(rates(&[(4, 0, before), (5, 1, after)]), [None; 3], "a full one came between");
    }
}
