//! Saved figures that only a HotSpot JVM has.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classes {
    pub instance: u64,
    /// JDK 8 does not count them.
    pub array: Option<u64>,
}

impl Classes {
    pub fn total(self) -> u64 {
        self.instance.saturating_add(self.array.unwrap_or(0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jvm {
    pub version: Option<String>,
    pub collector: Option<String>,
    /// The JVM's own threads, as NMT counts them.
    pub threads: Option<u64>,
    pub metadata: Option<MetaspaceUsage>,
    pub class_space: Option<MetaspaceUsage>,
    /// The collector's own table; none where it keeps none.
    pub age_table: Option<Vec<CollectorAge>>,
    /// Sampled allocation since attach, largest first; with `--java-heap`.
    pub java_heap: Option<Vec<ClassAllocation>>,
}

/// Waste is `committed - used`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetaspaceUsage {
    pub reserved: u64,
    pub committed: u64,
    pub used: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CollectorAge {
    /// Young collections survived.
    pub age: u32,
    /// Bytes of that age after the last collection.
    pub bytes: u64,
    /// The share of this age that reached the next, over the consecutive collections seen.
    pub survival: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClassAllocation {
    /// As Java source spells it: `java.lang.String`, `byte[]`.
    pub class: String,
    pub samples: u64,
    pub estimated_bytes: u64,
    pub estimated_objects: u64,
    /// The sizes of the sampled objects, as the JVM gave them.
    pub min_size: u64,
    pub max_size: u64,
}
