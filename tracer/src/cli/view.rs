//! The options that choose how much a report shows, and in what order.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::console;
use super::output::OutputArgs;
use crate::model::snapshot::Snapshot;
use crate::render::{self, Format, GroupBy, Options, Sort, View};

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct ViewArgs {
    /// Only the answer: where the memory is, what grows, and in which line
    #[arg(long)]
    pub brief: bool,
    #[command(flatten)]
    pub order: OrderArgs,
}

/// The part that applies to a diff too.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OrderArgs {
    /// The order of sites, and the weight of a flame graph
    #[arg(long, value_enum, value_name = "FIGURE", default_value = "live")]
    sort: Sort,
    /// What sites are summed by
    #[arg(long, value_enum, value_name = "UNIT", default_value = "library")]
    group_by: GroupBy,
}

impl ViewArgs {
    pub fn view(self) -> View {
        View { brief: self.brief, ..self.order.view() }
    }

    /// Every choice but the default is about call sites.
    pub fn needs_sites(self) -> bool {
        self.view() != View::default()
    }

    /// Prints the brief report too when a file got the snapshot in another format, so that one
    /// trace gives both.
    pub fn answer_beside_file(
        self,
        snapshot: &Snapshot,
        output: &OutputArgs,
        on_stderr: bool,
    ) -> Result<()> {
        let is_file = output.output.as_deref().is_some_and(|path| {
            path != Path::new("-") && !path.starts_with("/dev") && path.is_file()
        });
        if self.brief && is_file && output.format() != Format::Text {
            let text = render::snapshot_in_view(snapshot, &Options::default(), self.view())?;
            console::clear_status();
            // The file has everything, so a reader that has left loses nothing.
            let _ = match on_stderr {
                true => std::io::stderr().write_all(&text),
                false => std::io::stdout().write_all(&text),
            };
        }
        Ok(())
    }
}

impl OrderArgs {
    pub fn view(self) -> View {
        View { brief: false, sort: self.sort, group_by: self.group_by }
    }
}
