//! Every output format, from snapshots alone.

mod brief;
pub(crate) mod census;
mod cgroup;
mod estimates;
mod findings;
mod flamegraph;
mod folded;
mod groups;
mod html;
mod json;
mod pages;
mod pprof;
mod pprof_schema;
pub mod remarks;
pub(crate) mod several;
mod stacks;
#[cfg(test)]
pub(crate) mod tests;
mod text;
pub(crate) mod tree;
mod view;
pub(crate) mod wrap;

use std::path::Path;

use anyhow::{Result, bail};

use self::folded::Folded;
pub use self::view::{GroupBy, Sort, View};
use crate::model::scale::Scale;
use crate::model::snapshot::Snapshot;

pub const NO_PPROF_DIFF: &str =
    "a diff has no pprof form: write both profiles and use `go tool pprof -diff_base`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The layout of HotSpot's NMT report
    #[default]
    Text,
    /// The snapshot itself, from which `report` renders every other format
    Json,
    /// A gzipped heap profile, for `go tool pprof`
    Pprof,
    /// One stack a line, for flame graph tools
    Folded,
    /// An interactive SVG
    Flamegraph,
    /// One page that needs no network
    Html,
}

impl Format {
    pub fn from_extension(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "txt" => Self::Text,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "pprof" | "pb" | "prof" => Self::Pprof,
            "gz" => {
                return Self::from_extension(path.file_stem()?.as_ref())
                    .filter(|&f| f == Self::Pprof);
            }
            "folded" | "collapsed" => Self::Folded,
            "svg" => Self::Flamegraph,
            "html" | "htm" => Self::Html,
            _ => return None,
        })
    }

    /// It shows stacks, so without call sites it has only the categories to show.
    pub fn needs_sites(self) -> bool {
        matches!(self, Self::Pprof | Self::Folded | Self::Flamegraph)
    }

    pub fn supports_diff(self) -> bool {
        self != Self::Pprof
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub format: Format,
    pub scale: Scale,
    /// How many sites the text report lists.
    pub top: usize,
    /// JSON on a single line, for a series of reports.
    pub one_line: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { format: Format::Text, scale: Scale::KB, top: 20, one_line: false }
    }
}

pub fn snapshot(snapshot: &Snapshot, options: &Options) -> Result<Vec<u8>> {
    snapshot_in_view(snapshot, options, View::default())
}

pub fn snapshot_in_view(snapshot: &Snapshot, options: &Options, view: View) -> Result<Vec<u8>> {
    match options.format {
        Format::Text if view.brief => Ok(brief::snapshot(snapshot, view).into_bytes()),
        Format::Text => Ok(text::snapshot(snapshot, options, view).into_bytes()),
        Format::Json => json::document(snapshot, options),
        Format::Pprof => pprof::snapshot(snapshot, view),
        Format::Folded => Ok(Folded::snapshot(snapshot, view).text().into_bytes()),
        Format::Flamegraph => flamegraph::snapshot(snapshot, view),
        Format::Html => html::snapshot(snapshot, options, view),
    }
}

pub fn diff(before: &Snapshot, after: &Snapshot, options: &Options) -> Result<Vec<u8>> {
    diff_in_view(before, after, options, View::default())
}

/// A diff has no brief form, and its flame graph always weighs live bytes.
pub fn diff_in_view(
    before: &Snapshot,
    after: &Snapshot,
    options: &Options,
    view: View,
) -> Result<Vec<u8>> {
    match options.format {
        Format::Text => Ok(text::diff(before, after, options, view).into_bytes()),
        Format::Json => json::diff(before, after, options),
        Format::Pprof => bail!(NO_PPROF_DIFF),
        Format::Folded => Ok(Folded::diff(before, after, view).text().into_bytes()),
        Format::Flamegraph => flamegraph::diff(before, after, view),
        Format::Html => html::diff(before, after, options, view),
    }
}
