//! What comes before the first process: the cgroups, and the table of several processes.

use super::page::Page;
use crate::model::snapshot::Snapshot;
use crate::render::findings::{in_full, sentence};
use crate::render::tree::{Member, Tree};
use crate::render::{cgroup, several};

pub fn cgroups(page: &mut Page, baseline: Option<&Snapshot>, snapshot: &Snapshot) {
    for shown in cgroup::worth_showing(snapshot) {
        page.line(&cgroup::heading(shown));
        cgroup::outlook(shown).iter().for_each(|text| page.line(text));
        shown.notices.iter().for_each(|notice| put!(page, "Note: {notice}"));
        page.blank();
        for (rank, finding) in (1..).zip(&shown.findings) {
            paragraph(page, in_full(rank, finding, ""));
        }
        let rows =
            cgroup::rows(cgroup::pair(shown, baseline)).into_iter().map(|(depth, name, bytes)| {
                let name = "  ".repeat(depth) + &name;
                format!("{name:<40}{:>12}{}", page.amount(bytes.after), page.delta(bytes))
            });
        let rows = rows.collect();
        paragraph(page, rows);
        let holders = cgroup::holders(shown).into_iter();
        paragraph(page, holders.map(|(label, holder)| format!("{label}: {holder}")).collect());
    }
}

/// Nothing for a single process.
pub fn processes(page: &mut Page, members: Vec<Member>) {
    if members.len() < 2 {
        return;
    }
    let causes = several::causes(members.iter().map(|member| member.process));
    let mut tree = Tree::new(members);
    tree.shorten(page.top);
    page.line(&several::heading(&tree));
    paragraph(page, [several::lines(&tree), vec![several::total_line(&tree)]].concat());
    let ranked = (1..).zip(&causes).take(page.top);
    paragraph(
        page,
        ranked.flat_map(|(rank, it)| sentence(rank, it.finding(), &it.subject(), 3)).collect(),
    );
}

fn paragraph(page: &mut Page, lines: Vec<String>) {
    lines.iter().for_each(|line| page.line(line));
    if !lines.is_empty() {
        page.blank();
    }
}
