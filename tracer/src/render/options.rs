//! The formats, and the options that every one of them takes.

use std::path::Path;

use crate::model::scale::Scale;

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
