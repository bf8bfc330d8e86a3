//! The census in the full report, and in a diff.

use super::page::Page;
use crate::model::diff::ProcessDiff;
use crate::render::census;
use crate::render::wrap::wrap;

pub fn write(page: &mut Page, compared: &ProcessDiff) {
    let Some(diff) = census::of(compared, page.is_diff) else { return };
    put!(page, "Census ({}):", census::summary(&diff));
    page.blank();
    for table in census::tables(&diff, page.top) {
        let lines = table.lines(|bytes| page.size(bytes));
        lines.iter().for_each(|line| page.line(line));
        page.blank();
    }
    let notes = census::notes(&diff);
    for line in notes.iter().flat_map(|note| wrap("  Note: ", note, usize::MAX)) {
        page.line(&line);
    }
    if !notes.is_empty() {
        page.blank();
    }
}
