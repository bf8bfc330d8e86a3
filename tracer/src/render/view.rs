//! How much of a snapshot to show, and in what order.

use std::borrow::Cow;

use crate::model::code;
use crate::model::site::{Site, SiteKind, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct View {
    /// Only the answer, in the text format.
    pub brief: bool,
    pub sort: Sort,
    pub group_by: GroupBy,
}

/// The order of sites, and the weight of a flame graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// What a site holds now
    #[default]
    Live,
    /// The most that it ever held
    Peak,
    /// All that it has allocated, freed or not
    Allocated,
    /// What it gained and kept during the trace
    Growth,
}

impl Sort {
    /// In bytes.
    pub fn weight(self, site: &Site) -> u64 {
        match (self, site.kind) {
            (Self::Live, _) => site.live_bytes(),
            // Mappings have no running total, so their peak is the least that it can be.
            (Self::Peak, _) | (Self::Allocated, SiteKind::Mmap) => site.peak_bytes(),
            (Self::Allocated, _) => site.usage.malloc.allocated_bytes.unwrap_or(0),
            (Self::Growth, _) => {
                let leaked = (site.verdict == Some(Verdict::Leak)).then(|| site.live_bytes());
                site.growth_bytes.or(leaked).unwrap_or(0)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum GroupBy {
    /// The library or rule that allocated: the report's categories
    #[default]
    Library,
    /// Rust crate and module, C++ namespace, or Python, Java, npm or Go package
    Package,
}

impl GroupBy {
    /// A site whose stack names no package stays with its category.
    pub fn name(self, site: &Site) -> Cow<'_, str> {
        let package = (self == Self::Package).then(|| code::package(&site.stack)).flatten();
        package.map_or(Cow::Borrowed(&site.category), Cow::Owned)
    }
}
