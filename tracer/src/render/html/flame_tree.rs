//! Merges stacks into the tree of a flame graph.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

use super::weights::Weighed;
use crate::model::code::{self, Author};
use crate::model::diff::Pair;
use crate::model::site::{Frame, Language};
use crate::render::estimates::Spread;

/// What decides a frame's colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Language(Language),
    Own,
    Library,
    Runtime,
    Group,
}

impl Kind {
    fn of(frame: &Frame, author: Author) -> Self {
        match (frame.language, author) {
            (Some(language), _) => Self::Language(language),
            (None, Author::User) => Self::Own,
            (None, Author::Library) => Self::Library,
            (None, _) => Self::Runtime,
        }
    }

    pub fn class_and_meaning(self) -> (&'static str, &'static str) {
        match self {
            Self::Language(Language::Python) => ("language python", "Python"),
            Self::Language(Language::Java) => ("language java", "Java"),
            Self::Language(Language::JavaScript) => ("language javascript", "JavaScript"),
            Self::Language(Language::Go) => ("language go", "Go"),
            Self::Own => ("own", "the program's native code"),
            Self::Library => ("library", "libraries"),
            Self::Runtime => ("runtime", "the runtime"),
            Self::Group => ("group", "a group of stacks"),
        }
    }
}

#[derive(Default)]
pub struct Node {
    pub parent: usize,
    /// An index into the tree's names.
    pub name: usize,
    /// Each stack at the larger of its two sizes, so that what vanished can be seen.
    pub width: u64,
    pub bytes: Pair<u64>,
    pub spread: Spread,
    /// The first stack that came through here, and its frame. None for a group.
    origin: Option<(usize, usize)>,
}

pub struct Tree<'a> {
    pub names: Vec<Cow<'a, str>>,
    /// The root first, and every parent before its children.
    pub nodes: Vec<Node>,
    stacks: &'a [Weighed<'a>],
    /// For each stack. They are slow to work out, and most of a large tree is never shown.
    authors: Vec<OnceCell<Vec<Author>>>,
}

impl<'a> Tree<'a> {
    pub fn merge(stacks: &'a [Weighed]) -> Self {
        let (mut names, mut nodes) = (vec![Cow::Borrowed("all")], vec![Node::default()]);
        let (mut name_ids, mut children) = (HashMap::new(), HashMap::new());
        for (number, stack) in stacks.iter().enumerate() {
            let mut path = vec![0];
            for (name, frame) in outermost_first(stack) {
                let name = *name_ids.entry(name).or_insert_with_key(|name| {
                    names.push(name.clone());
                    names.len() - 1
                });
                let parent = path[path.len() - 1];
                path.push(*children.entry((parent, name)).or_insert_with(|| {
                    let origin = frame.map(|frame| (number, frame));
                    nodes.push(Node { parent, name, origin, ..Default::default() });
                    nodes.len() - 1
                }));
            }
            for index in path {
                let node = &mut nodes[index];
                node.width = node.width.saturating_add(stack.bytes.larger());
                node.bytes.add(stack.bytes);
                node.spread = node.spread.plus(stack.spread);
            }
        }
        Self { names, nodes, stacks, authors: vec![OnceCell::new(); stacks.len()] }
    }

    pub fn kind(&self, node: &Node) -> Kind {
        let Some((stack, frame)) = node.origin else { return Kind::Group };
        let frames = &self.stacks[stack].site.stack;
        Kind::of(&frames[frame], self.authors[stack].get_or_init(|| code::authors(frames))[frame])
    }
}

/// Each name with its index in the site's stack, if it is a frame's.
fn outermost_first<'a>(stack: &'a Weighed) -> impl Iterator<Item = (Cow<'a, str>, Option<usize>)> {
    let site = stack.site;
    let groups = [site.kind.name(), &*stack.group].map(Cow::Borrowed);
    let groups = groups.into_iter().chain(site.gap().map(Cow::Owned));
    let frames = site.stack.iter().enumerate().rev();
    groups.map(|name| (name, None)).chain(frames.map(|(index, frame)| (frame.name(), Some(index))))
}
