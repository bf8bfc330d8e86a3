//! The flame graph: data for the page's script, and a still picture for when that does not run.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::cell::{Cell, script_json, share};
use super::flame_tree::{Node, Tree};
use super::section::Section;
use super::weights::Weighed;
use crate::model::printable;
use crate::model::scale::human;

/// Longer names, which C++ templates produce, are cut.
const NAME_CHARS: usize = 300;

/// The still picture has the frames that are at least this wide, in percent.
const NARROWEST_STILL: f64 = 0.5;

/// In a diff, a frame that changed by less than this, in percent, stays grey.
const LEAST_CHANGE: f64 = 0.5;

pub struct Flame {
    /// `{names, styles, nodes}`. A node is `[parent, name, style, width]`, and in a diff
    /// `…, before, after]` too. Parents come first and wider nodes before narrower.
    pub json: String,
    /// Frames of this size were left out to keep the page small.
    pub omitted_up_to: Option<String>,
    pub still: Vec<StillFrame>,
    pub rows: usize,
    /// The kinds of frame that occur: a CSS class and its meaning.
    pub legend: Vec<(&'static str, &'static str)>,
}

pub struct StillFrame {
    pub name: String,
    pub size: String,
    pub style: String,
    pub row: usize,
    pub left: f64,
    pub width: f64,
}

/// None when no stack weighs anything.
pub fn draw(section: &Section, stacks: &[Weighed]) -> Option<Flame> {
    let tree = Tree::merge(stacks);
    if tree.nodes[0].width == 0 {
        return None;
    }
    // The sort is stable, and a parent is created before its children and never narrower.
    let mut widest_first: Vec<usize> = (0..tree.nodes.len()).collect();
    widest_first.sort_by_key(|&node| Reverse(tree.nodes[node].width));
    let (json, omitted_up_to) = data(section, &tree, &widest_first);
    let still = still(section, &tree, &widest_first);
    let shown = tree.nodes.iter().filter(|node| Some(node.width) > omitted_up_to);
    let legend = BTreeSet::from_iter(shown.map(|node| tree.kind(node)));
    Some(Flame {
        json,
        omitted_up_to: omitted_up_to.map(human),
        rows: still.iter().map(|frame| frame.row + 1).fold(0, usize::max),
        still,
        legend: legend.into_iter().map(|kind| kind.class_and_meaning()).collect(),
    })
}

/// Gives each distinct text an index, in order of first use.
#[derive(Default)]
struct Texts {
    quoted: Vec<String>,
    indexes: HashMap<String, usize>,
    bytes: usize,
}

impl Texts {
    fn index(&mut self, text: String) -> usize {
        *self.indexes.entry(text).or_insert_with_key(|text| {
            self.quoted.push(script_json(text.as_str()));
            self.bytes += self.quoted[self.quoted.len() - 1].len() + 1;
            self.quoted.len() - 1
        })
    }
}

/// The JSON, and the width of the widest frame that did not fit.
fn data(section: &Section, tree: &Tree, widest_first: &[usize]) -> (String, Option<u64>) {
    let (mut names, mut styles) = (Texts::default(), Texts::default());
    let (mut nodes, mut node_ids) = (Vec::new(), HashMap::new());
    let (mut spent, mut omitted_up_to) = (0, None);
    for &index in widest_first {
        let node @ Node { parent, width, bytes, .. } = &tree.nodes[index];
        if spent + names.bytes > section.flame_bytes {
            omitted_up_to = Some(*width);
            break;
        }
        let name = names.index(shorten(&tree.names[node.name]));
        let style = styles.index(style(tree, node));
        node_ids.insert(index, nodes.len());
        let sides = match section.is_diff() {
            true => format!(",{},{}", bytes.before, bytes.after),
            false => String::new(),
        };
        nodes.push(format!("[{},{name},{style},{width}{sides}]", node_ids[parent]));
        spent += nodes[nodes.len() - 1].len() + 1;
    }
    let [names, styles, nodes] = [names.quoted, styles.quoted, nodes].map(|list| list.join(","));
    (format!(r#"{{"names":[{names}],"styles":[{styles}],"nodes":[{nodes}]}}"#), omitted_up_to)
}

fn still(section: &Section, tree: &Tree, widest_first: &[usize]) -> Vec<StillFrame> {
    let whole = tree.nodes[0].width;
    // For each frame placed, the row of its children and the bytes left of the next one.
    let mut next_child = HashMap::from([(0, (0, 0))]);
    let (mut frames, mut spent) = (Vec::new(), 0);
    for &index in widest_first {
        let node = &tree.nodes[index];
        let width = share(node.width, whole);
        if width < NARROWEST_STILL || spent > section.flame_bytes / 5 {
            break;
        }
        let (row, left) = next_child[&node.parent];
        next_child.insert(node.parent, (row, u64::saturating_add(left, node.width)));
        next_child.insert(index, (row + 1, left));
        let Cell { value, change } = Cell::size(node.bytes).known_if(node.spread.gives_bytes());
        let (name, style) = (shorten(&tree.names[node.name]), style(tree, node));
        // With its markup.
        spent += name.len() + 100;
        let size = format!("{value} {change}").trim_end().into();
        frames.push(StillFrame { name, size, style, row, left: share(left, whole), width });
    }
    frames
}

/// The frame's CSS classes.
fn style(tree: &Tree, node: &Node) -> String {
    let mut style = String::from(tree.kind(node).class_and_meaning().0);
    let change = share(node.bytes.before.abs_diff(node.bytes.after), node.width);
    if !node.spread.gives_bytes() {
        style += " rough";
    } else if change >= LEAST_CHANGE {
        let direction = if node.bytes.delta() > 0 { "up" } else { "down" };
        style += &format!(" {direction}{}", (change / 34.0) as u8);
    }
    style
}

fn shorten(name: &str) -> String {
    let mut short: String = name.chars().take(NAME_CHARS).collect();
    if short.len() < name.len() {
        short.push('…');
    }
    printable(&short)
}
