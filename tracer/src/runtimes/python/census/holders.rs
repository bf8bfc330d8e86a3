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
/// A long path keeps this many steps at each end.
const END_STEPS: u32 = 6;
const NO_PATH: &str = "(no path found)";

struct Node {
    address: u64,
    /// None for a root, whose step is then its whole name.
    parent: Option<u32>,
    step: Step,
    /// How many steps lead from the root to here.
    depth: u32,
    /// The index of the last of the path's first `END_STEPS` nodes.
    head: u32,
}

pub struct Search<'a> {
    objects: &'a Objects<'a>,
    budget: &'a Budget,
    /// In the order of their distance from a root. The modules come first.
    nodes: Vec<Node>,
    modules: u32,
    /// The bytes of the budget that the nodes take.
    reserved: u64,
    /// By address, with the index of the node if there is one.
    seen: HashMap<u64, Option<u32>>,
    /// The indexes of the containers among the nodes, with a first guess of their bytes.
    containers: Vec<(u64, u32)>,
    is_whole: bool,
}

impl<'a> Search<'a> {
    /// Finds the paths, in this share of the time.
    pub fn run(objects: &'a Objects, budget: &'a Budget, share: f64) -> Self {
        let (nodes, modules, reserved, seen, containers) = Default::default();
        let mut search =
            Self { objects, budget, nodes, modules, reserved, seen, containers, is_whole: true };
        let paths = budget.share(share);
        search.seen.insert(objects.modules, None);
        // The program's own modules are the last, and must be reached even if time is short.
        for (name, module) in roots::modules(objects).into_iter().rev() {
            // A function points to its module's dict, which must not pass for a container.
            if let Some(Attributes::Dict(globals)) = attributes(objects, &module) {
                search.seen.insert(globals.address, None);
            }
            search.add(None, Step::Member(name.into()), module.address);
        }
        search.modules = search.nodes.len() as u32;
        search.expand(0..search.modules, &paths);
        let frames = budget.share(share);
        for (name, value) in roots::locals(objects, &frames) {
            search.add(None, Step::Member(name.into()), value.address);
        }
        search.is_whole &= !frames.is_spent();
        search.expand(search.modules..MOST_NODES as u32, &paths);
        search
    }

    /// `longest` are containers that may have no path. Also returns whether nothing was cut short.
    pub fn holders(mut self, native: &Native, longest: &[u64]) -> (Vec<Holder>, bool) {
        let (objects, guessing) = (self.objects, self.budget.share(0.5));
        self.budget.release(self.reserved);
        self.containers.sort_by_key(|&(guess, _)| Reverse(guess));
        for (guess, index) in self.containers.iter_mut().take_while(|_| !guessing.is_spent()) {
            let object = objects.at(self.nodes[*index as usize].address);
            *guess = object.map_or(0, |it| estimate(objects, native, &it, 3, 4).bytes);
        }
        self.is_whole &= !guessing.is_spent();
        for &address in longest {
            let length = objects.at(address).and_then(|it| containers::length(objects, &it));
            if length >= Some(SHORTEST_WITHOUT_PATH) && !self.seen.contains_key(&address) {
                self.containers.push((u64::MAX, self.nodes.len() as u32));
                self.push(None, Step::Member(NO_PATH.into()), address);
            }
        }
        (self.measure(native), self.is_whole)
    }

    fn add(&mut self, parent: Option<u32>, step: Step, address: u64) {
        if let Some(&known) = self.seen.get(&address) {
            // The module that defines a name is expanded after those that import it.
            let is_module = |index: Option<u32>| index.is_some_and(|it| it < self.modules);
            if let Some(node) = known.map(|it| &mut self.nodes[it as usize])
                && is_module(parent)
                && is_module(node.parent)
                && parent != node.parent
            {
                (node.parent, node.step) = (parent, step);
            }
            return;
        }
        let leads_on = |it: &Object| !it.of.kind.is_plain_data() && it.of.kind != Kind::Code;
        let Some(object) = self.objects.at(address).filter(leads_on) else { return };
        let bytes =
            BYTES_A_NODE + if let Step::Member(name) = &step { name.len() as u64 } else { 0 };
        if self.nodes.len() == MOST_NODES || !self.budget.reserve(bytes) {
            self.is_whole = false;
            return;
        }
        self.reserved += bytes;
        let index = self.nodes.len() as u32;
        if let Some(length @ SHORTEST..) = containers::length(self.objects, &object) {
            self.containers.push((length * 8, index));
        }
        self.seen.insert(address, Some(index));
        self.push(parent, step, address);
    }

    fn push(&mut self, parent: Option<u32>, step: Step, address: u64) {
        let above = parent.map(|it| &self.nodes[it as usize]);
        let depth = above.map_or(0, |it| it.depth + 1);
        let head =
            above.filter(|_| depth >= END_STEPS).map_or(self.nodes.len() as u32, |it| it.head);
        self.nodes.push(Node { address, parent, step, depth, head });
    }

    fn expand(&mut self, indexes: std::ops::Range<u32>, budget: &Budget) {
        for index in indexes {
            let Some(node) = self.nodes.get(index as usize) else { break };
            if budget.is_spent() {
                self.is_whole = false;
                break;
            }
            let Some(object) = self.objects.at(node.address) else { continue };
            for (step, target) in fields(self.objects, &object) {
                self.add(Some(index), step, target);
            }
            for (_, value) in containers::items(self.objects, &object, ITEMS_FOLLOWED) {
                self.add(Some(index), Step::Item, value);
            }
        }
    }

    fn ancestors(&self, index: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(index), |&it| self.nodes[it as usize].parent)
    }

    fn path(&self, index: u32) -> String {
        let Node { depth, head, .. } = self.nodes[index as usize];
        if depth < 2 * END_STEPS {
            return self.last_steps(index, depth + 1);
        }
        format!("{}…{}", self.last_steps(head, END_STEPS), self.last_steps(index, END_STEPS))
    }

    fn last_steps(&self, index: u32, count: u32) -> String {
        let mut path = String::new();
        for index in Vec::from_iter(self.ancestors(index).take(count as usize)).into_iter().rev() {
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
