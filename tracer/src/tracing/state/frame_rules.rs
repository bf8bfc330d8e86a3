//! The user's categories for the sites whose interpreted frames match a rule.
//!
//! The kernel side has no names for those frames, so it charges the memory to its native owner. Here
//! each site is given to its rule's category, once a runtime has named its frames.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use tracer_common::owner::Owner;

use crate::elf::{Role, Rules};
use crate::model::code::package_of;
use crate::model::regions::{Label, Regions};
use crate::model::site::Frame;
use crate::tracing::stack::{Location, Stack};

/// Past this many, as when a runtime has failed, the oldest keep their owners.
const MOST_WAITING: usize = 1 << 16;
/// As with any rule.
const KEEP_THEIR_MAPPINGS: [Owner; 5] =
    [Owner::ALLOCATOR, Owner::THREAD, Owner::BINARIES, Owner::MAPPED_FILES, Owner::SHARED_MEMORY];

pub struct FrameRules {
    has_categories: bool,
    /// Sites whose frames have yet to be named.
    waiting: VecDeque<(u64, Arc<Stack>)>,
    /// By site number.
    categories: HashMap<u64, Owner>,
}

impl FrameRules {
    pub fn new(rules: &Rules) -> Self {
        let (waiting, categories) = Default::default();
        Self { has_categories: rules.needs_whole_stack(), waiting, categories }
    }

    pub fn on_stack(&mut self, site: u64, stack: &Arc<Stack>) {
        if self.has_categories && stack.has_runtime_frames() {
            self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
            self.waiting.push_back((site, stack.clone()));
        }
    }

    /// Tries the rules on the sites that now have names, and notes which of them `matched`.
    pub fn on_names(
        &mut self,
        rules: &Rules,
        matched: &mut BTreeSet<usize>,
        regions: &mut Regions,
    ) {
        let mut found = HashMap::new();
        self.waiting.retain(|(site, stack)| {
            let is_named = stack.is_named();
            found.extend(
                is_named.then(|| category(stack, rules, matched)).flatten().map(|it| (*site, it)),
            );
            !is_named
        });
        if found.is_empty() {
            return;
        }
        self.categories.extend(&found);
        for (range, label) in
            Vec::from_iter(regions.iter().filter(|it| found.contains_key(&it.1.site)))
        {
            regions.put(range, Label { owner: self.owner(label.site, label.owner), ..label });
        }
        regions.settle();
        regions.forget_empty_sources_if(|(owner, site)| {
            found.contains_key(&site) && owner != self.owner(site, owner)
        });
    }

    /// The owner of what the kernel side has charged to `charged` at a site.
    pub fn owner(&self, site: u64, charged: Owner) -> Owner {
        let stays = charged.is_jvm() || KEEP_THEIR_MAPPINGS.contains(&charged);
        self.categories.get(&site).copied().filter(|_| !stays).unwrap_or(charged)
    }

    pub fn has_matches(&self) -> bool {
        !self.categories.is_empty()
    }

    /// Gives a site that sums others the category that they had.
    pub fn assign(&mut self, site: u64, category: Owner) {
        self.categories.insert(site, category);
    }

    pub fn forget(&mut self, site: u64) {
        self.categories.remove(&site);
    }
}

/// That of the innermost frame that matches. None if that is a native one, which the kernel side saw.
fn category(stack: &Stack, rules: &Rules, matched: &mut BTreeSet<usize>) -> Option<Owner> {
    let mut innermost = None;
    for (location, calls) in stack.with_calls() {
        if let Location::File(file, offset) = location
            && let Some(module) = file.module.get()
            && matches!(module.survey.role_at(offset.wrapping_sub(1)), Role::Rule(_))
        {
            innermost.get_or_insert(None);
        }
        for frame in calls.into_iter().flatten() {
            for (rule, category) in matching(rules, frame) {
                matched.insert(rule);
                innermost.get_or_insert(Some(Owner::rule(category)));
            }
        }
    }
    innermost.flatten()
}

fn matching(rules: &Rules, frame: &Frame) -> Vec<(usize, u16)> {
    let (file, package) = (frame.file.as_deref(), package_of(frame));
    let base_name = file.and_then(|it| it.rsplit('/').next());
    let sources = Vec::from_iter([base_name, package.as_deref()].into_iter().flatten());
    rules.for_interpreted(frame.function.as_deref().unwrap_or_default(), &sources)
}
