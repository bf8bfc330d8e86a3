//! One process of a JSON snapshot, and its check against `/proc`.

use std::fs;
use std::ops::Deref;

use serde_json::Value;

use crate::KIB;

/// Figures are named by a dotted path, such as `malloc.peak_bytes`.
#[derive(Clone, Debug)]
pub struct Books(pub Value);

impl Deref for Books {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Books {
    pub fn categories(&self) -> &[Value] {
        self["categories"].as_array().expect("a list of categories")
    }

    pub fn category(&self, name: &str) -> Option<&Value> {
        self.categories().iter().find(|category| category["name"] == name)
    }

    /// A figure of a category, which must be in the report.
    #[track_caller]
    pub fn of(&self, name: &str, path: &str) -> u64 {
        let Some(category) = self.category(name) else { panic!("no {name} in {}", self.0) };
        figure(category, path)
    }

    /// A figure of a category that may be left out for being empty.
    #[track_caller]
    pub fn of_or_zero(&self, name: &str, path: &str) -> u64 {
        self.category(name).map_or(0, |category| figure(category, path))
    }

    #[track_caller]
    pub fn total(&self, path: &str) -> u64 {
        figure(&self["total"], path)
    }

    /// The number of lost events, for all reasons.
    pub fn lost(&self) -> u64 {
        self["lost"].as_object().expect("a map of losses").values().filter_map(Value::as_u64).sum()
    }

    #[track_caller]
    pub fn assert_exact(&self) {
        assert_eq!(self["malloc_state"], "exact", "{}", self["notices"]);
        assert_eq!(self.lost(), 0, "{}", self["lost"]);
    }

    /// Asserts that the categories sum to the total.
    #[track_caller]
    pub fn assert_sums(&self) {
        let sum = |path| self.categories().iter().map(|each| figure(each, path)).sum::<u64>();
        for path in ["mmap.reserved", "mmap.committed"] {
            assert_eq!(sum(path), self.total(path), "the sum of {path} in {}", self.0);
        }
        if self["total"]["unreconciled"].is_null() {
            for path in ["reserved", "committed"] {
                assert_eq!(sum(path), self.total(path), "the sum of {path} in {}", self.0);
            }
        }
        if let Some(resident) = self["total"]["resident"].as_u64() {
            assert_eq!(sum("mmap.resident"), resident, "the sum of resident in {}", self.0);
        }
    }

    /// Asserts the sums, that the totals are the kernel's, and that the events alone got them
    /// right unless some were lost. The process must be alive, and must
    /// have been quiet since the snapshot.
    #[track_caller]
    pub fn assert_balanced(&self) {
        self.assert_sums();
        if self.lost() == 0 {
            assert_eq!(self["corrected_bytes"], 0, "what /proc had to correct in {}", self.0);
        }
        let pid = figure(self, "pid") as u32;
        assert_eq!(self.total("reserved"), proc_bytes(pid, "status", "VmSize"), "VmSize");
        // Taking the probes out may add or drop the pages that they were in.
        let (ours, kernel) = (self.total("resident"), proc_bytes(pid, "smaps_rollup", "Rss"));
        let slack = (kernel / 100).max(64 * KIB);
        assert!(ours.abs_diff(kernel) <= slack, "resident is {ours}, but Rss is {kernel}");
    }
}

#[track_caller]
fn figure(usage: &Value, path: &str) -> u64 {
    let value = path.split('.').fold(usage, |value, field| &value[field]);
    let Some(figure) = value.as_u64() else { panic!("no {path} in {usage}") };
    figure
}

/// A `FIELD: N kB` line of `/proc/PID/FILE`, in bytes.
#[track_caller]
pub fn proc_bytes(pid: u32, file: &str, field: &str) -> u64 {
    let text = fs::read(format!("/proc/{pid}/{file}")).expect("the process is alive");
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib = line.and_then(|line| line.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap_or_else(|| panic!("no {field} in /proc/{pid}/{file}")) * KIB
}
