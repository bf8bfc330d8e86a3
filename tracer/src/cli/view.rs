//! The options that choose how much a report shows, and in what order.

use crate::render::{GroupBy, Sort, View};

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
}

impl OrderArgs {
    pub fn view(self) -> View {
        View { brief: false, sort: self.sort, group_by: self.group_by }
    }
}
