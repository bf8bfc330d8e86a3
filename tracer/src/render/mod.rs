//! Every output format, from snapshots alone.

mod json;
mod remarks;
mod text;

use std::path::Path;

use anyhow::Result;

use crate::model::scale::Scale;
use crate::model::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The layout of HotSpot's NMT report
    #[default]
    Text,
    /// The snapshot itself, from which `report` renders every other format
    Json,
}

impl Format {
    pub fn from_extension(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "txt" => Self::Text,
            "json" | "jsonl" | "ndjson" => Self::Json,
            _ => return None,
        })
    }

    /// It shows stacks, so without call sites it has only the categories to show.
    pub fn needs_sites(self) -> bool {
        !matches!(self, Self::Text | Self::Json)
    }

    pub fn supports_diff(self) -> bool {
        matches!(self, Self::Text | Self::Json)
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
    match options.format {
        Format::Text => Ok(text::snapshot(snapshot, options).into_bytes()),
        Format::Json => json::document(snapshot, options),
    }
}

pub fn diff(before: &Snapshot, after: &Snapshot, options: &Options) -> Result<Vec<u8>> {
    match options.format {
        Format::Text => Ok(text::diff(before, after, options).into_bytes()),
        Format::Json => json::diff(before, after, options),
    }
}
