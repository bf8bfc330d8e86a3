//! Finds the containers that hold the most memory, and the shortest path to each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::containers;
use super::native::Native;
use super::objects::{Object, Objects};
use super::references::{Attributes, Step, attributes, fields};
use super::roots;
use super::sizes::estimate;
use super::types::Kind;
use crate::model::census::Holder;
use crate::process::memory::Budget;
use crate::runtimes::python::text::WITHHELD;

const MOST_NODES: usize = 400_000;
const BYTES_A_NODE: u64 = 64;
/// The search goes on through this many items of a container.
const ITEMS_FOLLOWED: u64 = 32;
const SHORTEST: u64 = 8;
/// A container this long is reported even if no path to it is found.
const SHORTEST_WITHOUT_PATH: u64 = 1000;
const MEASURED_WELL: usize = 48;
const SMALLEST_BYTES: u64 = 256 << 10;
const NO_PATH: &str = "(no path found)";

struct Node {
    address: u64,
    /// None for a root, whose step is then its whole name.
    parent: Option<u32>,
    step: Step,
}

struct Search<'a> {
    objects: &'a Objects<'a>,
    budget: &'a Budget,
    /// In the order of their distance from a root.
    nodes: Vec<Node>,
    seen: HashSet<u64>,
    /// The indexes of the containers among the nodes, with a first guess of their bytes.
    containers: Vec<(u64, u32)>,
    is_whole: bool,
}

/// `longest` are containers that may have no path. Also returns whether the search got to its end.
pub fn find(
    objects: &Objects,
    native: &Native,
    longest: &[u64],
    budget: &Budget,
) -> (Vec<Holder>, bool) {
    let (nodes, seen, containers) = Default::default();
    let mut search = Search { objects, budget, nodes, seen, containers, is_whole: true };
    search.seen.insert(objects.modules);
    for (name, module) in roots::modules(objects) {
        // A function points to its module's dict, which must not pass for a container.
        if let Some(Attributes::Dict(globals)) = attributes(objects, &module) {
            search.seen.insert(globals.address);
        }
        search.add(None, Step::Member(name.into()), module.address);
    }
    let modules = search.nodes.len();
    let paths = budget.share(0.7);
    search.expand(native, 0..modules, &paths);
    for (name, value) in roots::locals(objects) {
        search.add(None, Step::Member(name.into()), value.address);
    }
    search.expand(native, modules..MOST_NODES, &paths);
    let reached = search.nodes.len();
    for &address in longest {
        let length = objects.at(address).and_then(|it| containers::length(objects, &it));
        if length >= Some(SHORTEST_WITHOUT_PATH) && search.seen.insert(address) {
            search.containers.push((u64::MAX, search.nodes.len() as u32));
            search.nodes.push(Node { address, parent: None, step: Step::Member(NO_PATH.into()) });
        }
    }
    budget.release(reached as u64 * BYTES_A_NODE);
    (search.measure(native), search.is_whole)
}

impl Search<'_> {
    fn add(&mut self, parent: Option<u32>, step: Step, address: u64) {
        let leads_on = |it: &Object| !it.of.kind.is_plain_data() && it.of.kind != Kind::Code;
        if self.seen.contains(&address) || !self.objects.at(address).is_some_and(|it| leads_on(&it))
        {
            return;
        }
        if self.nodes.len() == MOST_NODES || !self.budget.reserve(BYTES_A_NODE) {
            self.is_whole = false;
            return;
        }
        self.seen.insert(address);
        self.nodes.push(Node { address, parent, step });
    }

    fn expand(&mut self, native: &Native, indexes: std::ops::Range<usize>, budget: &Budget) {
        for index in indexes {
            let Some(node) = self.nodes.get(index) else { break };
            if budget.is_spent() {
                self.is_whole = false;
                break;
            }
            let Some(object) = self.objects.at(node.address) else { continue };
            for (step, target) in fields(self.objects, &object) {
                self.add(Some(index as u32), step, target);
            }
            for (_, value) in containers::items(self.objects, &object, ITEMS_FOLLOWED) {
                self.add(Some(index as u32), Step::Item, value);
            }
            if containers::length(self.objects, &object) >= Some(SHORTEST) {
                let guess = estimate(self.objects, native, &object, 3, 4).bytes;
                self.containers.push((guess, index as u32));
            }
        }
    }

    fn ancestors(&self, index: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(index), |&it| self.nodes[it as usize].parent)
    }

    fn path(&self, index: u32) -> String {
        let mut path = String::new();
        for index in Vec::from_iter(self.ancestors(index)).into_iter().rev() {
            let Node { step, parent, .. } = &self.nodes[index as usize];
            let name = match step {
                Step::Attribute(name) => self.objects.name_at(*name),
                Step::Member(name) => Some(name.to_string()),
                Step::Item => None,
            };
            match name {
                Some(name) if parent.is_none() => path = name,
                Some(name) => path += &format!(".{name}"),
                None => path += WITHHELD,
            }
        }
        path
    }

    fn measure(&mut self, native: &Native) -> Vec<Holder> {
        self.containers.sort_by_key(|&(guess, _)| Reverse(guess));
        // Many containers of one kind must leave room for the others.
        let mut by_path: HashMap<String, u32> = HashMap::new();
        let mut measured = BTreeMap::new();
        for &(_, index) in self.containers.iter().take(64 * MEASURED_WELL) {
            let path = self.path(index);
            let alike = by_path.entry(path.clone()).or_default();
            *alike += 1;
            let object = self.objects.at(self.nodes[index as usize].address);
            let Some(object) = object.filter(|_| *alike <= 4) else { continue };
            let samples = if self.budget.is_spent() { 8 } else { 256 };
            let found = estimate(self.objects, native, &object, samples, 64);
            let holder = Holder {
                path,
                length: containers::length(self.objects, &object).unwrap_or(0),
                bytes: found.bytes,
                container: Some(object.of.name.clone()),
                item: found.item,
                ..Holder::default()
            };
            measured.insert(index, holder);
            if measured.len() == MEASURED_WELL {
                break;
            }
        }
        self.without_overlaps(&measured)
    }

    /// Of a container and one inside it, the inner is kept if it has most of the bytes, else the outer.
    fn without_overlaps(&self, measured: &BTreeMap<u32, Holder>) -> Vec<Holder> {
        let mut dropped = HashSet::new();
        for (&inner, holder) in measured {
            for outer in self.ancestors(inner).skip(1) {
                if let Some(around) = measured.get(&outer) {
                    dropped.insert(if holder.bytes > around.bytes / 2 { outer } else { inner });
                }
            }
        }
        let kept = measured
            .iter()
            .filter(|(index, it)| !dropped.contains(index) && it.bytes >= SMALLEST_BYTES);
        let mut holders = Vec::from_iter(kept.map(|(_, holder)| holder.clone()));
        // Two censuses are compared by path, so the largest stands for those that share one.
        holders.sort_by(|a, b| (&a.path, b.bytes).cmp(&(&b.path, a.bytes)));
        holders.dedup_by(|next, kept| next.path == kept.path);
        holders
    }
}
