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
mod options;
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

use anyhow::{Result, bail};

use self::folded::Folded;
pub use self::options::{Format, Options};
pub use self::view::{GroupBy, Sort, View};
use crate::model::snapshot::Snapshot;

pub const NO_PPROF_DIFF: &str =
    "a diff has no pprof form: write both profiles and use `go tool pprof -diff_base`";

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
