//! Memory by stack: what profiles and flame graphs are drawn from.

use std::borrow::Cow;
use std::sync::Arc;

use crate::model::diff::{Pair, ProcessDiff};
use crate::model::site::{Frame, Site, SiteKind};
use crate::model::snapshot::{Process, builtin};
use crate::model::usage::Usage;

pub struct Stack<'a> {
    pub kind: SiteKind,
    pub category: &'a str,
    /// None where the process has no sites and the stack stands for a whole category.
    pub site: Option<&'a Site>,
    pub usage: Pair<Usage>,
}

impl<'a> Stack<'a> {
    pub fn live_bytes(&self) -> Pair<u64> {
        self.usage.map(|usage| self.kind.live_bytes(usage))
    }

    /// Innermost first.
    pub fn frames(&self) -> &'a [Arc<Frame>] {
        self.site.map_or(&[], |site| &site.stack)
    }

    /// What stands in for the frames that are missing at the outer end.
    pub fn gap(&self) -> Option<String> {
        self.site?.gap()
    }

    /// Outermost first, under the kind and the category.
    pub fn names(&self) -> impl Iterator<Item = Cow<'a, str>> {
        let roots = [self.kind.name(), self.category].map(Cow::Borrowed);
        let frames = self.frames().iter().rev().map(|frame| frame.name());
        roots.into_iter().chain(self.gap().map(Cow::Owned)).chain(frames)
    }
}

pub fn of_process(process: &Process) -> Vec<Stack<'_>> {
    let sites = process.sites.as_ref();
    let sites = sites.map(|sites| sites.iter().map(|site| (site, Pair::same(site.usage.clone()))));
    collect(&ProcessDiff::unchanged(process), sites)
}

pub fn of_diff<'a>(compared: &ProcessDiff<'a>) -> Vec<Stack<'a>> {
    let sites = compared.sites.as_ref();
    collect(compared, sites.map(|sites| sites.iter().map(|diff| (diff.site, diff.usage.clone()))))
}

fn collect<'a>(
    compared: &ProcessDiff<'a>,
    sites: Option<impl Iterator<Item = (&'a Site, Pair<Usage>)>>,
) -> Vec<Stack<'a>> {
    let mut stacks: Vec<Stack> = match sites {
        Some(sites) => sites
            .map(|(site, usage)| Stack {
                kind: site.kind,
                category: &site.category,
                site: Some(site),
                usage,
            })
            .collect(),
        None => (compared.categories.iter())
            .flat_map(|category| [SiteKind::Malloc, SiteKind::Mmap].map(|kind| (kind, category)))
            .map(|(kind, whole)| Stack {
                kind,
                category: whole.name,
                site: None,
                usage: whole.usage.clone(),
            })
            .collect(),
    };
    // The malloc stacks hold the same bytes as the allocator's mappings.
    if compared.total.after.malloc.bytes.is_some() {
        stacks
            .retain(|stack| stack.kind == SiteKind::Malloc || stack.category != builtin::ALLOCATOR);
    }
    stacks
}
