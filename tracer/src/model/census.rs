//! The saved form of a census: what the heaps hold, read from the running process.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::site::Frame;
use super::words::with_commas;

/// Values of [`Heap::kind`] that findings and reports know.
pub mod kind {
    pub const GLIBC: &str = "glibc";
    pub const PYTHON: &str = "python";
    pub const GO: &str = "go";
    pub const V8: &str = "v8";
    pub const JAVA: &str = "java";
    pub const DIRECT_BUFFERS: &str = "direct buffers";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub taken_at: Timestamp,
    /// Nothing was missed or estimated. Otherwise `notes` say what was.
    pub complete: bool,
    pub heaps: Vec<Heap>,
    /// Largest first.
    pub classes: Vec<Class>,
    /// Largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// A runtime's own heap profile, largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<ProfileSite>,
    /// The process's resident bytes at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resident: Option<u64>,
    /// The part of `resident` that has no name. A class known only by its size has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unnamed: Option<u64>,
    /// When the census was taken that the `growth` figures count from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth_since: Option<Timestamp>,
    /// What was not read or is not claimed, and why; a sentence each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Census {
    pub fn heap(&self, kind: &str) -> Option<&Heap> {
        self.heaps.iter().find(|heap| heap.kind == kind)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    pub kind: String,
    pub resident: Option<u64>,
    /// The bytes of the blocks in use, with their headers, resident or not.
    pub used: Option<u64>,
    pub blocks: Option<u64>,
    /// The bytes that the allocator holds and nobody uses, resident or not.
    pub free: Option<u64>,
    /// The part of `free` that is still resident.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_resident: Option<u64>,
    /// The part of `free_resident` in whole pages, which the allocator could give back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub releasable: Option<u64>,
    /// The bytes that are in neither `used` nor `free`, because they could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed: Option<u64>,
    /// The kind of the heap that this one's blocks come from, and which counts them too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// The figures, and those of its classes, are scaled up from a sample.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// The change of `used`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<i64>,
}

impl Heap {
    /// As a sentence names it: `glibc's heap`, `direct buffers`.
    pub fn title(&self) -> String {
        match self.kind.as_str() {
            kind::PYTHON => "Python's heap".into(),
            kind::GO => "Go's heap".into(),
            kind::V8 => "V8's heap".into(),
            kind::JAVA => "the Java heap".into(),
            kind::DIRECT_BUFFERS => self.kind.clone(),
            allocator => format!("{allocator}'s heap"),
        }
    }
}

/// The blocks of one heap that have one type, or else one size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub heap: String,
    pub name: String,
    pub count: u64,
    pub bytes: u64,
    /// The usable size of each block, if they all have the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The bytes that nothing points to. Absent where that was not judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable_bytes: Option<u64>,
    /// The change of `bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<i64>,
}

impl Class {
    /// The name of the class of blocks of which only the size is known.
    pub fn name_of_size(size: u64) -> String {
        format!("{size}-byte blocks")
    }

    /// Whether more is known of the blocks than their size.
    pub fn is_named(&self) -> bool {
        !self.name.ends_with("-byte blocks") && self.name != Self::OTHER_SIZES
    }

    /// Adds another class's figures to this one's.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
        if let Some(bytes) = other.unreachable_bytes {
            self.unreachable_bytes =
                Some(bytes.saturating_add(self.unreachable_bytes.unwrap_or(0)));
        }
    }

    /// Sums the small classes that are known only by their size.
    pub const OTHER_SIZES: &str = "blocks of other sizes";
    /// Sums the small classes that have a name.
    pub const OTHER_TYPES: &str = "other types";
}

/// A large container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// How the program reaches it: `app.server.cache`.
    pub path: String,
    pub length: u64,
    /// The container and what it holds.
    pub bytes: u64,
    /// Its own type: `list`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// The commonest type among its items: `app.Session`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    /// The change of `length`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length_growth: Option<i64>,
    /// The change of `bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<i64>,
}

impl Holder {
    /// `list of 4,200,000 app.Session`.
    pub fn describe(&self) -> String {
        let container = self.container.as_deref().unwrap_or("container");
        let item = match self.item.as_deref() {
            // "A list of 180 bytes" would read as a size.
            Some("bytes") => " bytes objects".into(),
            item => item.map(|item| format!(" {item}")).unwrap_or_default(),
        };
        format!("{container} of {}{item}", with_commas(self.length))
    }
}

/// One stack of a runtime's own heap profile, with what it has allocated and not freed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProfileSite {
    pub bytes: u64,
    pub count: u64,
    /// Innermost first.
    pub stack: Vec<Arc<Frame>>,
    /// The change of `bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<i64>,
}
