//! The census screen: lines of text that stay as they are until the next census.

use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::model::diff::Pair;
use crate::model::diff::census::CensusDiff;
use crate::model::finding::Basis;
use crate::model::printable;
use crate::model::scale::{human, human_delta};
use crate::model::snapshot::Process;
use crate::render::census;
use crate::render::wrap::wrap_to;

const MOST_ROWS: usize = 200;

pub fn lines(process: &Process, width: u16) -> Vec<Line<'static>> {
    let prose =
        |text: &str| wrap_to(width.into(), "", text, usize::MAX).into_iter().map(Line::from);
    let title = Line::from(printable(&format!("Census of {} ({})", process.comm, process.pid)));
    let mut lines = vec![title.bold()];
    let Some(diff) = process.census.as_ref().map(CensusDiff::of) else {
        lines.extend(process.notices.last().into_iter().flat_map(|why| prose(why)));
        return lines;
    };
    lines.extend(prose(&format!("It was {}.", census::summary(&diff))));
    let findings = process.findings.iter().flatten().filter(|it| it.basis == Basis::Census);
    lines.extend(findings.flat_map(|it| prose(&it.text)).map(Stylize::bold));
    lines.extend(census::notes(&diff).iter().flat_map(|note| prose(note)));

    let size = |bytes: Pair<u64>| match bytes.delta() {
        0 => human(bytes.after),
        _ => format!("{} {}", human(bytes.after), human_delta(bytes.before, bytes.after)),
    };
    let mut tables = census::tables(&diff, MOST_ROWS);
    // The longest goes last, where it pushes nothing off the screen.
    tables.sort_by_key(|table| table.title == census::CLASSES);
    for table in tables {
        let mut rows = table.lines(size).into_iter().map(Line::from);
        lines.push(Line::default());
        lines.extend(rows.next().map(Stylize::reversed).into_iter().chain(rows));
    }
    lines
}
