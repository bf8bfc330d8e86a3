//! An interactive SVG flame graph. In a diff, red grew and blue shrank.

use anyhow::{Result, ensure};
use inferno::flamegraph::color::{BackgroundColor, BasicPalette};
use inferno::flamegraph::{self, Palette, TextTruncateDirection};

use super::folded::Folded;
use super::remarks;
use super::view::{Sort, View};
use crate::model::printable;
use crate::model::scale::{human, human_delta};
use crate::model::snapshot::Snapshot;

/// inferno refuses to draw nothing, but a process that holds nothing is a fair answer.
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60">
<text x="20" y="35" font-family="monospace">No traced stack holds any memory.</text></svg>
"#;

pub fn snapshot(snapshot: &Snapshot, view: View) -> Result<Vec<u8>> {
    let folded = Folded::snapshot(snapshot, view);
    let weight = match view.sort {
        Sort::Live => "Live memory",
        Sort::Peak => "Summed peaks",
        Sort::Allocated => "Allocated memory",
        Sort::Growth => "Growth",
    };
    draw(&folded, snapshot, &format!("{weight} by stack: {}", human(folded.total().after)))
}

pub fn diff(before: &Snapshot, after: &Snapshot, view: View) -> Result<Vec<u8>> {
    let folded = Folded::diff(before, after, view);
    let total = folded.total();
    let (now, change) = (human(total.after), human_delta(total.before, total.after));
    draw(
        &folded,
        after,
        &format!("Live memory by stack: {now}, change {change} (red grew, blue shrank)"),
    )
}

fn draw(folded: &Folded, snapshot: &Snapshot, title: &str) -> Result<Vec<u8>> {
    if folded.total().after == 0 {
        return Ok(EMPTY.into());
    }
    ensure!(
        folded.total().larger() < 1 << 56,
        "the sites hold more bytes than a machine can address"
    );

    let subject = match &snapshot.processes[..] {
        [one] => format!("{} ({})", one.comm, one.pid),
        all => format!("{} processes", all.len()),
    };
    let mut subtitle = vec![format!("{subject} on {} at {:.0}", snapshot.host, snapshot.taken_at)];
    subtitle.extend(remarks::doubts(snapshot));

    let mut options = flamegraph::Options::default();
    options.title = title.into();
    options.subtitle = Some(printable(&subtitle.join("; ")));
    options.count_name = "bytes".into();
    options.colors = Palette::Basic(BasicPalette::Mem);
    options.bgcolors = Some(BackgroundColor::Grey);
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.deterministic = true;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, folded.text().lines(), &mut svg)?;
    Ok(svg)
}
