//! Merges stacks into the tree that the page's script draws.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;

use crate::model::diff::Pair;
use crate::model::printable;
use crate::render::stacks::Stack;

/// Longer names, which C++ templates produce, are cut.
const NAME_CHARS: usize = 300;

pub struct Flame {
    /// `{names, nodes}`; a node is `[parent, name, width]`, and in a diff `…, before, after]` too.
    /// Parents come first and wider nodes before narrower. Safe inside a `<script>` element.
    pub json: String,
    /// Frames this narrow were left out to keep the page small.
    pub omitted_up_to: Option<u64>,
}

#[derive(Default)]
struct Node {
    parent: usize,
    name: usize,
    /// Each stack at the larger of its two sizes, so that what vanished can be seen.
    width: u64,
    bytes: Pair<u64>,
}

/// None when no stack holds anything.
pub fn draw(stacks: &[Stack], is_diff: bool, budget_bytes: usize) -> Option<Flame> {
    let (names, nodes) = merge(stacks);
    if nodes[0].width == 0 {
        return None;
    }
    // The sort is stable, and a parent is created before its children and never narrower.
    let mut widest_first: Vec<usize> = (0..nodes.len()).collect();
    widest_first.sort_by_key(|&node| Reverse(nodes[node].width));

    let (mut name_texts, mut node_texts) = (Vec::new(), Vec::new());
    let (mut name_ids, mut node_ids) = (HashMap::new(), HashMap::new());
    let (mut spent, mut omitted_up_to) = (0, None);
    for index in widest_first {
        let Node { parent, name, width, bytes } = nodes[index];
        if spent > budget_bytes {
            omitted_up_to = Some(width);
            break;
        }
        let name = *name_ids.entry(name).or_insert_with(|| {
            let text = quote(&names[name]);
            spent += text.len() + 1;
            name_texts.push(text);
            name_texts.len() - 1
        });
        node_ids.insert(index, node_texts.len());
        let sides =
            if is_diff { format!(",{},{}", bytes.before, bytes.after) } else { String::new() };
        let text = format!("[{},{name},{width}{sides}]", node_ids[&parent]);
        spent += text.len() + 1;
        node_texts.push(text);
    }
    let json =
        format!(r#"{{"names":[{}],"nodes":[{}]}}"#, name_texts.join(","), node_texts.join(","));
    Some(Flame { json, omitted_up_to })
}

fn merge<'a>(stacks: &[Stack<'a>]) -> (Vec<Cow<'a, str>>, Vec<Node>) {
    let (mut names, mut nodes) = (vec![Cow::Borrowed("all")], vec![Node::default()]);
    let (mut name_ids, mut children) = (HashMap::new(), HashMap::new());
    for stack in stacks.iter().filter(|stack| stack.live_bytes().larger() > 0) {
        let mut path = vec![0];
        for name in stack.names() {
            let name = *name_ids.entry(name).or_insert_with_key(|name| {
                names.push(name.clone());
                names.len() - 1
            });
            let parent = path[path.len() - 1];
            path.push(*children.entry((parent, name)).or_insert_with(|| {
                nodes.push(Node { parent, name, ..Default::default() });
                nodes.len() - 1
            }));
        }
        let bytes = stack.live_bytes();
        for index in path {
            nodes[index].width = nodes[index].width.saturating_add(bytes.larger());
            nodes[index].bytes.add(bytes);
        }
    }
    (names, nodes)
}

fn quote(name: &str) -> String {
    let mut short: String = name.chars().take(NAME_CHARS).collect();
    if short.len() < name.len() {
        short.push('…');
    }
    serde_json::Value::from(printable(&short)).to_string().replace('<', r"\u003c")
}
