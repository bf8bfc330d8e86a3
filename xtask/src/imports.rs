//! A test that no files, and no folders, of a crate import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module, or a path as it is written, by its segments.
type Segments = Vec<String>;

/// The paths that one file names.
#[derive(Default)]
struct Source {
    paths: Vec<Segments>,
    /// The names that its `use` lines bring in.
    imported: BTreeMap<String, Segments>,
}

impl Source {
    fn parse(text: &str) -> Self {
        let code = text.split("mod tests {").next().unwrap_or(text);
        let tokens = tokens(code);
        let (mut source, mut rest) = (Self::default(), &tokens[..]);
        while let [first, others @ ..] = rest {
            rest = match (*first, others) {
                ("use", _) => source.read_tree(Vec::new(), others, true),
                ("pub", ["(", "in", _, others @ ..]) | (":", [":", _, others @ ..]) => others,
                (_, [":", ":", ..]) if is_name(first) => source.read_tree(Vec::new(), rest, false),
                _ => others,
            };
        }
        source
    }

    /// Reads `a::b` or `a::{b, c::d}`, and returns the tokens after it.
    fn read_tree<'a>(
        &mut self,
        mut path: Segments,
        tokens: &'a [&str],
        is_use: bool,
    ) -> &'a [&'a str] {
        match tokens {
            ["{", rest @ ..] => {
                let mut rest = rest;
                loop {
                    rest = match rest {
                        ["}", rest @ ..] => return rest,
                        [",", rest @ ..] => rest,
                        _ => self.read_tree(path.clone(), rest, is_use),
                    };
                }
            }
            [name, rest @ ..] => {
                path.push(name.to_string());
                let (name, rest) = match rest {
                    [":", ":", rest @ ..] => return self.read_tree(path, rest, is_use),
                    ["as", alias, rest @ ..] => (alias, rest),
                    _ => (name, rest),
                };
                if is_use {
                    self.imported.insert(name.to_string(), path.clone());
                }
                self.paths.push(path);
                rest
            }
            [] => panic!("a path does not end"),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_alphanumeric() || it == '_')
}

/// Names and single marks, without comments and strings.
fn tokens(mut code: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = code.chars().next() {
        let past = |end: &str| code[1..].find(end).map_or(code.len(), |at| 1 + at + end.len());
        let length = match first {
            _ if code.starts_with("//") => past("\n"),
            _ if code.starts_with("r#\"") => past("\"#"),
            _ if code.starts_with("'\"'") || code.starts_with("'\\\"") => 3,
            '"' => {
                let mut escaped = true;
                let is_end = |it| {
                    let is_end = !escaped && it == '"';
                    escaped = !escaped && it == '\\';
                    is_end
                };
                code.find(is_end).map_or(code.len(), |at| at + 1)
            }
            _ if first.is_whitespace() => first.len_utf8(),
            _ => {
                let name = code.find(|it: char| !it.is_alphanumeric() && it != '_');
                let length = name.unwrap_or(code.len()).max(first.len_utf8());
                tokens.push(&code[..length]);
                length
            }
        };
        code = &code[length..];
    }
    tokens
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Source>);

impl Crate {
    fn add(&mut self, folder: &Path, module: &[String]) {
        for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let is_root = ["mod", "lib", "main"].contains(&name.as_str());
            let inner = if is_root {
                module.to_vec()
            } else {
                [module, std::slice::from_ref(&name)].concat()
            };
            if name.ends_with("tests") || name == "main" && folder.join("lib.rs").exists() {
                continue;
            } else if path.is_dir() {
                self.add(&path, &inner);
            } else if path.extension().is_some_and(|it| it == "rs") {
                self.0.insert(inner, Source::parse(&fs::read_to_string(path).unwrap()));
            }
        }
    }

    /// The module that defines what `path` names in `from`, through any re-exports.
    fn resolve(&self, from: &[String], path: &[String]) -> Segments {
        let mut module = from.to_vec();
        for segment in path {
            let child = [&module[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ => {
                    let import = self.0.get(&module).and_then(|it| it.imported.get(segment));
                    // `use anyhow::anyhow` leads to no module of ours.
                    let import = import.filter(|it| it[0] != *segment);
                    return import.map_or(module.clone(), |it| self.resolve(&module, it));
                }
            }
        }
        module
    }

    /// An import counts between the two files or folders that stand side by side above its ends.
    /// Gives those that are part of a circle.
    fn imports_in_circles(&self) -> BTreeSet<String> {
        let mut imports: BTreeMap<(Segments, Segments), String> = BTreeMap::new();
        for (from, source) in &self.0 {
            for path in &source.paths {
                let to = self.resolve(from, path);
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                // `mod` stands for the folder's own file.
                let side = |it: &[String]| {
                    [&it[..shared], &[it.get(shared).map_or("mod", |it| it).to_owned()]].concat()
                };
                if to != *from {
                    let import = format!("{} uses {}", from.join("::"), path.join("::"));
                    imports.entry((side(from), side(&to))).or_insert(import);
                }
            }
        }
        let leads = |start: &Segments, goal: &Segments| {
            let (mut pending, mut seen) = (vec![start], BTreeSet::new());
            while let Some(next) = pending.pop() {
                let further = imports.keys().filter(|it| it.0 == *next).map(|it| &it.1);
                pending.extend(further.filter(|&it| seen.insert(it)));
            }
            seen.contains(goal)
        };
        imports.iter().filter(|((from, to), _)| leads(to, from)).map(|it| it.1.clone()).collect()
    }
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let mut found = Vec::new();
    for folder in ["tracer/src", "tracer-common/src", "tracer-ebpf/src", "xtask/src"] {
        let mut sources = Crate::default();
        sources.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder), &[]);
        found.extend(sources.imports_in_circles().iter().map(|it| format!("{folder}: {it}")));
    }
    assert!(found.is_empty(), "these imports are part of a circle:\n{}", found.join("\n"));
}

#[test]
fn circles_are_found_through_parents_re_exports_and_folders() {
    let count = |files: &[(&str, &str)]| {
        let module = |name: &str| name.split_terminator('/').map(str::to_owned).collect();
        let sources = files.iter().map(|(name, text)| (module(name), Source::parse(text)));
        Crate(sources.collect()).imports_in_circles().len()
    };
    assert_eq!(count(&[("a", "use super::{b::{B as C}};"), ("b", "fn f() { crate::a::g() }")]), 2);
    assert_eq!(
        count(&[("a", "use super::b::B;"), ("b", "// crate::a::g\n\"\\\" crate::a::g\"")]),
        0
    );
    assert_eq!(count(&[("", "fn f() { a::g() }"), ("a", "use super::f;")]), 2);
    let parent = ("", "pub use a::A; pub use b::B;");
    assert_eq!(count(&[parent, ("a", "use super::B;"), ("b", "")]), 0);
    assert_eq!(count(&[parent, ("a", "use super::B;"), ("b", "use crate::A;")]), 2);
    let folder =
        [("a", ""), ("a/x", "use crate::b::B;"), ("a/y", ""), ("b", "use crate::a::y::Y;")];
    assert_eq!(count(&folder), 2);
}
